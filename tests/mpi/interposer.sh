# shellcheck shell=bash
# The interposer on a device: linked, linked statically, and preloaded into a program that loads libibverbs late.

build_interposer_cases() {
  local sources=("$HERE"/verbs/{fixture,either_mode,watch,cache,memlock,off}.c "$ROOT/tests/support/verbs_link.c"
    "${CASES[@]}") source objects=() probe=(-L"$WORK" "-Wl,-rpath,$WORK" -lprobe)
  for source in "${sources[@]}" "$HERE/verbs/old_abi.c"; do
    objects+=("$WORK/${source##*/}.o")
    compile_c "${source##*/}.o" -c -fPIC "$source"
  done
  link_c linked "${objects[@]}" "${probe[@]}" -libverbs
  # A program's own definitions have no version, so they would take the calls of IBVERBS_1.0.
  compile_c static "${objects[@]::${#sources[@]}}" "$LIB/librdmalloc.a" "${probe[@]}" -libverbs
  compile_c cases.so -shared "${objects[@]}" -libverbs
  compile_c libmvapich2-stand-in.so -shared -fPIC "$HERE/mvapich2/stand_in.c"
  link_c under-run "$HERE"/{verbs/{fixture,forwarded},mvapich2/cache_on}.c "$ROOT/tests/support/verbs_link.c" "${CASES[@]}" \
    "${probe[@]}" -lmvapich2-stand-in -libverbs
  compile_c late "$HERE/support/late.c"
  compile_c own_cache "$HERE/verbs/own_cache.c" "$ROOT/tests/support/verbs_link.c" -libverbs
}

own_cache_is_made_right() {
  cd "$(mktemp -d)" || return
  "$WORK/own_cache" "$1" | tee figures
  expect_figure corrupt '>=' 10
  for mode in watch cache; do
    RDMALLOC_VERBS=$mode preloaded "$WORK/own_cache" "$1" | tee figures
    expect_figure corrupt == 0
    expect_figure hits '>=' 10
  done
}

interposer_checks() {
  local mode late=(env LD_PRELOAD="$LIB/librdmalloc.so:$WORK/libprobe.so" "$WORK/late" "$WORK/cases.so")
  for mode in watch cache; do
    RDMALLOC_VERBS=$mode check_cases "$mode, late" "${late[@]}" either_mode $mode old_abi
    RDMALLOC_VERBS=$mode check_cases "$mode, static" "$WORK/static" $mode
  done
  check_cases "watch, through the forwarder" "$LIB/rdmalloc" run -- "$WORK/under-run"
  check_cases "auto, through the forwarder" "$LIB/rdmalloc" run --mpi auto -- "$WORK/under-run"
  RDMALLOC_VERBS=cache check_cases "cache, 8 MiB" as_user "$WORK/linked" memlock
  RDMALLOC_VERBS=off check_cases off "$WORK/linked" off
  check "an address-keyed cache is made right" own_cache_is_made_right import
  check "an address-keyed cache behind dlsym is made right" own_cache_is_made_right dlsym
}
