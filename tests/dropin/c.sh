# shellcheck shell=bash disable=SC2154 # `run` sets the variables.
# C and Fortran: preloaded, linked, and linked fully statically.

compile_c portable.o -r "$HERE"/cases/{family,lifetime,huge,giving_back,strays}.c "$WORK/runner.o"
compile_c plain "$WORK/portable.o"
compile_c linked "$WORK/portable.o" "${shared[@]}"
compile_c static "$WORK/portable.o" "${static[@]}"
compile_c hooks "$HERE/cases/hooks.c" "$WORK/runner.o" "${shared[@]}"

check_cases "glibc" "$WORK/plain" family
check_cases "preloaded" preloaded "$WORK/plain"
check_cases "linked, checked" on_build checked "$WORK/linked"
check_cases "static" "$WORK/static" family lifetime
check_cases "hooked" "$WORK/hooks"

needs_only_libc() {
  expect_equal "$(readelf -d "$LIB/librdmalloc.so" | awk '/NEEDED/ && !/ld-linux/ {print $NF}')" "[libc.so.6]"
}
check "the library needs only libc" needs_only_libc

# fortran env|preloaded LINK-FLAGS...
fortran() {
  need gfortran
  gfortran -O1 -fopenmp -I"$INCLUDE" -o "$WORK/openmp" "$HERE"/programs/{openmp.f90,is_live.c} "${@:2}"
  "$1" "$WORK/openmp"
}
check "Fortran with OpenMP, preloaded" fortran preloaded
check "Fortran with OpenMP, linked" fortran env "${shared[@]}"
# libgfortran refers to this function weakly and calls it at exit, so any threaded static link must ask for it.
check "Fortran with OpenMP, static" fortran env "${static[@]}" -Wl,-u,pthread_mutex_destroy
