/* What a miss registers, as docs/architecture.md has it. */
#include "ledger.h"

#include <pthread.h>

#define EXPECT_REGION(keys, start, bytes)                                                                              \
    do {                                                                                                               \
        rdmalloc_keys keys_ = (keys);                                                                                  \
        EXPECT_EQ((char *)keys_.addr - (start), 0);                                                                    \
        EXPECT_EQ(keys_.length, bytes);                                                                                \
    } while (0)

POLICY_CASE(a_block_of_up_to_two_mebibytes_is_one_region) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *whole = malloc(2 * MIB), *longer = aligned_alloc(MIB, 3 * MIB);
    EXPECT_REGION(keys_of(rig, whole + MIB, 1, REMOTE), whole, 2 * MIB);
    EXPECT_REGION(keys_of(rig, longer + MIB + 9, 1, REMOTE), longer + MIB, MIB);
}

POLICY_CASE(a_window_grows_fourfold_in_either_direction) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *up = aligned_alloc(MIB, 64 * MIB), *down = (char *)aligned_alloc(MIB, 64 * MIB) + 64 * MIB;
    for (size_t walked = 0, length = MIB; length <= 16 * MIB; walked += length, length *= 4) {
        EXPECT_REGION(keys_of(rig, up + walked, 1, LOCAL), up + walked, length);
        EXPECT_REGION(keys_of(rig, down - walked - 1, 1, LOCAL), down - walked - length, length);
    }
}

POLICY_CASE(a_window_is_at_most_a_quarter_of_the_budget) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_bytes = 10 * MIB + 4);
    char *block = aligned_alloc(MIB, 64 * MIB);
    keys_of(rig, block, 1, LOCAL);
    EXPECT_REGION(keys_of(rig, block + MIB, 1, LOCAL), block + MIB, 10 * MIB / 4);
}

POLICY_CASE(a_window_replaces_the_regions_that_it_overlaps_unless_they_are_far_longer) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = aligned_alloc(MIB, 256 * MIB);
    keys_of(rig, block, 4 * MIB, LOCAL);
    EXPECT_REGION(keys_of(rig, block + 3 * MIB, 2 * MIB, LOCAL), block, 19 * MIB);
    EXPECT_EQ(rig.device->regions, 1);
    keys_of(rig, block + 55 * MIB, 200 * MIB, LOCAL);
    EXPECT_REGION(keys_of(rig, block + 255 * MIB - 1, 2, LOCAL), block + 254 * MIB, 2 * MIB);
    EXPECT_EQ(rig.device->regions, 3);
}

CASE(a_kept_window_over_small_blocks_is_half_of_those_before_it) {
    static char *blocks[4096];
    struct rig rig = OPEN_RIG(.reuse = KEEP);
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = malloc(4 * KIB);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        size_t before = rig.device->bytes, most = before / 2 > 256 * KIB ? before / 2 : 256 * KIB;
        rdmalloc_keys keys = keys_of(rig, blocks[i], 4 * KIB, LOCAL);
        if (rig.device->bytes > before) EXPECT(keys.length <= most && keys.length % (64 * KIB) == 0);
    }
    EXPECT_THAT(rig.device->registrations, <=, 16);
}

POLICY_CASE(a_window_leaves_a_much_longer_region_that_is_in_use) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    for (int is_leased = 0; is_leased < 2; is_leased++) {
        char *block = aligned_alloc(MIB, 33 * MIB);
        rdmalloc_lease lease = lease_of(rig, block, 32 * MIB, LOCAL);
        if (!is_leased) rdmalloc_release(&lease);
        rdmalloc_keys keys = keys_of(rig, block + 31 * MIB, 2 * MIB, LOCAL);
        EXPECT_EQ(keys.length, is_leased ? 2 * MIB : 33 * MIB);
    }
}

static void *allocate_and_acquire_in_turn(void *rig) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&turn);
    keys_of(*(struct rig *)rig, malloc(256), 256, LOCAL);
    pthread_mutex_unlock(&turn);
    return NULL;
}

CASE(new_threads_take_their_spans_from_under_a_kept_window) {
    enum { THREADS = 16 };
    struct rig rig = OPEN_RIG(.reuse = KEEP);
    on_threads_at_once(THREADS, allocate_and_acquire_in_turn, &rig, 0);
    EXPECT_THAT(rig.device->bytes, <=, 2 * THREADS * 64 * KIB);
    EXPECT_THAT(rig.device->registrations, <=, THREADS / 2);
}
