# shellcheck shell=bash disable=SC2016 # jq expands its own variables.
# RDMALLOC_STATS and RDMALLOC_STATS_DIR.

statistics_are_off_by_default() {
  exits 0 rdmalloc run -- grep Threads /proc/self/status
  expect_equal "$(xargs <out)" "Threads: 1"
  is_empty err
}

the_summary_has_the_figures() {
  RDMALLOC_STATS=1 exits 0 workload known
  says err "rdmalloc: workload, pid"
  grep -qE 'at exit 5[0-4][.][0-9] MiB live' err
  says err "90 hits (90.0%), 10 misses, 0 evictions"
  says err "10 registrations, 0 refused"
  grep -qE '; [23][.][0-9] MiB pinned at most' err
  (($(wc -l <err) <= 6))
}

the_summary_survives_a_closed_stderr() {
  exits 0 rdmalloc run --stats -- ls /
  says err "rdmalloc: ls, pid"
}

only_a_lasting_subshell_prints_a_summary() {
  exits 0 rdmalloc run --stats -- bash -c '(:); (:); (until ((SECONDS > 2)); do :; done); :'
  expect_equal "$(grep -c "rdmalloc: bash, pid" err)" 2
}

a_wrapper_scripts_errands_print_and_write_nothing() {
  printf '#!/bin/bash\ncd "$(dirname "$0")"\nhostname\nworkload known\necho done\n' >script
  chmod +x script
  exits 0 rdmalloc run --stats --stats-dir stats -- ./script
  expect_equal "$(sed -n 's/^rdmalloc: \(.*\), pid.*/\1/p' err | xargs)" "workload bash"
  expect_equal "$(jq -r .command stats/* | sort | xargs)" "bash workload"
}

the_shell_of_a_programs_system_writes_no_file() {
  exits 0 rdmalloc run --stats-dir stats -- whose_malloc true
  expect_equal "$(jq -r .command stats/*)" whose_malloc
}

only_rank_0_speaks() {
  export RDMALLOC_STATS=1 RDMALLOC_REUSE=kepe
  for variable in SLURM_PROCID OMPI_COMM_WORLD_RANK PMI_RANK; do
    exits 0 env $variable=0 workload known
    says err "workload, rank 0,"
    says err "did you mean keep"
    exits 0 env $variable=3 workload known
    is_empty err
  done
  exits 0 env PMI_RANK=3 RDMALLOC_LOG_RANKS=all workload known
  says err "workload, rank 3,"
}

