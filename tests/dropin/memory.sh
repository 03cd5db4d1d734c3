# shellcheck shell=bash disable=SC2154 # `run` sets the variables.
# How large the process gets, and in what state its pages are.

compile_c memory "$HERE"/cases/{other_threads,pages,system_calls}.c "$WORK/runner.o" -luring
compile_c sparse "$HERE/programs/sparse.c" "$ROOT/tests/support/process.c"

check_cases "preloaded" preloaded "$WORK/memory"
check_cases "preloaded, checked" env LD_PRELOAD="$WORK/checked/librdmalloc.so" "$WORK/memory" other_threads pages

# is_near KIB OTHER-KIB HOW
is_near() { (($1 <= $2 * 5 / 4 + 8192)) || fail "a peak of $1 KiB, and of $2 $3"; }

huge_pages_add_little() {
  is_near "$(preloaded "$WORK/sparse" "$1")" "$(RDMALLOC_HUGE_PAGES=off preloaded "$WORK/sparse" "$1")" "without them"
}

is_near_glibc() { is_near "$(preloaded "$WORK/sparse" "$1")" "$("$WORK/sparse" "$1")" "under glibc"; }

# beside_glibc LABEL: threads have a bound of their own.
beside_glibc() {
  local shape
  for shape in $("$WORK/sparse" | grep -v threads); do check "$1: ${shape//_/ }" is_near_glibc "$shape"; done
}

# The system's mode may be `always`, under which glibc's arrays get huge pages, and so do ours.
for shape in $("$WORK/sparse"); do
  if grep -qs '\[always\]' /sys/kernel/mm/transparent_hugepage/enabled; then
    skip "huge pages add little: ${shape//_/ }" "the system's mode is always"
  else
    check "huge pages add little: ${shape//_/ }" huge_pages_add_little "$shape"
  fi
done
beside_glibc "little more than under glibc"

idle_threads_are_cheap() {
  local kib=$(($(preloaded "$WORK/sparse" idle_threads) / 1000))
  echo "$kib KiB for each thread, its stack included"
  ((kib <= 128 * $(getconf PAGESIZE) / 4096))
}
check "a thousand idle threads cost little" idle_threads_are_cheap

compile_c overrun "$HERE/programs/overrun.c" "${shared[@]}"

valgrind_takes_the_heap() {
  need valgrind
  expect_equal "$(valgrind --log-file="$WORK/memcheck" "$WORK/overrun" overrun)" "not live"
  grep "Invalid write" "$WORK/memcheck"
}
check "valgrind finds a program's error" valgrind_takes_the_heap

valgrind_runs_our_heap() {
  need valgrind
  local said
  said=$(valgrind -q --error-exitcode=1 --soname-synonyms=somalloc=nouserintercepts "$WORK/overrun")
  expect_equal "$said" live
}
check "valgrind runs our heap when asked to" valgrind_runs_our_heap
