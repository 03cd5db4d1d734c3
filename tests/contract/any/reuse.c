/* Guarantee 2: nothing is recycled silently. */
#include "rig.h"

static void expect_dead_before_reuse(struct rig rig, size_t size, unsigned access) {
    char *block = malloc(size);
    rdmalloc_keys keys = keys_of(rig, block, size, access);
    EXPECT(key_opens(rig, &keys, block));
    free(block);
    char *next = allocate_over(block, size, size) ?: reclaim(rig, block, size);
    EXPECT(!key_opens(rig, &keys, next > block ? next : block));
    free(next);
}

CASE(revoke_kills_the_key_before_the_memory_has_a_new_owner) {
    struct rig rig = OPEN_RIG(.reuse = REVOKE);
    FOR_EACH_SIZE(size) {
        expect_dead_before_reuse(rig, size, LOCAL);
        expect_dead_before_reuse(rig, size, REMOTE);
    }
}

CASE(revoke_is_the_default) {
    expect_dead_before_reuse(open_rig(NULL), MIB, LOCAL);
    expect_dead_before_reuse(OPEN_RIG(.reuse = RDMALLOC_REUSE_DEFAULT), MIB, LOCAL);
}

CASE(keep_follows_revoke_for_a_small_block_with_remote_rights) {
    struct rig rig = OPEN_RIG(.reuse = KEEP);
    FOR_EACH_SMALL_SIZE(size) expect_dead_before_reuse(rig, size, REMOTE);
}

CASE(revoke_holds_when_another_thread_frees) {
    struct rig rig = OPEN_RIG(.reuse = REVOKE);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        rdmalloc_keys keys = keys_of(rig, block, size, REMOTE);
        on_another_thread(free_it, block);
        char *next = allocate_over(block, size, size) ?: reclaim(rig, block, size);
        EXPECT(!key_opens(rig, &keys, next > block ? next : block));
        free(next);
    }
}

CASE(revoke_covers_the_tail_that_realloc_cuts_off) {
    struct rig rig = OPEN_RIG(.reuse = REVOKE);
    FOR_SIZES_IN(size, MIB, SIZE_MAX) {
        char *block = malloc(size), *tail = block + size / 2;
        rdmalloc_keys keys = keys_of(rig, block, size, REMOTE);
        EXPECT(block = realloc(block, size / 4));
        char *next = reclaim(rig, tail, size / 4);
        EXPECT(!key_opens(rig, &keys, next > tail ? next : tail));
        free(next);
        free(block);
    }
}

CASE(keep_leaves_freed_memory_warm) {
    struct rig rig = OPEN_RIG(.reuse = KEEP);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        expect_transfers(rig, block, size);
        uint64_t registrations = stats_of(rig).registrations;
        free(block);
        EXPECT(allocate_over(block, 1, size) == block);
        expect_transfers(rig, block, size);
        EXPECT_EQ(stats_of(rig).registrations, registrations);
    }
}

CASE(each_domain_applies_its_own_policy) {
    struct rig keeping = OPEN_RIG(.reuse = KEEP), revoking = OPEN_RIG(.reuse = REVOKE);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        rdmalloc_keys kept = keys_of(keeping, block, size, LOCAL), revoked = keys_of(revoking, block, size, LOCAL);
        free(block);
        char *next = reclaim(revoking, block, size), *shared = next > block ? next : block;
        *shared = 9;
        EXPECT(!key_opens(revoking, &revoked, shared));
        EXPECT(device_sees(keeping, &kept, shared, 1, 9));
    }
}

POLICY_CASE(any_part_of_a_registered_block_is_a_hit) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        keys_of(rig, block, size, LOCAL);
        rdmalloc_domain_stats before = stats_of(rig);
        keys_of(rig, block, size, LOCAL);
        keys_of(rig, block + size - 1, 1, LOCAL);
        keys_of(rig, block + size / 2, size - size / 2, 0);
        EXPECT_EQ(stats_of(rig).registrations, before.registrations);
        EXPECT_EQ(stats_of(rig).hits, before.hits + 3);
        free(block);
    }
}

POLICY_CASE(a_new_address_for_each_send_takes_few_regions) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = memset(malloc(64 * MIB), 7, 64 * MIB);
    for (size_t at = 0; at < 64 * MIB; at += LARGE) keys_of(rig, block + at, LARGE, LOCAL);
    EXPECT_THAT(stats_of(rig).registrations, <=, 12);
}

POLICY_CASE(one_send_leaves_a_huge_array_untouched) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *array = malloc(2 * GIB);
    EXPECT(array);
    expect_transfers(rig, array + GIB, LARGE);
    EXPECT_THAT(resident_bytes(array, 2 * GIB), <=, 12 * MIB);
}
