# shellcheck shell=bash
# Real MPI jobs. Each MPI's programs are in a folder of $WORK with its name. stacks.sh has the jobs of `rdmalloc run`.

# build_jobs FOLDER C-COMPILER [FORTRAN-COMPILER]
build_jobs() {
  local job
  mkdir "$WORK/$1"
  for job in exchange scenarios matrices stale patterns; do
    "$2" -O2 -fno-builtin -pthread -I"$INCLUDE" -o "$WORK/$1/$job" "$HERE/jobs/$job.c"
  done
  [[ -z ${3:-} ]] || "$3" -O2 -o "$WORK/$1/allocate" "$HERE/jobs/allocate.f90"
}

# install_and_build MPI
install_and_build() {
  local prefix
  prefix=$(prefix_of "$1")
  fetch "$1" "$prefix"
  if [[ $1 == mvapich ]]; then
    build_for_mvapich
  else
    OMPI_CC=cc MPICH_CC=cc LD_RUN_PATH=$prefix/lib build_jobs "$1" "$prefix/bin/mpicc"
  fi
  touch "$WORK/$1/built"
}

is_installed() { [[ $1 == openmpi-* || -e $WORK/${1%%-*}/built ]]; }

build_for_mvapich() {
  build_jobs mvapich mvapich_cc mvapich_fc
  mvapich_cc -O2 -fno-builtin -o "$WORK/mvapich/matrices-linked" "$HERE/jobs/matrices.c" \
    -L"$LIB" -Wl,-rpath,"$LIB" -Wl,--push-state,--no-as-needed -lrdmalloc -Wl,--pop-state
}

# Every check below takes STACK and MODE first.
job() { launch "$1" "$2" "$WORK/${1%%-*}/$3" "${@:4}"; }

expect_delivered() {
  expect_figure corrupt == 0
  expect_on_the_wire "${1:-$(figure sent)}"
}

exchange() {
  job "$1" "$2" exchange
  expect_delivered $((60 * 256 << 10))
}

fortran_allocate() {
  job "$1" "$2" allocate
  expect_delivered
}

threads_forks_and_releases() {
  job "$1" "$2" scenarios threads forks releases
  expect_delivered
  if [[ $2 == cache ]]; then expect_figure patched == 0; fi
}

# Without revoke, the same count shows that it can be other than 0.
reuses_warm_blocks() {
  job "$1" "$2" scenarios reuse
  expect_delivered
  expect_figure handed_out_registered '>=' 20
}

revokes() {
  launch "$1" "$2" env RDMALLOC_REUSE=revoke "$WORK/${1%%-*}/scenarios" reuse releases
  expect_delivered
  expect_figure handed_out_registered == 0
  # Four of the 24 blocks.
  expect_figure most_waiting '<=' $((4 * 256 << 10))
}

# A served region that the stack's own cache holds past free.
revokes_under_two_caches() {
  LINE=watch RDMALLOC_VERBS=cache revokes "$1" cache
}

# With UCX's hooks in place, libfabric's cache in MVAPICH hears of no release.
deaf_cache_is_made_right() {
  local program=(env UCX_MEM_EVENTS=y "$WORK/mvapich/scenarios" releases)
  (MALLOC=glibc launch mvapich watch "${program[@]}" || true) | grep 'corrupt=[1-9]' || fail "it is right under glibc too"
  launch mvapich watch "${program[@]}"
  expect_delivered
}

# matrices STACK MODE PROGRAM MIB panels|whole|pieces
matrices() {
  job "$@"
  if [[ $5 == panels ]]; then expect_delivered $((12 * 256 << 10)); else expect_delivered $((3 * $4 << 20)); fi
  expect_figure peak_percent '<=' 110
}

# The same bytes arrive in pieces, so it is their length that the send refuses.
long_messages_fail_under_glibc() {
  export MALLOC=glibc
  job "$1" watch matrices 35 pieces
  expect_delivered $((3 * 35 << 20))
  (TMPDIR=$PWD job "$1" watch matrices 35 whole) || true
  expect_equal "$(cat ./*/failure)" "MPI_Send of $((35 << 20)) bytes: MPI_ERR_OTHER: known error not in list"
}

linked_matrices() { MALLOC=linked matrices mvapich watch matrices-linked "$@"; }

quick_jobs() {
  local stack
  for stack in "${STACKS[@]}"; do
    if ! has_a_page "$stack" || ! is_installed "$stack"; then continue; fi
    check "$stack, watch: threads, forks and releases" threads_forks_and_releases "$stack" watch
    check "$stack, cache: threads, forks and releases" threads_forks_and_releases "$stack" cache
  done
  check "openmpi-ucx, watch: revokes" revokes openmpi-ucx watch
  check "openmpi-libfabric, cache: Fortran" fortran_allocate openmpi-libfabric cache
  ! is_installed mvapich || check "mvapich, linked: matrices" linked_matrices 70 panels
}

all_jobs() {
  local stack=$1 mode
  for mode in watch cache; do
    check "$stack, $mode: exchange" exchange "$stack" $mode
    check "$stack, $mode: Fortran" fortran_allocate "$stack" $mode
    check "$stack, $mode: threads, forks and releases" threads_forks_and_releases "$stack" $mode
    check "$stack, $mode: reuses warm blocks" reuses_warm_blocks "$stack" $mode
    check "$stack, $mode: revokes" revokes "$stack" $mode
    check "$stack, $mode: matrices, sent in panels" matrices "$stack" $mode matrices 140 panels
    check "$stack, $mode: matrices, sent in pieces" matrices "$stack" $mode matrices 35 pieces
    [[ $stack == openmpi-libfabric ]] || check "$stack, $mode: matrices, sent whole" matrices "$stack" $mode matrices 35 whole
  done
  [[ $stack != openmpi-libfabric ]] || check "$stack: long messages fail under glibc too" long_messages_fail_under_glibc "$stack"
  check "$stack, cache, with the stack's cache on: revokes" revokes_under_two_caches "$stack"
  [[ $stack == mvapich ]] || return 0
  check "mvapich, watch: a deaf cache is made right" deaf_cache_is_made_right
  check "mvapich, linked: matrices, sent in panels" linked_matrices 700 panels
  check "mvapich, linked: matrices, sent whole" linked_matrices 70 whole
}
