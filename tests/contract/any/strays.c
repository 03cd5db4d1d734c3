/* Guarantees 2 to 4 for a block whose span has since been given to another size. */
#include "strays.h"
#include "rig.h"

static struct turn turn;

static void surround(void) {
    surround_survivors(&turn);
    for (size_t i = 0; i < turn.count; i++) EXPECT(is_intact(&turn, i));
}

POLICY_CASE(a_remote_key_covers_the_survivor_and_no_more) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_TURN(turn) {
        surround();
        for (size_t i = 0; i < turn.count; i += 7) {
            char *block = turn.survivors[i];
            rdmalloc_keys whole = {.addr = block, .length = malloc_usable_size(block)};
            uint64_t registrations = stats_of(rig).registrations;
            for (size_t at = 0; at < turn.old_size; at += turn.old_size - 1) {
                rdmalloc_keys keys = keys_of(rig, block + at, 1, REMOTE);
                EXPECT(covers(&whole, keys.addr, keys.length) && covers(&keys, block, turn.old_size));
            }
            EXPECT_EQ(stats_of(rig).registrations, registrations + 1);
        }
    }
}

/* The lease is on the last byte, and its neighbour, which may lie on the same new block, is freed too. */
POLICY_CASE(a_lease_outlives_the_survivors_free) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_TURN(turn) {
        rdmalloc_lease leases[MOST_SURVIVORS];
        surround();
        for (size_t i = 0; i < turn.count; i += 7)
            leases[i] = lease_of(rig, turn.survivors[i] + turn.old_size - 1, 1, LOCAL);
        for (size_t i = 0; i < turn.count; i++) free(turn.survivors[i]);
        free_chain(turn.followers);
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        free_chain(chain_of(turn.new_size, 9 * MIB));
        for (size_t i = 0; i < turn.count; i += 7) {
            EXPECT(is_intact(&turn, i));
            rdmalloc_release(&leases[i]);
        }
        EXPECT_OK(rdmalloc_domain_flush(rig.domain));
        EXPECT_EQ(heap_stats().waiting_bytes, 0);
        malloc_trim(0);
    }
}

CASE(a_survivors_key_dies_before_its_memory_has_a_new_owner) {
    struct rig rig = OPEN_RIG(.reuse = REVOKE);
    FOR_EACH_TURN(turn) {
        rdmalloc_keys keys[MOST_SURVIVORS];
        surround();
        for (size_t i = 0; i < turn.count; i += 7) keys[i] = keys_of(rig, turn.survivors[i], turn.old_size, REMOTE);
        for (size_t i = 0; i < turn.count; i++) free(turn.survivors[i]);
        free_chain(turn.followers);
        turn.followers = chain_of(turn.new_size, 9 * MIB);
        for (size_t i = 0; i < turn.count; i += 7)
            for (char *block = turn.followers; block; block = *(char **)block)
                if (overlap(block, turn.new_size, turn.survivors[i], turn.old_size))
                    EXPECT(!key_opens(rig, &keys[i], turn.survivors[i]));
        free_chain(turn.followers);
        EXPECT_OK(rdmalloc_domain_flush(rig.domain));
        malloc_trim(0);
    }
}

/* A hold goes by the number of its block. */
CASE(a_span_with_a_registered_survivor_keeps_its_size) {
    struct rig rig = OPEN_RIG(.reuse = REVOKE);
    leave_survivors(&turn, TURNS[0]);
    char *leased = turn.survivors[turn.count / 2];
    rdmalloc_lease lease = lease_of(rig, leased, turn.old_size, REMOTE);
    surround();
    for (char *block = turn.followers; block; block = *(char **)block) EXPECT(slice_of(block) != slice_of(leased));
    rdmalloc_release(&lease);
}
