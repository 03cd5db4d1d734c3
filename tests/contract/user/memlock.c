/* An ordinary user, whose memlock limit is 8 MiB. */
#include "rig.h"

POLICY_CASE(ten_thousand_buffers_are_served_in_turn) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *blocks[500] = {0};
    uint64_t seed = 3;
    for (size_t i = 0; i < 10000; i++) {
        size_t size = (size_t)64 << next_random(&seed) % (i % 50 ? 10 : 16), slot = i % COUNT(blocks);
        case_context("buffer %zu, of %zu bytes", i, size);
        free(blocks[slot]);
        keys_of(rig, blocks[slot] = malloc(size), size, LOCAL);
        if (i % 100 == 0) expect_transfers(rig, blocks[slot], size);
    }
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

POLICY_CASE(a_buffer_far_larger_than_the_limit_goes_piece_by_piece) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = memset(malloc(64 * MIB), 1, 64 * MIB);
    rdmalloc_lease lease;
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, block, 16 * MIB, LOCAL, &lease), ENOMEM, "RLIMIT_MEMLOCK");
    for (size_t at = 0; at < 64 * MIB; at += MIB) expect_transfers(rig, block + at, MIB);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

POLICY_CASE(the_default_budget_leaves_room_and_bounds_only_unleased_regions) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rdmalloc_lease leases[64];
    size_t budget = stats_of((struct rig){0}).max_bytes, count = 0;
    EXPECT_THAT(budget, <, 8 * MIB);
    while (!rdmalloc_acquire(rig.domain, malloc(256 * KIB), 256 * KIB, LOCAL, &leases[count]))
        EXPECT_THAT(++count, <=, 32);
    EXPECT(last_error_has("RLIMIT_MEMLOCK"));
    EXPECT_THAT(count, >=, 28);
    EXPECT(marked_block(40 * MIB, 1));
    while (count) rdmalloc_release(&leases[--count]);
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT_THAT(stats_of(rig).pinned_bytes, <=, budget);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

POLICY_CASE(idle_domains_do_not_starve_a_busy_one) {
    struct rig rigs[9];
    for (size_t i = 0; i < COUNT(rigs); i++) {
        case_context("domain %zu", i);
        rigs[i] = OPEN_RIG(.reuse = reuse);
        char *large = memset(malloc(16 * MIB), 1, 16 * MIB);
        for (size_t at = 0; at < 16 * MIB; at += 2 * MIB) {
            expect_transfers(rigs[i], large + at, 4096);
            expect_transfers(rigs[i], marked_block(4096, 1), 4096);
            expect_transfers(rigs[i], marked_block(MIB, 1), MIB);
        }
    }
    for (size_t i = 0; i < COUNT(rigs); i++) expect_transfers(rigs[i], marked_block(2 * MIB, 1), 2 * MIB);
    for (size_t i = 0; i < COUNT(rigs); i++) EXPECT_OK(rdmalloc_domain_close(rigs[i].domain));
}

CASE(the_default_budget_is_three_quarters_of_the_limit) {
    open_rig(NULL);
    EXPECT_EQ(stats_of((struct rig){0}).max_bytes, 6 * MIB);
}
