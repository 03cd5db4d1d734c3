# shellcheck shell=bash
# What `rdmalloc run` does for a job, on every stack. Each check takes STACK first.

# run_job STACK MODE NAME [ARG...]: one of jobs/.
run_job() { run_on "$1" "$2" "$WORK/${1%%-*}/$3" "${@:4}"; }

# These builds load UCX too, whose memory hooks displace libfabric's.
has_a_deaf_cache() { [[ $1 == @(mvapich|openmpi5-libfabric|mpich5-libfabric) ]]; }

messages_are_right() {
  run_job "$1" "$2" stale
  expect_delivered
}

messages_are_wrong_under_glibc() {
  run_job "$1" glibc stale
  expect_figure corrupt '>=' 10
  UCX_MEM_EVENTS=n messages_are_right "$1" glibc
}

# patterns_beat_glibc STACK MODE...: leaves the counts for fresh buffers in a file, glibc's first.
patterns_beat_glibc() {
  local mode peak_mib counts=$WORK/$1.fresh
  run_job "$1" glibc patterns
  figure fresh >"$counts"
  peak_mib=$(figure peak_mib)
  for mode in "${@:2}"; do
    run_job "$1" "$mode" patterns
    expect_delivered
    expect_figure peak_mib '<=' $((peak_mib * 110 / 100))
    figure fresh >>"$counts"
    [[ $mode == watch ]] || expect_figure walk '<=' 8
  done
}

# Not for `make test`: the counts depend on where blocks fall, which varies from run to run under any malloc.
fresh_buffers_need_no_more_registrations() {
  local counts
  mapfile -t counts <"$WORK/$1.fresh"
  ((counts[1] <= counts[0] && counts[2] <= counts[0])) || fail "under glibc, watch and auto: ${counts[*]}"
}

# scenarios_are_right STACK MODE
scenarios_are_right() {
  local ways=(threads forks releases)
  if [[ $2 == preset ]] || ! has_a_deaf_cache "$1"; then ways+=(mappings); fi
  run_job "$1" "$2" scenarios "${ways[@]}"
  expect_delivered
  [[ $2 != preset ]] || expect_figure patched == 0
}

# UCX weighs a registration against the port's speed, so the port claims that of a real NIC.
the_preset_copies_no_more() {
  local smallest
  export ALSO_PRELOAD=$WORK/fast_port.so
  run_job "$1" auto scenarios sizes
  smallest=$(figure smallest_registered)
  ((smallest > 0)) || fail "no message was registered"
  run_job "$1" preset scenarios sizes
  expect_figure smallest_registered '>' 0
  expect_figure smallest_registered '<=' "$smallest"
}

# The probe is the witness for the summary, the file and the report.
the_statistics_tell_the_truth() {
  RDMALLOC_STATS_DIR=stats run_job "$1" watch exchange
  "$LIB/rdmalloc" report stats --json --html page.html >report.json
  expect_equal "$(jq '.ranks[0].registrations' report.json)" "$(figure registrations)" registrations
  expect_equal "$(jq '.modes == ["watch"] and (.ranks[0] | .safe_reuses >= 30 and .peak_pinned_bytes >= 262144)' report.json)" true
  grep -q "Registrations so far" page.html
  ! grep -q "Hit rate" page.html || fail "the page has an empty chart"
}

numpy_arrays_are_right() {
  OPENBLAS_NUM_THREADS=1 run_on "$1" "$2" "$(prefix_of "$1")/bin/python" "$HERE/jobs/arrays.py"
  expect_delivered
}

# Debian's LAMMPS is built for Open MPI 4, whose binary interface Open MPI 5 keeps.
lammps_gives_glibcs_answer() {
  local mode answers=() libraries=
  [[ $1 != openmpi5-* ]] || libraries=$(prefix_of "$1")/lib
  for mode in glibc watch auto; do
    OMP_NUM_THREADS=1 run_on "$1" $mode env LD_LIBRARY_PATH="$libraries" \
      lmp -in "$ROOT/benches/numerical/fluid.lammps" -var steps 10 -var answer answer -screen none
    expect_on_the_wire $((4 << 20))
    answers+=("$(<answer)")
  done
  expect_equal "${answers[1]}, ${answers[2]}" "${answers[0]}, ${answers[0]}"
}

the_doctor_knows_the_stack() {
  local launcher compiler=mpicc.openmpi deaf=false
  cd "$(mktemp -d)" || return
  set_launcher "$1"
  guest_settings
  [[ $1 == openmpi-* ]] || compiler=$(prefix_of "$1")/bin/mpicc
  if has_a_deaf_cache "$1"; then deaf=true; fi
  OMPI_CC=cc MPICH_CC=cc "$LIB/rdmalloc" doctor --mpi --mpicc "$compiler" --timeout 300 --json -- "${launcher[@]}" >report
  jq -c '.findings[], .runs[]' report
  # shellcheck disable=SC2016 # jq expands its own variables.
  expect_equal "$(jq --argjson deaf $deaf '(.findings | INDEX(.topic)) as $on | (.runs | INDEX(.mode)) as $run
    | .passed and $on.path.figures.crossed_verbs
    and $run["--mpi auto"].figures.reused.registrations < $run.glibc.figures.reused.registrations / 4
    and ($on.glibc.status == "problem") == $deaf
    and ($on.launch.command | endswith("rdmalloc run --mpi auto -- ./PROGRAM")) and ($on.launch.text | test("rkey"))' report)" true
}

quick_runs() {
  check "openmpi-ucx, watch: the statistics tell the truth" the_statistics_tell_the_truth openmpi-ucx
  is_installed mpich5-libfabric || return 0
  check "mpich5-libfabric, auto: threads, forks and releases" scenarios_are_right mpich5-libfabric auto
  check "mpich5-libfabric, auto: patterns" patterns_beat_glibc mpich5-libfabric auto
}

all_runs() {
  local stack=$1 mode
  if [[ $stack == *5-libfabric ]]; then
    check "$stack, glibc: messages are wrong, unless UCX's hooks are off" messages_are_wrong_under_glibc "$stack"
  fi
  for mode in watch auto; do
    check "$stack, $mode: no stale message" messages_are_right "$stack" $mode
    check "$stack, $mode: threads, forks, releases and mappings" scenarios_are_right "$stack" $mode
  done
  check "$stack, watch and auto: patterns" patterns_beat_glibc "$stack" watch auto
  check "$stack, watch and auto: patterns' fresh buffers" fresh_buffers_need_no_more_registrations "$stack"
  [[ $stack == mvapich2 ]] || check "$stack, preset: threads, forks, releases and mappings" scenarios_are_right "$stack" preset
  [[ $stack != *-ucx ]] || check "$stack, preset: copies no more than with UCX's cache" the_preset_copies_no_more "$stack"
  [[ $stack != *5-* ]] || check "$stack, auto: mpi4py and NumPy" numpy_arrays_are_right "$stack" auto
  [[ $stack != openmpi5-* ]] || check "$stack: LAMMPS" lammps_gives_glibcs_answer "$stack"
  [[ $stack != @(openmpi5-ucx|mpich5-libfabric|mvapich2) ]] || check "$stack: doctor --mpi" the_doctor_knows_the_stack "$stack"
}
