/* Budgets and eviction. */
#include "ledger.h"

static void serve_in_turn(struct rig rig, size_t buffers, size_t size, unsigned access) {
    for (size_t i = 0; i < buffers; i++) keys_of(rig, malloc(size), size, access);
}

POLICY_CASE(a_budget_of_regions_is_hard) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_regions = 7);
    rdmalloc_lease leases[8];
    serve_in_turn(rig, 100, 1000, REMOTE);
    for (int i = 0; i < 7; i++) leases[i] = lease_of(rig, malloc(1000), 1000, REMOTE);
    size_t calls = rig.device->calls;
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(1000), 1000, REMOTE, &leases[7]), ENOMEM, "max_regions");
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, &rig, 1, REMOTE, &leases[7]), ENOMEM, "max_regions");
    EXPECT_EQ(rig.device->calls, calls);
    rdmalloc_release(&leases[3]);
    serve_in_turn(rig, 3, 1000, REMOTE);
    EXPECT_EQ(rig.device->most_regions, 7);
}

POLICY_CASE(a_budget_of_bytes_is_hard) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_bytes = 8 * MIB);
    char *block = memset(malloc(40 * MIB), 1, 40 * MIB);
    FOR_SIZES_IN(size, 1, 8 * MIB) serve_in_turn(rig, 20, size, LOCAL);
    for (size_t at = 0; at < 40 * MIB; at += LARGE) keys_of(rig, block + at, LARGE, LOCAL);
    EXPECT_OK(rdmalloc_domain_flush(rig.domain));
    rdmalloc_lease lease = lease_of(rig, malloc(6 * MIB), 6 * MIB, LOCAL), refused;
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, block, 3 * MIB, LOCAL, &refused), ENOMEM, "max_bytes");
    rdmalloc_release(&lease);
    keys_of(rig, block, 8 * MIB, LOCAL);
    EXPECT_THAT(rig.device->most_bytes, <=, 8 * MIB);
}

POLICY_CASE(budgets_change_while_running) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rdmalloc_domain_stats defaults = stats_of(rig);
    serve_in_turn(rig, 40, 64, REMOTE);
    EXPECT_OK(rdmalloc_domain_set_limits(rig.domain, OPTIONS(.max_regions = 10)));
    EXPECT(rig.device->regions == 10 && stats_of(rig).max_regions == 10);
    serve_in_turn(rig, 10, MIB, REMOTE);
    EXPECT_OK(rdmalloc_domain_set_limits(rig.domain, OPTIONS(.max_bytes = 2 * MIB)));
    EXPECT_THAT(rig.device->bytes, <=, 2 * MIB);
    EXPECT_EQ(stats_of(rig).max_regions, defaults.max_regions);
    EXPECT_OK(rdmalloc_domain_set_limits(rig.domain, OPTIONS(.max_bytes = SIZE_MAX, .max_regions = SIZE_MAX)));
    size_t regions = rig.device->regions;
    serve_in_turn(rig, 40, 64, REMOTE);
    EXPECT_EQ(rig.device->regions, regions + 40);
}

POLICY_CASE(a_region_that_only_hits_keep_over_a_lowered_budget_goes_with_the_last) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = malloc(8 * MIB);
    keys_of(rig, block, 8 * MIB, LOCAL);
    rdmalloc_lease first = lease_of(rig, block, 8 * MIB, LOCAL), last = lease_of(rig, block, 8 * MIB, LOCAL);
    EXPECT_OK(rdmalloc_domain_set_limits(rig.domain, OPTIONS(.max_bytes = MIB)));
    rdmalloc_release(&first);
    EXPECT_EQ(rig.device->regions, 1);
    rdmalloc_release(&last);
    EXPECT_EQ(rig.device->regions, 0);
}

POLICY_CASE(a_device_with_room_for_64_regions_serves_ten_thousand_buffers) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rig.device->room_regions = 64;
    serve_in_turn(rig, 10000, 4096, REMOTE);
    serve_in_turn(rig, 10000, LARGE, LOCAL);
    EXPECT_THAT(rig.device->calls, <=, 4 * 20000);
}

POLICY_CASE(a_refused_window_falls_back_to_the_exact_range) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rig.device->room_bytes = 100;
    FOR_SIZES_IN(size, 1000, SIZE_MAX) {
        char *block = memset(malloc(size), 1, size);
        for (size_t at = 0; at < 900; at += 100) expect_transfers(rig, block + at, 100);
    }
}

POLICY_CASE(a_full_device_fails_at_once_when_everything_is_leased) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rdmalloc_lease lease;
    rig.device->room_regions = 4;
    for (int i = 0; i < 4; i++) lease = lease_of(rig, malloc(64), 64, REMOTE);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(64), 64, REMOTE, &lease), ENOMEM, "device");
    EXPECT_THAT(rig.device->calls, <=, 4 + 3);
}

POLICY_CASE(past_the_largest_region_a_caller_goes_piece_by_piece) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_region_length = MIB);
    size_t piece = stats_of(rig).max_region_length;
    char *block = memset(malloc(20 * MIB), 1, 20 * MIB);
    rdmalloc_lease lease;
    EXPECT_EQ(piece, MIB);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, block, MIB + 1, LOCAL, &lease), EMSGSIZE, "");
    for (size_t at = 3; at < 19 * MIB; at += piece) EXPECT_EQ(keys_of(rig, block + at, piece, LOCAL).length, MIB);
}

CASE(freed_memory_is_evicted_before_live_memory) {
    struct rig rig = OPEN_RIG(.reuse = KEEP, .max_regions = 3);
    char *live = malloc(MIB), *fences[2], *freed[2], *small = malloc(1);
    for (int i = 0; i < 2; i++) {
        fences[i] = malloc(64 * MIB);
        freed[i] = malloc(MIB);
    }
    rdmalloc_keys oldest = keys_of(rig, live, MIB, REMOTE);
    for (int i = 0; i < 2; i++) keys_of(rig, freed[i], MIB, i ? RDMALLOC_REMOTE_READ : RDMALLOC_REMOTE_WRITE);
    for (int i = 0; i < 2; i++) free(freed[i]);
    keys_of(rig, small, 1, REMOTE);
    keys_of(rig, fences[0], 1, RDMALLOC_REMOTE_ATOMIC);
    EXPECT(key_opens(rig, &oldest, live));
}

POLICY_CASE(a_busy_region_outlasts_idle_ones) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_regions = 8);
    char *busy = malloc(64);
    for (int round = 0; round < 200; round++) {
        keys_of(rig, busy, 64, REMOTE);
        serve_in_turn(rig, 1, 64, REMOTE);
    }
    EXPECT_THAT(rig.device->registrations, <=, 200 + 3);
}