the_file_agrees_with_mallinfo2_and_malloc_info() {
  local live mapped
  RDMALLOC_STATS_DIR=deep/er exits 0 workload known "secret argument"
  is_empty err
  read -r live mapped <out
  cp deep/er/* file
  holds file '.format == "rdmalloc-statistics" and .version == 1 and .finished and .command == "workload"'
  holds file '.latest | [.hits, .misses, .registrations, .regions] == [90, 10, 10, 10] and .pinned_bytes >= 2621440'
  holds file '.peak.resident_bytes >= 48 * 1048576 and .samples[-1][4] == 90'
  holds file "[.latest.live_bytes, .latest.mapped_bytes] == [$live, $mapped]"
  says out "<system type=\"current\" size=\"$mapped\"/>"
  omits file secret
  omits file 987654321
  expect_equal "$(find deep -type f | wc -l)" 1 files
}

the_file_has_the_fields_of_the_fixture_and_the_manual() {
  local fields='[paths | map(strings) | select(.[0] != "settings" or length == 1) | join(".")] + .columns | unique'
  RDMALLOC_STATS_DIR=. exits 0 workload known
  holds ./*.json "(\$old[0] | $fields) - ($fields) == []" --slurpfile old "$HERE"/version-1/*rank0*
  for name in $(jq -r "$fields | .[] | sub(\".*[.]\"; \"\")" ./*.json); do
    grep -qF "\`$name\`" "$ROOT/docs/statistics.md" || fail "docs/statistics.md lacks $name"
  done
}

files_are_named_by_job_host_rank_and_pid() {
  # named START VARIABLE=VALUE...
  named() {
    env RDMALLOC_STATS_DIR=stats "${@:2}" workload known >/dev/null &
    wait $!
    local host=${HOSTNAME//[^A-Za-z0-9.]/-}
    [[ -f stats/${1/HOST/$host}pid$!.json ]] || fail "no $1 among $(ls stats)"
  }
  named local_HOST_
  named 77.2_HOST_rank5_ SLURM_JOB_ID=77 SLURM_STEP_ID=2 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8
  named 77_HOST_rank6_ SLURM_JOB_ID=77 SLURM_STEP_ID=2 SLURM_PROCID=1 OMPI_COMM_WORLD_RANK=6 OMPI_COMM_WORLD_SIZE=8
  named prterun-n-1-9_HOST_rank0_ PMIX_NAMESPACE=prterun-n-1@9 OMPI_COMM_WORLD_RANK=0
  named local_HOST_rank2_ PMI_RANK=2 PMI_SIZE=8 MPI_LOCALRANKID=0
  named f9_HOST_rank3_ SLURM_JOB_ID=77 SLURM_STEP_ID=2 SLURM_PROCID=0 FLUX_JOB_ID=f9 FLUX_TASK_RANK=3 FLUX_JOB_SIZE=8
  named local_HOST_rank4_ SLURM_PROCID=0 RANK=4 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4
  named local_HOST_ RANK=4
  named f2aBc_HOST_ FLUX_JOB_ID=ƒ2aBc
  named -.-up_HOST_ SLURM_JOB_ID=../up
  jq -s 'map(select(.rank > 0).ranks)' stats/* >sizes
  holds sizes '. == [8, 8, 8, 8, 8]'
}

a_nodes_budget_is_shared_among_its_ranks() {
  budget() {
    rm -rf stats
    env RDMALLOC_STATS_DIR=stats "$@" workload known >/dev/null
    jq .limits.total_bytes stats/*
  }
  local of_one of_eight slurm=("SLURM_STEP_TASKS_PER_NODE=1,8")
  of_one=$(unlimited_pinning budget)
  of_eight=$(budget MPI_LOCALNRANKS=8)
  ((of_eight < of_one))
  expect_equal "$(budget "${slurm[@]}" SLURM_NODEID=0) $(budget "${slurm[@]}" SLURM_NODEID=1)" "$of_one $of_eight" Slurm
  expect_equal "$(budget SLURM_STEP_TASKS_PER_NODE=1 FLUX_JOB_SIZE=32 FLUX_JOB_NNODES=4)" "$of_eight" Flux
  expect_equal "$(budget SLURM_STEP_TASKS_PER_NODE=1 LOCAL_WORLD_SIZE=8)" "$of_eight" torchrun
}

an_odd_command_name_is_valid_json() {
  (RDMALLOC_STATS_DIR=. exec -a $'a"b\\c\n\xff é' workload known >/dev/null)
  holds ./*.json '.command == "a\"b\\c\n\ufffd é"'
}

a_killed_job_leaves_what_it_had() {
  RDMALLOC_STATS_DIR=stats RDMALLOC_STATS_INTERVAL=20ms workload wait &
  until [[ $(jq '.latest.hits == 90 and (.samples | length) >= 5' stats/*.json 2>/dev/null) == true ]]; do sleep 0.1; done
  kill -KILL $!
  wait $! || true
  holds stats/*.json '.finished == false and .latest.hits == 90 and .samples[0][2] < .samples[-1][2]'
  exits 0 rdmalloc report stats
  says out "was killed, crashed or is still running"
}

a_peak_between_samples_is_not_missed() {
  RDMALLOC_STATS_DIR=. RDMALLOC_STATS_INTERVAL=never exits 0 workload spike
  holds ./*.json '(.samples | length) == 2 and .latest.live_bytes < 1048576'
  holds ./*.json '.peak | .live_bytes >= 300 * 1048576 and .resident_bytes >= 16 * 1048576'
}

a_rust_program_and_a_preload_each_write_a_file() {
  rustc --edition 2024 -C lto -C panic=abort -o user -L "$TARGET/release/deps" \
    --extern rdmalloc="$TARGET/release/librdmalloc.rlib" "$ROOT/tests/install/consumer/main.rs"
  exits 0 rdmalloc run --stats-dir stats -- ./user
  holds stats/*[0-9]_user.json '.peak.live_bytes >= 1048576'
  holds stats/*[0-9].json '.peak.live_bytes < 1048576'
}

a_forked_child_writes_its_own_file() {
  RDMALLOC_STATS_DIR=stats exits 0 workload fork
  holds <(jq -s . stats/*) 'length == 2 and all(.finished) and .[0].pid != .[1].pid'
}

the_sampler_does_not_outlive_the_programs_threads() {
  RDMALLOC_STATS_DIR=stats exits 0 workload threads
  expect_equal "$(<out)" "still buffered"
  holds stats/* .finished
}

the_sampler_takes_none_of_the_programs_descriptors() {
  [[ $(printf '%s\n' 5.9 "$(uname -r)" | sort -V | head -n 1) == 5.9 ]] || cannot_run "it needs Linux 5.9"
  RDMALLOC_STATS_DIR=stats RDMALLOC_STATS_INTERVAL=10ms exits 0 workload files
  holds stats/* .finished
}

a_folder_that_cannot_be_written_costs_one_warning() {
  touch plain
  mkdir -m 555 closed
  RDMALLOC_STATS_DIR=plain/stats exits 0 workload known
  expect_equal "$(<err)" "rdmalloc: no statistics can be written to plain/stats: Not a directory"
  RDMALLOC_STATS_DIR=closed exits 0 as_user workload known
  expect_equal "$(<err)" "rdmalloc: no statistics can be written to closed: Permission denied"
}

checks the_shell_of_a_programs_system_writes_no_file
checks statistics_are_off_by_default the_summary_has_the_figures the_summary_survives_a_closed_stderr \
  only_a_lasting_subshell_prints_a_summary only_rank_0_speaks the_file_agrees_with_mallinfo2_and_malloc_info \
  the_file_has_the_fields_of_the_fixture_and_the_manual files_are_named_by_job_host_rank_and_pid \
  an_odd_command_name_is_valid_json a_killed_job_leaves_what_it_had a_forked_child_writes_its_own_file \
  the_sampler_does_not_outlive_the_programs_threads the_sampler_takes_none_of_the_programs_descriptors \
  a_folder_that_cannot_be_written_costs_one_warning a_peak_between_samples_is_not_missed \
  a_rust_program_and_a_preload_each_write_a_file a_wrapper_scripts_errands_print_and_write_nothing \
  a_nodes_budget_is_shared_among_its_ranks
