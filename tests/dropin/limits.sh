# shellcheck shell=bash disable=SC2154 # `run` sets the variables.
# The limits that batch systems set.

compile_c limits "$HERE/cases/limits.c" "$WORK/runner.o" "${shared[@]}"
compile_c node "$HERE/cases/node.c" "$WORK/runner.o" "${shared[@]}"

starts_in_128_mib() {
  ulimit -v 131072
  expect_equal "$(seq 100000 | preloaded sort -nr | sed -n 1p)" 100000
  expect_equal "$(preloaded /usr/bin/python3 -c 'print(len(bytes(60 << 20)))')" $((60 << 20))
}
check "programs start under ulimit -v 131072" starts_in_128_mib
for gib in 1 3; do
  check_cases "ulimit -v of $gib GiB" env LIMIT=$((gib << 30)) prlimit --as=$((gib << 30)) "$WORK/limits"
done

in_a_cgroup() {
  local job=/sys/fs/cgroup/job
  mount -t cgroup2 none /sys/fs/cgroup
  echo +memory >/sys/fs/cgroup/cgroup.subtree_control
  mkdir $job
  echo 256M >$job/memory.max
  echo $BASHPID >$job/cgroup.procs
  "$@"
}

with_1_gib_to_commit() {
  sysctl() { echo "$2" >"/proc/sys/vm/$1"; }
  sysctl admin_reserve_kbytes 0
  sysctl user_reserve_kbytes 0
  sysctl overcommit_kbytes $(($(awk '/Committed_AS/ {print $2}' /proc/meminfo) + (1 << 20)))
  sysctl overcommit_memory 2
  # A huge page for each touch would only slow the guest.
  echo never >/sys/kernel/mm/transparent_hugepage/enabled
  LIMIT=$((1 << 30)) "$@"
}

# These change the whole machine, so they run in the guest.
machine_wide() {
  check_cases "huge pages always" preloaded "$WORK/plain" huge
  beside_glibc "huge pages always, little more than under glibc"
  check_cases "two nodes and a cgroup" in_a_cgroup "$WORK/node"
  check_cases "strict overcommit" with_1_gib_to_commit "$WORK/limits"
}
SOFTROCE_NUMA=1 on_softroce machine_wide
