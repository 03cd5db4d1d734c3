/* Which region goes, and how many. */
#include "ledger.h"

static rdmalloc_keys cached(struct rig rig, size_t size) { return keys_of(rig, malloc(size), size, REMOTE); }
static bool is_live(struct rig rig, rdmalloc_keys keys) { return entry_of(rig, &keys)->live; }

CASE(a_region_that_was_hit_is_passed_over_once) {
    struct rig rig = OPEN_RIG(.max_regions = 3);
    rdmalloc_keys hit = cached(rig, 64), idle[] = {cached(rig, 64), cached(rig, 64)};
    for (int i = 0; i < 3; i++) keys_of(rig, hit.addr, 64, REMOTE);
    for (int i = 0; i < 2; i++) {
        cached(rig, 64);
        EXPECT(is_live(rig, hit) && !is_live(rig, idle[i]));
    }
    cached(rig, 64);
    EXPECT(!is_live(rig, hit));
}

CASE(a_freed_block_goes_before_an_older_live_one) {
    struct rig rig = OPEN_RIG(.reuse = KEEP, .max_regions = 2);
    char *next = malloc(64);
    rdmalloc_keys live = cached(rig, MIB), freed = cached(rig, MIB);
    for (int i = 0; i < 3; i++) keys_of(rig, freed.addr, MIB, REMOTE);
    free(freed.addr);
    keys_of(rig, next, 64, REMOTE);
    EXPECT(is_live(rig, live) && !is_live(rig, freed));
}

CASE(the_shared_budget_takes_from_the_domain_with_the_stalest_region) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_TOTAL_BYTES", "3 MiB"));
    struct rig rigs[] = {open_rig(NULL), open_rig(NULL), open_rig(NULL)};
    rdmalloc_keys stalest = cached(rigs[1], MIB);
    /* Longer than a tick of the clock that regions are stamped with. */
    sleep_ms(20);
    cached(rigs[0], MIB);
    cached(rigs[2], MIB);
    cached(rigs[2], MIB);
    EXPECT(!is_live(rigs[1], stalest) && rigs[0].device->regions == 1 && rigs[2].device->regions == 2);
}

CASE(a_lowered_budget_evicts_no_more_than_it_must) {
    struct rig rig = open_rig(NULL), other = open_rig(NULL);
    for (int i = 0; i < 6; i++) cached(rig, MIB);
    EXPECT_OK(rdmalloc_domain_set_limits(rig.domain, OPTIONS(.max_bytes = 4 * MIB)));
    EXPECT_EQ(rig.device->regions, 4);
    cached(other, MIB);
    EXPECT_OK(rdmalloc_set("RDMALLOC_TOTAL_BYTES", "2 MiB"));
    EXPECT_EQ(rig.device->regions + other.device->regions, 2);
}

CASE(a_domains_own_budget_never_costs_another_a_region) {
    struct rig rig = OPEN_RIG(.max_bytes = 2 * MIB), other = open_rig(NULL);
    rdmalloc_keys own = cached(rig, MIB), others = cached(other, MIB);
    rdmalloc_lease lease, refused;
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(3 * MIB), 3 * MIB, REMOTE, &refused), ENOMEM, "max_bytes");
    EXPECT(is_live(rig, own));
    lease = lease_of(rig, malloc(2 * MIB), 2 * MIB, REMOTE);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(MIB), MIB, REMOTE, &refused), ENOMEM, "max_bytes");
    EXPECT(is_live(other, others));
    rdmalloc_release(&lease);
}

CASE(a_full_device_costs_one_region_and_then_twice_as_many_each_time) {
    struct rig rig = open_rig(NULL), other = open_rig(NULL);
    cached(other, 64);
    rig.device->room_bytes = 20 * MIB;
    for (int i = 0; i < 21; i++) cached(rig, MIB);
    EXPECT_EQ(stats_of(rig).evictions, 1);
    cached(rig, 5 * MIB);
    EXPECT_EQ(stats_of(rig).evictions, 1 + 1 + 2 + 4);
    EXPECT_EQ(other.device->regions, 1);
}

CASE(a_full_device_gets_one_more_try_at_the_window) {
    struct rig rig = open_rig(NULL);
    rig.device->room_bytes = 4 * MIB;
    for (int i = 0; i < 4; i++) cached(rig, MIB);
    EXPECT_EQ(keys_of(rig, malloc(MIB), 1, REMOTE).length, MIB);
    EXPECT_EQ(keys_of(rig, malloc(2 * MIB), 1, REMOTE).length, 1);
}

CASE(a_refused_close_evicts_nothing) {
    struct rig rig = open_rig(NULL);
    rdmalloc_keys idle = cached(rig, 64);
    char *block = malloc(MIB);
    rdmalloc_pool *pool;
    /* A miss's lease, and then a hit's. */
    for (int i = 0; i < 3; i++) {
        rdmalloc_lease lease = lease_of(rig, block, MIB, LOCAL);
        EXPECT_ERROR(rdmalloc_domain_close(rig.domain), EBUSY, "lease");
        rdmalloc_release(&lease);
    }
    EXPECT_OK(rdmalloc_pool_open(rig.domain, NULL, &pool));
    EXPECT_ERROR(rdmalloc_domain_close(rig.domain), EBUSY, "pool");
    EXPECT(is_live(rig, idle));
}

CASE(a_closed_domains_record_serves_the_next) {
    EXPECT_OK(rdmalloc_domain_close(open_rig(NULL).domain));
    size_t metadata = heap_stats().metadata_bytes;
    for (int i = 0; i < 20; i++) EXPECT_OK(rdmalloc_domain_close(open_rig(NULL).domain));
    EXPECT_EQ(heap_stats().metadata_bytes, metadata);
}

CASE(a_refused_invalidate_evicts_nothing) {
    struct rig rig = open_rig(NULL);
    char *block = malloc(MIB);
    rdmalloc_lease lease = lease_of(rig, block, MIB, REMOTE);
    EXPECT_ERROR(rdmalloc_invalidate(block, 1), EBUSY, "leased");
    rdmalloc_release(&lease);
    keys_of(rig, block, MIB, REMOTE);
    EXPECT_EQ(rig.device->calls, 1);
}
