# shellcheck shell=bash
# The examples in C, linked in each way that docs/mpi-linking.md gives, and the Fortran module.

build_examples() {
  local from=$ROOT/malloc-shim/examples
  local channel=("$from"/messaging/{channel,connection}.c) paths=(-L"$WORK" -L"$LIB" "-Wl,-rpath,$WORK:$LIB")
  compile_c main.o -c "$from/messaging/main.c"
  compile_c channel-static "$WORK/main.o" "${channel[@]}" "$LIB/librdmalloc.a" -libverbs
  compile_c libchannel.so -shared -fPIC "${channel[@]}" "${paths[@]}" -lrdmalloc -libverbs
  compile_c channel-shared "$WORK/main.o" "${paths[@]}" -lchannel
  compile_c channel-dlopen "$WORK/main.o" "$HERE/support/channel_loader.c" "${paths[@]}"
  compile_c channel-wrapped "$WORK/main.o" "${paths[@]}" -Wl,--as-needed \
    -Wl,--push-state,--no-as-needed -lrdmalloc -Wl,--pop-state -lchannel
  compile_c two-rails "$from/messaging/two_rails/main.c" "${channel[@]}" "$LIB/librdmalloc.a" -libverbs
  link_c libfabric "$from/libfabric.c" -lfabric
}

# channel_delivers HOW 1|0: whether malloc is rdmalloc's.
channel_delivers() {
  cd "$(mktemp -d)" || return
  "$WORK/channel-$1" | tee figures
  expect_equal "$(grep -c 'messages=105 corrupt=0 ' figures)" 2 "processes with every byte right"
  expect_figure caches_malloc == "$2"
  # Of the sender's 45 long messages from malloc's blocks, only the first from each of 9 blocks may register.
  if (($2)); then expect_figure registrations '<=' 16; else expect_figure registrations '>=' 50; fi
}

# Each pool has one chunk, and that of MPI_Alloc_mem is on both rails. The segment has a region on each to send, which
# also serves to receive, unless the process receives first.
two_rails_register_once() {
  local same="messages=32 corrupt=0; registrations: pools=3 alloc_mem=0"
  expect_equal "$("$WORK/two-rails" | sort)" "rank 0: $same segment=2"$'\n'"rank 1: $same segment=4"
}

libfabric_backend_revokes() {
  cd "$(mktemp -d)" || return
  guest_settings
  FI_PROVIDER='verbs;ofi_rxm' PROBE_FOLDER=. LD_PRELOAD=$WORK/libprobe.so "$WORK/libfabric" | tee figures
  expect_equal "$(<figures)" "reads=32 corrupt=0 registrations=16 hits=48"
  # A provider's cache would have answered most of them.
  tee figures <./0
  expect_figure registrations '>=' 16
}

example_checks() {
  check "the messaging example, static" channel_delivers static 1
  check "the messaging example, shared" channel_delivers shared 0
  check "the messaging example, through dlopen" channel_delivers dlopen 0
  check "the messaging example, with the wrapper's flags" channel_delivers wrapped 1
  check "the messaging example, on two rails" two_rails_register_once
  check "the libfabric example" libfabric_backend_revokes
}

fortran() { gfortran -J"$WORK" "$@" -L"$LIB" -Wl,-rpath,"$LIB" -lrdmalloc; }

fortran_module_works() {
  fortran -std=f2018 -fcheck=all -o "$WORK/module" "$ROOT/malloc-shim/fortran/rdmalloc.f90" "$HERE/fortran/module.f90"
  "$WORK/module"
  # shellcheck disable=SC2016 # The backquotes are Markdown's.
  sed -n '/^```fortran/,/^```$/{/^```/!p}' "$ROOT/docs/fortran.md" >"$WORK/page.f90"
  grep -q rdmalloc_pool_array "$WORK/page.f90"
  gfortran -J"$WORK" -std=f2018 -fsyntax-only "$WORK/page.f90"
}

fortran_module_matches_the_header() {
  cd "$WORK" || return
  awk -v c=layout.c -v fortran=layout.f90 -f "$HERE/fortran/layout.awk" "$INCLUDE/rdmalloc.h"
  compile_c layout-c layout.c
  fortran -o layout-fortran "$ROOT/malloc-shim/fortran/rdmalloc.f90" layout.f90
  diff <(./layout-c) <(./layout-fortran)
  (($(./layout-c | wc -l) > 100)) || fail "the header was not read"
}
