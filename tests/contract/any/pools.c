/* Pools: memory that is born registered. */
#include "rig.h"

#include <pthread.h>

static rdmalloc_pool *open_pool(struct rig rig, const rdmalloc_pool_options *options) {
    rdmalloc_pool *pool;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, options, &pool));
    return pool;
}

static char *pool_block(rdmalloc_pool *pool, size_t length, size_t alignment, rdmalloc_keys *keys) {
    void *block;
    EXPECT_OK(rdmalloc_pool_alloc(pool, length, alignment, &block, keys));
    EXPECT_EQ((uintptr_t)block % (alignment ?: length > 8 ? 16 : 1), 0);
    EXPECT(!keys || covers(keys, block, length));
    return block;
}

POLICY_CASE(blocks_of_any_size_come_with_their_keys) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rdmalloc_pool *pool = open_pool(rig, POOL_OPTIONS(.access = REMOTE));
    FOR_EACH_SIZE(size) {
        rdmalloc_keys keys, looked_up;
        char *block = pool_block(pool, size, 0, &keys);
        uint64_t registrations = stats_of(rig).registrations;
        device_marks(rig, &keys, block, size, 3);
        EXPECT(is_marked(block, size, 3));
        EXPECT_OK(rdmalloc_pool_keys(pool, block + size - 1, &looked_up));
        EXPECT(!memcmp(&keys, &looked_up, sizeof keys));
        EXPECT_EQ(keys_of(rig, block, size, REMOTE).lkey, keys.lkey);
        EXPECT_THAT(malloc_usable_size(block), >=, size);
        EXPECT_EQ(span_of(block).state, RDMALLOC_SPAN_POOL);
        free(block);
        rdmalloc_free(pool_block(pool, size, 0, NULL));
        EXPECT_EQ(stats_of(rig).registrations, registrations);
    }
    EXPECT_EQ(stats_of(rig).deregistrations, 0);
    EXPECT_OK(rdmalloc_pool_close(pool));
    EXPECT_EQ(stats_of(rig).regions, 0);
}

CASE(alignment_is_any_power_of_two) {
    rdmalloc_pool *pool = open_pool(open_rig(NULL), NULL);
    void *block;
    for (size_t alignment = 1; alignment <= 8 * MIB; alignment *= 2) free(pool_block(pool, 100, alignment, NULL));
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, 1, 48, &block, NULL), EINVAL, "align");
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, SIZE_MAX - 9, 0, &block, NULL), ENOMEM, "");
    EXPECT_OK(rdmalloc_pool_close(pool));
}

CASE(a_pool_grows_up_to_its_cap) {
    struct rig rig = open_rig(NULL);
    rdmalloc_pool *pool = open_pool(rig, POOL_OPTIONS(.initial_bytes = MIB, .max_bytes = 8 * MIB));
    EXPECT_EQ(stats_of(rig).pinned_bytes, MIB);
    void *blocks[33];
    size_t count = 0;
    while (count < COUNT(blocks) && !rdmalloc_pool_alloc(pool, 256 * KIB, 0, &blocks[count], NULL)) count++;
    EXPECT(count >= 28 && count <= 32);
    EXPECT_THAT(stats_of(rig).pinned_bytes, <=, 8 * MIB);
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, MIB, 0, &blocks[count], NULL), ENOMEM, "max_bytes");
    while (count) free(blocks[--count]);
    free(pool_block(pool, MIB, 0, NULL));
    EXPECT_OK(rdmalloc_pool_close(pool));
}

POLICY_CASE(only_closing_deregisters_a_pool) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_regions = 2, .idle_ns = RDMALLOC_AT_RELEASE);
    rdmalloc_pool *pool = open_pool(rig, POOL_OPTIONS(.access = LOCAL));
    rdmalloc_keys keys;
    char *block = pool_block(pool, 1000, 0, &keys);
    rdmalloc_lease lease = lease_of(rig, block, 1000, LOCAL);
    EXPECT_ERROR(rdmalloc_release_revoke(&lease), EBUSY, "pool");
    rdmalloc_release(&lease);
    EXPECT_OK(rdmalloc_domain_flush(rig.domain));
    EXPECT_ERROR(rdmalloc_invalidate(block, 1), EBUSY, "pool");
    EXPECT_ERROR(rdmalloc_pool_close(pool), EBUSY, "block");
    EXPECT_ERROR(rdmalloc_domain_close(rig.domain), EBUSY, "pool");
    free(block);
    malloc_trim(0);
    block = pool_block(pool, 1000, 0, NULL);
    mark(block, 1000, 2);
    EXPECT(device_sees(rig, &keys, block, 1000, 2));
    free(block);
    EXPECT_OK(rdmalloc_pool_close(pool));
    EXPECT(!key_opens(rig, &keys, block));
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

