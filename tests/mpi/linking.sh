# shellcheck shell=bash
# The interposer's symbols under each linker, and its warnings. None of this needs a device.

# Each export must have the version that libibverbs gives it. The one that is missing here came with rdma-core 59.
has_the_versions_of_libibverbs() {
  local ours theirs
  ours=$(nm -D --defined-only "$1" | awk '$3 ~ /^ibv_/ {print $3}' | sort)
  theirs=$(nm -D --defined-only "$(cc -print-file-name=libibverbs.so)" | awk '{print $3}')
  expect_equal "$(grep -vxFf <(echo "$theirs" && echo ibv_reg_mr_ex@@IBVERBS_1.15) <<<"$ours")" ibv_cmd_dereg_mr
  expect_equal "$(wc -l <<<"$ours")" 12 "exports"
  ! nm -D --defined-only "$1" | grep -v ' ibv_' | grep @@ || fail "another export has a version"
}

exported_names() { nm -D --defined-only "$1" | awk '$2 != "A" {print $3}' | sort; }

# rustc uses its own lld on x86-64, and GNU ld elsewhere. Only the last step of the build is done again.
gnu_ld_exports_the_same() {
  local out=$WORK/gnu-ld.so
  cargo rustc --quiet --release --package rdmalloc-shim --target-dir "$TARGET/gnu-ld" -- -C link-arg=-fuse-ld=bfd
  cp "$TARGET/gnu-ld/release/librdmalloc.so" "$out"
  ! readelf -p .comment "$out" | grep LLD || fail "lld linked it"
  has_the_versions_of_libibverbs "$out"
  diff <(exported_names "$out") <(exported_names "$LIB/librdmalloc.so")
}

is_a_plain_malloc_without_libibverbs() {
  ! readelf -d "$LIB/librdmalloc.so" | grep ibverbs || fail "it needs libibverbs"
  ! RDMALLOC_VERBS=cache preloaded grep ibverbs /proc/self/maps || fail "it loads libibverbs"
}

# There the library's own definitions win, and nothing is watched.
links_beside_static_libibverbs() {
  compile_c beside "$HERE/verbs/own_cache.c" "$ROOT/tests/support/verbs_link.c" "$LIB/librdmalloc.a" \
    -Wl,-Bstatic -libverbs -Wl,-Bdynamic -lnl-route-3 -lnl-3
}

# stand_in NAME: builds the stand-in with that file name, and the cases that use it.
stand_in() {
  mkdir "$WORK/$1.d"
  compile_c "$1.d/$1" -shared -fPIC "$HERE/stand-in/libibverbs.c" -Wl,-z,now,-soname,"$1" \
    -Wl,--version-script="$HERE/stand-in/libibverbs.map"
  link_c "$1.d/cases" "$HERE"/stand-in/{changes,asking}.c "${CASES[@]}" "$WORK/$1.d/$1" -Wl,-rpath,"$WORK/$1.d"
}

# warnings [VARIABLE=VALUE...] [PROGRAM...]: what the library says under these settings.
warnings() { env LD_PRELOAD="$LIB/librdmalloc.so${ALSO:+:$ALSO}" "$@" 2>&1 | grep '^rdmalloc: ' || true; }

# expect_one_warning PATTERN [VARIABLE=VALUE...] [PROGRAM...]
expect_one_warning() {
  local said
  said=$(warnings "${@:2}")
  [[ $said == *$1* && $said != *$'\n'* ]] || fail "expected one warning about $1, got '$said'"
}

warns_when_it_harms() {
  local cache_off=(RDMALLOC_VERBS=cache FI_MR_CACHE_MAX_COUNT=0)
  compile_c libmvapich2.so -shared -x c - <<<'int mvapich2_minit(void) { return 1; }'
  ALSO=$WORK/libmvapich2.so expect_one_warning MVAPICH2 true
  expect_equal "$(ALSO=$WORK/libmvapich2.so warnings PMI_RANK=1 true)" "" "on the second rank"
  expect_one_warning cxi "${cache_off[@]}" FI_PROVIDER=cxi true
  expect_equal "$(warnings "${cache_off[@]}" 'FI_PROVIDER=verbs;ofi_rxm' true)" ""
  expect_equal "$(warnings "${cache_off[@]}" FI_PROVIDER=^cxi,opx true)" ""

  compile_c libcuda.so.1 -shared -x c /dev/null
  compile_c two-pds -x c - -x none "$WORK/libibverbs.so.1.d/libibverbs.so.1" -Wl,-rpath,"$WORK/libibverbs.so.1.d" <<'C'
#include <infiniband/verbs.h>
int main(void) { return !ibv_alloc_pd(ibv_open_device(0)) || !ibv_alloc_pd(ibv_open_device(0)); }
C
  ALSO=$WORK/libcuda.so.1 expect_one_warning GPU RDMALLOC_VERBS=cache UCX_RCACHE_ENABLE=n "$WORK/two-pds"
  expect_equal "$(ALSO=$WORK/libcuda.so.1 warnings RDMALLOC_VERBS=cache "$WORK/two-pds")" ""
  expect_equal "$(warnings "${cache_off[@]}" "$WORK/two-pds")" ""
}

