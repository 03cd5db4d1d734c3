# shellcheck shell=bash disable=SC2016 # jq expands its own variables.
# rdmalloc demo.

ROWS='(.rows | INDEX(.scheme)) as {address: $address, mallopt: $mallopt, revoke: $revoke, keep: $keep}'

memory_shows_the_story() {
  holds out "$ROWS"' | [$address, $revoke, $keep] | all(.peak_resident_bytes < 0.6 * $mallopt.peak_resident_bytes)'
}

transfers_show_the_story() {
  holds out "$ROWS"' | $address.transfers | .corrupt > .sent / 2'
  holds out "$ROWS"' | [$mallopt, $revoke, $keep] | all(.transfers | .corrupt == 0 and .sent == 172)'
  holds out "$ROWS"' | $revoke.transfers.registrations == 43 and $keep.transfers.registrations <= 5'
  memory_shows_the_story
}

the_demo_works_on_io_uring_within_8_MiB() {
  exits 0 as_user rdmalloc demo --device io_uring --json
  transfers_show_the_story
}

the_demo_ignores_the_callers_malloc() {
  MALLOC_TRIM_THRESHOLD_=-1 MALLOC_MMAP_MAX_=0 exits 0 rdmalloc run -- rdmalloc demo --device io_uring --json
  transfers_show_the_story
}

the_demo_prints_a_short_table() {
  exits 0 rdmalloc demo --device io_uring
  says out "Real transfers through io_uring"
  says out "rdmalloc, keep 0 of 172"
  (($(wc -l <out) <= 16))
}

# Only in the guest can both devices be taken away on any machine.
the_demo_without_a_device_shows_memory() {
  rdma link delete rxe0
  exits 0 forbid container rdmalloc demo --json
  holds out '.device == null and (.rows | all(.transfers == null))'
  says out "there is no verbs device. Load the NIC's driver"
  says out "io_uring is forbidden or absent"
  memory_shows_the_story
  exits 1 forbid container rdmalloc demo --device io_uring
  says err seccomp
}

the_demo_prefers_verbs() {
  exits 0 as_user rdmalloc demo --json
  holds out '.device | test("port")'
  transfers_show_the_story
}

checks the_demo_works_on_io_uring_within_8_MiB the_demo_ignores_the_callers_malloc the_demo_prints_a_short_table
