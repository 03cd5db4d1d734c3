/* Small leases hold little, and idle regions are given up, where no budget of the domain's says so. */
#include "ledger.h"

static void lease_a_little_of_many_blocks(struct rig rig) {
    for (int i = 0; i < 64; i++) lease_of(rig, malloc(MIB), 64, LOCAL);
}

POLICY_CASE(small_leases_fit_a_limit_that_only_the_backend_knows) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rig.device->room_bytes = 8 * MIB;
    lease_a_little_of_many_blocks(rig);
    lease_of(rig, malloc(MIB), MIB, LOCAL);
}

POLICY_CASE(once_it_has_been_met_so_do_those_from_hits) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *blocks[64];
    rig.device->room_bytes = 8 * MIB;
    for (size_t i = 0; i < COUNT(blocks); i++) keys_of(rig, blocks[i] = malloc(MIB), 64, LOCAL);
    for (size_t i = COUNT(blocks); i--;) lease_of(rig, blocks[i], 64, LOCAL);
}

CASE(windows_are_whole_where_the_backend_has_shown_room_or_the_program_says_that_it_has) {
    struct rig shown = open_rig(NULL), unlimited = OPEN_RIG(.max_bytes = SIZE_MAX);
    keys_of(shown, malloc(32 * MIB), 32 * MIB, LOCAL);
    for (int i = 0; i < 8; i++) {
        EXPECT_EQ(lease_of(shown, malloc(MIB), 64, LOCAL).keys.length, MIB);
        EXPECT_EQ(lease_of(unlimited, malloc(MIB), 64, LOCAL).keys.length, MIB);
    }
}

CASE(a_small_lease_does_not_inherit_a_freed_blocks_long_region) {
    struct rig rig = OPEN_RIG(.reuse = KEEP, .max_bytes = 8 * MIB);
    char *other = malloc(3 * MIB), *old = malloc(6 * MIB);
    for (int i = 0; i < 3; i++) keys_of(rig, old, 6 * MIB, LOCAL);
    free(old);
    char *block = allocate_over(old, 6 * MIB, 200 * KIB);
    EXPECT_THAT(lease_of(rig, block, 64, LOCAL).keys.length, <=, 2 * MIB);
    lease_of(rig, other, 3 * MIB, LOCAL);
}

CASE(but_the_next_long_block_finds_that_region_warm) {
    struct rig rig = OPEN_RIG(.reuse = KEEP, .max_bytes = 8 * MIB);
    for (int round = 0; round < 10; round++) {
        char *block = aligned_alloc(64 * KIB, 6 * MIB);
        keys_of(rig, block, 6 * MIB, LOCAL);
        keys_of(rig, block + MIB, 64, LOCAL);
        free(block);
    }
    /* The short lease has a region of its own. */
    EXPECT_EQ(rig.device->calls, 2);
}

POLICY_CASE(small_leases_fit_whatever_request_made_the_regions) {
    static const size_t sizes[][2] = {{MIB, MIB / 2}, {MIB, MIB}, {16 * MIB, MIB}};
    for (size_t shape = 0; shape < 2 * COUNT(sizes); shape++) {
        struct rig rig = OPEN_RIG(.reuse = reuse, .max_bytes = 8 * MIB);
        for (size_t i = 0; i < MIB / 2 / page_size(); i++) {
            case_context("shape %zu, block %zu", shape, i);
            char *block = malloc(sizes[shape / 2][0]);
            keys_of(rig, block, sizes[shape / 2][1], LOCAL);
            lease_of(rig, block, 64, LOCAL);
            if (shape % 2) free(block);
        }
    }
}

POLICY_CASE(and_if_they_outlast_a_long_lease) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_bytes = 8 * MIB);
    for (size_t i = 0; i < MIB / 2 / page_size(); i++) {
        char *block = malloc(MIB);
        rdmalloc_lease whole = lease_of(rig, block, MIB, LOCAL);
        lease_of(rig, block, 64, LOCAL);
        rdmalloc_release(&whole);
    }
}

CASE(and_if_the_budget_comes_after_the_regions) {
    struct rig rig = open_rig(NULL);
    char *blocks[8];
    for (size_t i = 0; i < COUNT(blocks); i++) keys_of(rig, blocks[i] = aligned_alloc(MIB, MIB), MIB, LOCAL);
    EXPECT_OK(rdmalloc_domain_set_limits(rig.domain, OPTIONS(.max_bytes = 8 * MIB)));
    for (size_t i = COUNT(blocks); i--;) lease_of(rig, blocks[i], 64, LOCAL);
    lease_of(rig, malloc(MIB), MIB, LOCAL);
}

CASE(a_small_lease_shares_a_long_region_if_no_other_can_be_made) {
    struct rig rig = OPEN_RIG(.max_bytes = 8 * MIB);
    char *block = aligned_alloc(MIB, 8 * MIB);
    lease_of(rig, block, 8 * MIB, LOCAL);
    EXPECT_EQ(lease_of(rig, block, 64, LOCAL).keys.length, 8 * MIB);
}

CASE(and_with_no_limit_it_always_does) {
    struct rig rig = open_rig(NULL);
    for (size_t i = 1; i <= 200; i++) {
        char *block = malloc(MIB);
        keys_of(rig, block, MIB, LOCAL);
        lease_of(rig, block, 64, LOCAL);
        EXPECT_EQ(rig.device->calls, i);
    }
}

static struct rig deferring_with_idle_mebibytes(int count) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_TOTAL_BYTES", "8 MiB"));
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER);
    for (int i = 0; i < count; i++) keys_of(rig, malloc(MIB), MIB, LOCAL);
    return rig;
}

CASE(an_acquire_that_a_deferring_domain_starves_says_so_and_asks_it_for_just_enough) {
    struct rig idle = deferring_with_idle_mebibytes(8), busy = open_rig(NULL);
    char *block = malloc(2 * MIB);
    rdmalloc_lease lease;
    for (int i = 0; i < 3; i++) {
        EXPECT_ERROR(rdmalloc_acquire(busy.domain, block, 2 * MIB, LOCAL, &lease), ENOMEM, "rdmalloc_domain_progress");
        EXPECT(last_error_has("RDMALLOC_TOTAL_BYTES") && rdmalloc_domain_needs_progress(idle.domain));
    }
    EXPECT_OK(rdmalloc_domain_progress(idle.domain));
    EXPECT_EQ(idle.device->regions, 6);
    keys_of(busy, block, 2 * MIB, LOCAL);
}

CASE(a_deferring_domain_gives_up_its_older_regions_one_for_each_eviction) {
    struct rig idle = deferring_with_idle_mebibytes(6), busy = open_rig(NULL);
    for (int i = 0; i < 2 + 3; i++) keys_of(busy, malloc(MIB), MIB, LOCAL);
    EXPECT(stats_of(busy).evictions == 3 && stats_of(idle).evictions == 3);
}

CASE(and_makes_room_for_itself_at_once) {
    struct rig rig = deferring_with_idle_mebibytes(20);
    EXPECT_EQ(rig.device->regions, 8);
}