# Its hook on munmap must be in force, and its registrations watched.
mvapich2s_cache_stays_off_where_it_is_not_safe() {
  local source=$HERE/mvapich2/stand_in.c
  compile_c hooked.so -shared -fPIC "$source"
  compile_c unhooked.so -shared -fPIC -DWITHOUT_HOOK "$source"
  compile_c is-off -x c - <<'C'
#include <dlfcn.h>
int main(int, char **argv) { return !((int (*)(void))dlsym(dlopen(argv[1], RTLD_NOW), "mvapich2_minit"))(); }
C
  # outcome LIBRARY [VARIABLE=VALUE...]
  outcome() { env LD_PRELOAD="$LIB/librdmalloc.so:$1" "${@:2}" "$WORK/is-off" "$1" 2>&1 && echo off || echo on; }
  expect_equal "$(outcome "$WORK/hooked.so")" on
  [[ $(outcome "$WORK/unhooked.so") == *"MVAPICH2 turns its registration cache off"*off ]]
  [[ $(outcome "$WORK/hooked.so" RDMALLOC_VERBS=off) == *"MVAPICH2 turns its registration cache off"*off ]]
  # Loaded late, as by Python, it has no cache under glibc either.
  preloaded "$WORK/is-off" "$WORK/hooked.so"
}

says_once_what_cache_mode_cannot_serve() {
  compile_c on-demand -x c - -x none "$WORK/libibverbs.so.1.d/libibverbs.so.1" -Wl,-rpath,"$WORK/libibverbs.so.1.d" <<'C'
#include <infiniband/verbs.h>
#include <stdlib.h>
int main(void) {
    struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(0));
    return !ibv_reg_mr(pd, malloc(9), 9, IBV_ACCESS_ON_DEMAND) || !ibv_reg_mr(pd, malloc(9), 9, IBV_ACCESS_ON_DEMAND);
}
C
  expect_one_warning "cannot serve on-demand regions" RDMALLOC_VERBS=cache "$WORK/on-demand"
  expect_one_warning "nothing caches them" RDMALLOC_VERBS=cache UCX_RCACHE_ENABLE=n "$WORK/on-demand"
  expect_equal "$(warnings "$WORK/on-demand")" "" "in watch mode"
}

warns_of_the_link_order() {
  local verbs=("$WORK/libibverbs.so.1.d/libibverbs.so.1" "-Wl,-rpath,$WORK/libibverbs.so.1.d")
  local ours=(-L"$LIB" "-Wl,-rpath,$LIB,--no-as-needed" -lrdmalloc)
  local registers='void *ibv_reg_mr(void); int main(int argc, char **) { return argc > 1 && ibv_reg_mr(); }'
  compile_c behind -x c - -x none "${verbs[@]}" "${ours[@]}" <<<"$registers"
  link_c ahead -x c - -x none "${verbs[@]}" <<<"$registers"
  compile_c registers-nothing -x c - -x none -Wl,--no-as-needed "${verbs[@]}" "${ours[@]}" <<<'int main(void) { return 0; }'
  "$WORK/behind" 2>&1 | grep 'put -lrdmalloc before -libverbs'
  expect_equal "$({ "$WORK/ahead" && "$WORK/registers-nothing" && RDMALLOC_VERBS=off "$WORK/behind"; } 2>&1)" ""
  expect_equal "$(warnings "$WORK/behind")" "" "when preloaded"
}

linking_checks() {
  local mode renamed=libibverbs-1a2b3c.so.1
  check "exports have the versions of libibverbs" has_the_versions_of_libibverbs "$LIB/librdmalloc.so"
  check "GNU ld exports the same" gnu_ld_exports_the_same
  check "a plain malloc without libibverbs" is_a_plain_malloc_without_libibverbs
  check "links beside a static libibverbs" links_beside_static_libibverbs
  stand_in libibverbs.so.1
  stand_in $renamed
  for mode in watch cache; do
    check_cases "stand-in, $mode" env STAND_IN=libibverbs.so.1 RDMALLOC_VERBS=$mode "$WORK/libibverbs.so.1.d/cases"
  done
  check_cases "stand-in, renamed" env STAND_IN=$renamed RDMALLOC_VERBS=cache "$WORK/$renamed.d/cases"
  check "warns once when it harms" warns_when_it_harms
  check "MVAPICH2's cache stays off where it is not safe" mvapich2s_cache_stays_off_where_it_is_not_safe
  check "says once what cache mode cannot serve" says_once_what_cache_mode_cannot_serve
  check "warns when libibverbs is linked first" warns_of_the_link_order
}
