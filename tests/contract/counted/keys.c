/* Guarantee 4: a remote key opens what was asked. */
#include "ledger.h"

enum { ALL_REMOTE = REMOTE | RDMALLOC_REMOTE_ATOMIC };

POLICY_CASE(a_lease_has_exactly_the_remote_rights_asked) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        /* Downwards first, so that a region with more rights is always at hand. */
        for (int step = -15; step <= 15; step++) {
            unsigned access = abs(step);
            rdmalloc_keys keys = keys_of(rig, block, size, access);
            unsigned granted = entry_of(rig, &keys)->access;
            EXPECT_EQ(granted & ~LOCAL, access & ALL_REMOTE);
            EXPECT_EQ(granted & access, access);
        }
        free(block);
    }
}

POLICY_CASE(relaxed_ordering_is_given_only_when_asked) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = malloc(MIB);
    rdmalloc_keys relaxed = keys_of(rig, block, MIB, REMOTE | RDMALLOC_RELAXED_ORDERING);
    rdmalloc_keys strict = keys_of(rig, block, MIB, REMOTE);
    EXPECT(entry_of(rig, &relaxed)->access & RDMALLOC_RELAXED_ORDERING);
    EXPECT(!(entry_of(rig, &strict)->access & RDMALLOC_RELAXED_ORDERING));
}

static void expect_keys_stay_in_their_blocks(struct rig rig, size_t size, unsigned access) {
    for (int i = 0; i < 6; i++) {
        char *block = malloc(size);
        rdmalloc_keys whole = {.addr = block, .length = malloc_usable_size(block)};
        for (size_t at = 0; at < size; at += size / 5 + 1) {
            rdmalloc_keys keys = keys_of(rig, block + at, 1, access);
            EXPECT(covers(&whole, keys.addr, keys.length));
        }
    }
}

CASE(under_revoke_a_key_covers_no_other_allocation) {
    struct rig rig = OPEN_RIG(.reuse = REVOKE);
    FOR_EACH_SIZE(size) expect_keys_stay_in_their_blocks(rig, size, REMOTE);
    FOR_EACH_SMALL_SIZE(size) expect_keys_stay_in_their_blocks(rig, size, LOCAL);
}

CASE(under_keep_a_small_blocks_remote_key_covers_no_other) {
    struct rig rig = OPEN_RIG(.reuse = KEEP);
    FOR_EACH_SMALL_SIZE(size) expect_keys_stay_in_their_blocks(rig, size, RDMALLOC_REMOTE_READ);
}

CASE(under_keep_a_remote_key_never_covers_a_span_of_small_blocks) {
    struct rig rig = OPEN_RIG(.reuse = KEEP);
    char *large[8] = {0};
    uint64_t seed = 1;
    for (int round = 0; round < 200; round++) {
        size_t slot = next_random(&seed) % COUNT(large), size = LARGE << next_random(&seed) % 6;
        free(large[slot]);
        keys_of(rig, large[slot] = malloc(size), size, RDMALLOC_REMOTE_READ);
        for (int i = 0; i < 40; i++) {
            char *small = malloc(1 + next_random(&seed) % CERTAINLY_SMALL);
            EXPECT(!is_registered(rig, small, 1, RDMALLOC_REMOTE_READ));
        }
    }
    for (size_t index = 1; index <= rig.device->registrations; index++) {
        const struct entry *entry = &rig.device->entries[index];
        for (size_t at = 0; entry->live && at < entry->keys.length; at += 4096)
            EXPECT(span_of((char *)entry->keys.addr + at).state != RDMALLOC_SPAN_SMALL);
    }
}

/* A peer writes to every byte that a live remote key opens, freed or not, while the heap goes on. */
POLICY_CASE(no_remote_key_covers_allocator_state) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .flags = RDMALLOC_DEFER);
    char *blocks[64] = {0};
    uint64_t seed = 2;
    for (int round = 0; round < 600; round++) {
        size_t slot = next_random(&seed) % COUNT(blocks), size = (size_t)8 << next_random(&seed) % 17;
        free(blocks[slot]);
        for (size_t index = 1; index <= rig.device->registrations; index++) {
            const struct entry *entry = &rig.device->entries[index];
            if (entry->live && round % 10 == 0) memset(entry->keys.addr, 0xdb, entry->keys.length);
        }
        blocks[slot] = NULL;
        char *block = malloc(size);
        for (size_t i = 0; i < COUNT(blocks); i++)
            EXPECT(!blocks[i] || !overlap(blocks[i], malloc_usable_size(blocks[i]), block, size));
        keys_of(rig, blocks[slot] = block, size, REMOTE);
    }
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
    malloc_trim(0);
}