POLICY_CASE(a_lease_outlives_free_in_a_pool) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rdmalloc_pool *pool = open_pool(rig, POOL_OPTIONS(.access = LOCAL));
    FOR_SIZES_IN(size, 1, 2 * MIB) {
        char *block = pool_block(pool, size, 0, NULL), *others[16];
        rdmalloc_lease lease = lease_of(rig, block, size, LOCAL);
        mark(block, size, 0xa5);
        free(block);
        EXPECT_EQ(rdmalloc_pool_close(pool), EBUSY);
        for (size_t i = 0; i < COUNT(others); i++)
            EXPECT(!overlap(others[i] = pool_block(pool, size, 0, NULL), size, block, size));
        for (size_t i = 0; i < COUNT(others); i++) free(others[i]);
        EXPECT(is_marked(block, size, 0xa5));
        rdmalloc_release(&lease);
    }
    EXPECT_OK(rdmalloc_pool_close(pool));
}

POLICY_CASE(a_key_opens_its_pool_and_nothing_else) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rdmalloc_pool *pool = open_pool(rig, POOL_OPTIONS(.access = REMOTE)), *other = open_pool(rig, NULL);
    rdmalloc_keys keys, none;
    free(pool_block(pool, 1, 0, &keys));
    expect_withheld(keys.addr, keys.length);
    char *stranger = pool_block(other, 1, 0, NULL);
    EXPECT(!overlap(stranger, 1, keys.addr, keys.length));
    EXPECT_ERROR(rdmalloc_pool_keys(pool, stranger, &none), ENOENT, "");
    EXPECT_ERROR(rdmalloc_pool_keys(pool, malloc(1), &none), ENOENT, "");
    EXPECT_ERROR(rdmalloc_pool_keys(pool, &none, &none), ENOENT, "");
}

CASE(a_peer_that_writes_all_over_a_pool_damages_no_allocator_state) {
    enum { BLOCKS = 600 };
    rdmalloc_pool *pool = open_pool(open_rig(NULL), POOL_OPTIONS(.access = REMOTE, .initial_bytes = 8 * MIB));
    char *blocks[BLOCKS];
    rdmalloc_keys keys;
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < BLOCKS; i++) memset(blocks[i] = pool_block(pool, 1 + i * 7, 0, &keys), i, 1 + i * 7);
        for (size_t i = 0; i < BLOCKS; i++) EXPECT(all_bytes_are(blocks[i], 1 + i * 7, i));
        for (size_t i = 0; i < BLOCKS; i++) {
            free(blocks[i]);
            if (i == BLOCKS / 2 || i == BLOCKS - 1) memset(keys.addr, 0xdb, keys.length);
        }
    }
    EXPECT_OK(rdmalloc_pool_close(pool));
}

CASE(realloc_keeps_a_pool_blocks_bytes) {
    rdmalloc_pool *pool = open_pool(open_rig(NULL), NULL);
    char *block = realloc(memset(pool_block(pool, 100, 0, NULL), 4, 100), 9 * MIB);
    EXPECT(block && all_bytes_are(block, 100, 4));
    free(block);
    EXPECT_OK(rdmalloc_pool_close(pool));
}

static char *_Atomic mailboxes[64];

/* Each block holds its own length, and is freed by whichever thread next comes to its mailbox. */
static void *trade_blocks(void *pool) {
    uint64_t seed = (uintptr_t)&seed;
    for (int round = 0; round < 5000; round++) {
        size_t length = (size_t)8 << next_random(&seed) % (round % 100 ? 10 : 16);
        char *block = memset(pool_block(pool, length, 0, NULL), __builtin_ctzl(length), length);
        block = __atomic_exchange_n(&mailboxes[next_random(&seed) % COUNT(mailboxes)], block, __ATOMIC_ACQ_REL);
        if (block) EXPECT(all_bytes_are(block, (size_t)1 << block[0], block[0]));
        free(block);
    }
    return NULL;
}

CASE(threads_trade_blocks) {
    struct rig rig = open_rig(NULL);
    rdmalloc_pool *pool = open_pool(rig, NULL);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++) EXPECT_EQ(pthread_create(&threads[i], NULL, trade_blocks, pool), 0);
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < COUNT(mailboxes); i++) free(mailboxes[i]);
    EXPECT_THAT(stats_of(rig).pinned_bytes, <=, 32 * MIB);
    EXPECT_OK(rdmalloc_pool_close(pool));
}
