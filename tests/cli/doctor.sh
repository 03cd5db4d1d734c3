# shellcheck shell=bash
# rdmalloc doctor.

# finding TOPIC JQ-CONDITION: some finding in `out` meets it.
finding() { holds out ".findings | any(.topic == \"$1\" and ($2))"; }

doctor_covers_every_topic_and_ends_with_a_transfer() {
  RDMALLOC_DECAY=250ms exits 0 as_user rdmalloc doctor --device io_uring --json
  holds out '["verbs", "memlock", "huge pages", "io_uring", "userfaultfd", "library", "preloads"] - [.findings[].topic] == []'
  holds out '.passed and (.findings[-1] | .topic == "transfer" and .status == "ok")'
  holds out '.findings | all(.status == "ok" or .cure != null)'
  finding memlock '.status == "problem" and .figures.soft_bytes == 8388608 and (.cure | test("limits.conf"))'
  finding settings '.figures.RDMALLOC_DECAY == "250 ms" and .figures.RDMALLOC_VERBS == "watch"'
  RDMALLOC_DECAY=250ms exits 0 rdmalloc doctor --device io_uring
  says out "RDMALLOC_DECAY 250 ms (the default is"
  says out "RDMALLOC_STATS_DIR none"
}

doctor_finds_competing_preloads_and_mistyped_settings() {
  LD_PRELOAD="libm.so.6:$WORK/other_malloc.so:/no/such.so" RDMALLOC_REUSE=kepe RDMALLOC_STAT=1 MALLOC_MMAP_MAX_=0 \
    exits 0 rdmalloc doctor --device io_uring --json
  holds out '[.findings[] | select(.topic == "preloads").status] == ["ok", "problem", "problem"]'
  finding settings '.status == "problem" and (.text | test("RDMALLOC_REUSE=kepe")) and (.cure | test("keep"))'
  finding settings '.status == "problem" and (.cure | test("RDMALLOC_STATS"))'
  finding settings '.status == "note" and (.text | test("MALLOC_MMAP_MAX_"))'
}

doctor_explains_a_container() {
  exits 1 forbid container rdmalloc doctor --device io_uring --json
  finding io_uring '.cure | test("seccomp")'
  finding userfaultfd '.status == "note"'
  finding transfer '.status == "failed"'
}

doctor_promises_no_notifier_on_a_kernel_that_lacks_its_features() {
  exits 0 forbid features rdmalloc doctor --device io_uring --json
  finding userfaultfd '.status == "note" and (.text | test("Linux 5.18"))'
}

doctor_explains_a_memlock_limit_of_zero() {
  exits 1 as_user prlimit --memlock=0 rdmalloc doctor --device io_uring
  says out "ulimit -l unlimited"
}

# all_pass TOPIC...
all_pass() { expect_equal "$(jq -r ".findings[-$#:][] | select(.status == \"ok\").topic" out | xargs)" "$*" "$(<out)"; }

stress_passes_on_io_uring() {
  exits 0 as_user rdmalloc doctor --stress --device io_uring --json
  all_pass transfer reuse fork limits
}

stress_passes_on_verbs_for_an_ordinary_user_on_an_old_kernel() {
  exits 0 as_user forbid new rdmalloc doctor --stress --json
  all_pass transfer reuse revocation fork limits
  finding verbs '.figures.max_mr > 0'
  finding port '.figures.state == "active"'
  finding paging '.figures.explicit | type == "boolean"'
}

stress_fails_a_nic_that_does_not_deregister() {
  LD_AUDIT=$WORK/deaf_nic.so exits 1 rdmalloc doctor --stress --device rxe0 --port 1 --json
  finding revocation '.status == "failed" and (.text | test("old key still"))'
}

# The doctor's workers drop LD_PRELOAD, so this uses the file, which is the guest's own.
doctor_fails_a_nic_that_refuses_its_queue_pairs() {
  need_the_guest
  LD_PRELOAD=$WORK/no_rc.so exits 1 rdmalloc doctor --json
  finding transfer '.status == "failed" and (.text | test("rxe0.*EFA.*doctor --mpi"))'
}

doctor_names_a_wrong_device_port_or_gid() {
  exits 1 rdmalloc doctor --device mlx9
  says out "there is no verbs device named mlx9; this machine has rxe0"
  exits 1 rdmalloc doctor --port 2
  says out "rxe0 has no port 2"
  exits 1 rdmalloc doctor --gid-index 200
  says out "rxe0 port 1 has no GID at index 200"
}

stress_never_falls_back_from_a_dead_port() {
  ip link set roce0 down
  exits 1 rdmalloc doctor --stress
  says out "FAILED transfer rxe0 port 1 is down"
}

checks doctor_covers_every_topic_and_ends_with_a_transfer doctor_finds_competing_preloads_and_mistyped_settings \
  doctor_explains_a_container doctor_explains_a_memlock_limit_of_zero stress_passes_on_io_uring \
  doctor_promises_no_notifier_on_a_kernel_that_lacks_its_features
