# shellcheck shell=bash
# rdmalloc run.

run_becomes_the_program() {
  # shellcheck disable=SC2016 # The inner shells expand these.
  exits 7 sh -c 'echo $$; exec rdmalloc run -- sh -c '\''echo $$; printf "[%s]" "$@"; exit 7'\'' - --stats "a b" ""'
  expect_equal "$(sed -n 2p out)" "$(sed -n 1p out)" pid
  says out "[--stats][a b][]"
  is_empty err
  expect_equal "$(rdmalloc run whose_malloc whose_malloc | xargs)" "librdmalloc.so librdmalloc.so"
}

run_keeps_other_preloads_behind_ours() {
  LD_PRELOAD="libm.so.6 $WORK/other_malloc.so" exits 0 rdmalloc run -- rdmalloc run whose_malloc 'printenv LD_PRELOAD'
  expect_equal "$(xargs <out)" "librdmalloc.so $LIB/librdmalloc.so:libm.so.6:$WORK/other_malloc.so"
  says err "other_malloc.so in LD_PRELOAD has a malloc too"
  omits err libm
}

run_can_keep_the_preload_from_children() {
  exits 0 rdmalloc run --no-children -- whose_malloc 'whose_malloc; printenv LD_PRELOAD || echo unset'
  expect_equal "$(xargs <out)" "librdmalloc.so libc.so.6 unset"
  LD_PRELOAD=libm.so.6 exits 0 rdmalloc run --no-children -- bash -c 'grep -c librdmalloc /proc/$$/maps >own; env; true'
  (($(<own) > 0))
  expect_equal "$(grep ^LD_PRELOAD= out)" LD_PRELOAD=libm.so.6
}

run_sets_what_its_options_ask() {
  exits 0 rdmalloc run --mpi openmpi-ucx --reuse keep --stats-dir figures -- env
  for line in UCX_RCACHE_ENABLE=n RDMALLOC_VERBS=cache RDMALLOC_REUSE=keep "RDMALLOC_STATS_DIR=$PWD/figures"; do
    grep -qxF "$line" out || fail "$line is not set"
  done
  is_empty err
  exits 0 rdmalloc run --dry-run --mpi MVAPICH -- touch ran
  says out "FI_MR_CACHE_MAX_COUNT=0 FI_MR_CACHE_MONITOR=disabled UCX_MEM_EVENTS=n RDMALLOC_VERBS=cache"
  [[ ! -e ran ]]
  exits 0 rdmalloc run --dry-run -- true
  expect_equal "$(<out)" "LD_PRELOAD=$LIB/librdmalloc.so"
  exits 2 rdmalloc run --mpi mpich -- true
  says err "openmpi-ofi"
}

run_mpi_auto_turns_nothing_off() {
  exits 0 rdmalloc run --dry-run --mpi auto -- true
  expect_equal "$(xargs <out)" "LD_PRELOAD=$LIB/librdmalloc.so RDMALLOC_VERBS=cache"
  exits 0 rdmalloc run --mpi auto -- true
  is_empty err
}

the_presets_leave_efa_and_omni_path_their_monitor() {
  exits 0 rdmalloc run --dry-run --mpi openmpi-ofi -- true
  says out FI_MR_CACHE_MAX_COUNT=0
  omits out FI_MR_CACHE_MONITOR
  for provider in efa OPX; do
    FI_PROVIDER=$provider exits 0 rdmalloc run --dry-run --mpi mvapich -- true
    omits out FI_MR_CACHE_MONITOR
  done
}

the_ucx_preset_keeps_the_users_tuning() {
  UCX_IB_MEM_REG_OVERHEAD=1us exits 0 rdmalloc run --mpi openmpi-ucx --reuse keep -- env
  expect_equal "$(grep ^UCX_IB_MEM_REG out | sort | xargs)" "UCX_IB_MEM_REG_GROWTH=0ns UCX_IB_MEM_REG_OVERHEAD=1us"
}

a_preset_without_reuse_gets_one_line_from_rank_0() {
  PMI_RANK=0 exits 0 rdmalloc run --mpi openmpi-ofi -- true
  says err "costs more registrations than under glibc"
  expect_equal "$(wc -l <err)" 1 lines
  PMI_RANK=1 exits 0 rdmalloc run --mpi openmpi-ofi -- true
  is_empty err
  RDMALLOC_REUSE=keep exits 0 rdmalloc run --mpi openmpi-ofi -- true
  is_empty err
}

run_warns_that_no_children_leaves_a_scripts_program_out() {
  printf '#!/bin/sh\nwhose_malloc\n' >script
  chmod +x script
  exits 0 rdmalloc run --no-children --mpi mvapich --reuse keep -- ./script
  says out libc.so.6
  says err "the programs that ./script starts run without rdmalloc, and so with no registration cache at all"
  echo whose_malloc >script
  exits 0 rdmalloc run --no-children -- ./script
  says err "the programs that ./script starts run without rdmalloc"
  exits 0 rdmalloc run --no-children -- whose_malloc
  is_empty err
}

run_fits_after_mpirun() {
  need mpirun.openmpi
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 exits 0 mpirun.openmpi -n 3 --oversubscribe \
    rdmalloc run --stats --stats-dir stats -- workload known
  expect_equal "$(grep -o 'workload, rank .' err)" "workload, rank 0"
  exits 0 rdmalloc report stats --json
  holds out '.job != "local" and .other_jobs == [] and [.ranks[] | .rank, .registrations] == [0, 10, 1, 10, 2, 10]'
}

run_warns_of_programs_that_a_preload_cannot_reach() {
  echo 'int main(void) { return 3; }' >three.c
  cc -static -o static three.c
  cc -static-pie -o static-pie three.c
  cc -o set-uid three.c
  chmod u+s set-uid
  echo "#! $PWD/static -x" >script
  chmod +x script
  for program in static static-pie script; do
    PATH=$PWD:$PATH exits 3 rdmalloc run -- $program
    says err "is statically linked"
  done
  exits 3 rdmalloc run -- ./set-uid
  says err "./set-uid is set-uid"
  SLURM_PROCID=1 exits 3 rdmalloc run -- ./static
  is_empty err
}

run_names_what_it_cannot_find() {
  exits 127 rdmalloc run -- no-such-program
  says err "cannot run no-such-program: No such file"
  echo text >plain
  exits 126 rdmalloc run -- ./plain
  exits 1 rdmalloc run --library plain -- true
  says err "plain is not a shared library"
  cp "$LIB/rdmalloc" .
  exits 1 ./rdmalloc run -- true
  says err "the library is in none of $PWD/librdmalloc.so"
}

run_works_from_a_folder_with_a_space() {
  cp -a "$LIB" "my tools"
  expect_equal "$("my tools/rdmalloc" run -- whose_malloc)" librdmalloc.so
  mv "my tools" a:b
  exits 1 a:b/rdmalloc run -- true
  says err "the loader would split the path"
}

checks run_becomes_the_program run_keeps_other_preloads_behind_ours run_can_keep_the_preload_from_children \
  run_sets_what_its_options_ask run_warns_of_programs_that_a_preload_cannot_reach run_names_what_it_cannot_find \
  run_works_from_a_folder_with_a_space run_fits_after_mpirun run_mpi_auto_turns_nothing_off \
  the_presets_leave_efa_and_omni_path_their_monitor the_ucx_preset_keeps_the_users_tuning \
  a_preset_without_reuse_gets_one_line_from_rank_0 run_warns_that_no_children_leaves_a_scripts_program_out
