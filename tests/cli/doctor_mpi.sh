# shellcheck shell=bash
# rdmalloc doctor --mpi, without a device. tests/mpi runs it on one.

# doctor_mpi STATUS ARG...: it must leave nothing in its folder.
doctor_mpi() {
  need mpicc.openmpi
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 MPICC=mpicc.openmpi exits "$1" rdmalloc doctor --mpi "${@:2}"
  expect_equal "$(find . -name 'rdmalloc-doctor*')" "" "left behind"
}

doctor_mpi_says_when_the_payload_crossed_no_verbs_device() {
  doctor_mpi 0 --json -- mpirun.openmpi -n 2 --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader
  holds out '[.runs[].mode] == ["glibc", "watch", "--mpi auto"]'
  holds out '.runs | all(.figures | .peak_bytes > 120 * 1048576 and .fresh.bytes_per_second > 0 and .fresh.wrong == 0)'
  finding path '.status == "problem" and (.text | test("never crossed a verbs device")) and (.cure | test("two nodes"))'
  finding launch '.status == "note" and (.command | endswith("self,vader rdmalloc run --mpi auto -- ./PROGRAM"))'
}

doctor_mpi_names_a_missing_or_failing_compiler() {
  doctor_mpi 1 --mpicc no-such-cc -- mpirun.openmpi -n 2
  says err "cannot run no-such-cc"
  says err "name its C compiler with --mpicc"
  doctor_mpi 1 --mpicc "cc -nostdinc" -- mpirun.openmpi -n 2
  says err "cc -nostdinc did not build the test"
  doctor_mpi 2
}

doctor_mpi_names_a_failing_launcher() {
  doctor_mpi 1 -- no-such-launcher
  says err "cannot run no-such-launcher"
  doctor_mpi 1 -- sh -c 'echo no nodes are free; exit 3'
  says err "exit status: 3 before the test had started"
  says err "no nodes are free"
  doctor_mpi 1 -- mpirun.openmpi -n 1
  says err "a job of one rank"
}

doctor_mpi_ends_a_launcher_that_hangs() {
  # shellcheck disable=SC2016 # The inner shell expands it.
  doctor_mpi 1 --timeout 1 -- sh -c 'trap "" TERM; sleep 1000 & echo $! >pid; wait'
  says err "timed out after 1 s"
  while [[ $(ps -o stat= -p "$(<pid)") == [^Z]* ]]; do sleep 0.1; done
}

doctor_mpi_keeps_its_rows_when_a_later_mode_does_not_start() {
  # shellcheck disable=SC2016 # The inner shell expands it.
  doctor_mpi 1 --json -- sh -c 'case $* in *auto*) exit 3; esac; exec mpirun.openmpi -n 2 --oversubscribe --bind-to none \
    --mca pml ob1 --mca btl self,vader "$@"' sh
  holds out '[.runs[].figures != null] == [true, true, false] and (.runs[2].failure | test("before the test had started"))'
  finding launch '.command | endswith("rdmalloc run -- ./PROGRAM")'
}

checks doctor_mpi_says_when_the_payload_crossed_no_verbs_device doctor_mpi_names_a_missing_or_failing_compiler \
  doctor_mpi_names_a_failing_launcher doctor_mpi_ends_a_launcher_that_hangs \
  doctor_mpi_keeps_its_rows_when_a_later_mode_does_not_start
