/* One pool on several devices, and a pool that shrinks. */
#include "rig.h"

static rdmalloc_pool *pool;

static char *block_of(size_t length) {
    void *block;
    EXPECT_OK(rdmalloc_pool_alloc(pool, length, 0, &block, NULL));
    return block;
}

static rdmalloc_keys keys_in(struct rig rig, const void *addr) {
    rdmalloc_keys keys;
    EXPECT_OK(rdmalloc_pool_keys_in(pool, rig.domain, addr, &keys));
    return keys;
}

POLICY_CASE(a_block_has_keys_in_each_domain_and_every_acquire_hits) {
    struct rig rigs[] = {OPEN_RIG(.reuse = reuse), OPEN_RIG(.reuse = reuse)};
    const unsigned rights[] = {LOCAL, REMOTE};
    EXPECT_OK(rdmalloc_pool_open(rigs[0].domain, POOL_OPTIONS(.access = rights[0], .initial_bytes = 64 * KIB), &pool));
    char *older = block_of(100);
    EXPECT_OK(rdmalloc_pool_attach(pool, rigs[1].domain, rights[1]));
    FOR_EACH_SIZE(size) {
        char *block = size < 100 ? older : block_of(size);
        for (size_t i = 0; i < COUNT(rigs); i++) {
            uint64_t registrations = stats_of(rigs[i]).registrations;
            rdmalloc_keys keys = keys_in(rigs[i], block + size - 1);
            device_marks(rigs[i], &keys, block, size, 3 + i);
            EXPECT(is_marked(block, size, 3 + i));
            EXPECT_EQ(keys_of(rigs[i], block, size, rights[i]).lkey, keys.lkey);
            EXPECT(stats_of(rigs[i]).registrations == registrations && stats_of(rigs[i]).misses == 0);
        }
        if (block != older) free(block);
    }
    free(older);
    EXPECT_ERROR(rdmalloc_domain_close(rigs[1].domain), EBUSY, "pool");
    EXPECT_OK(rdmalloc_pool_close(pool));
    for (size_t i = 0; i < COUNT(rigs); i++) {
        EXPECT_EQ(stats_of(rigs[i]).regions, 0);
        EXPECT_OK(rdmalloc_domain_close(rigs[i].domain));
    }
}

CASE(a_lease_in_an_attached_domain_outlives_free_and_a_trim) {
    struct rig other = open_rig(NULL);
    EXPECT_OK(rdmalloc_pool_open(open_rig(NULL).domain, NULL, &pool));
    EXPECT_OK(rdmalloc_pool_attach(pool, other.domain, LOCAL));
    char *block = block_of(1000);
    rdmalloc_lease lease = lease_of(other, block, 1000, LOCAL);
    mark(block, 1000, 6);
    free(block);
    EXPECT_EQ(rdmalloc_pool_trim(pool), 0);
    EXPECT(device_sees(other, &lease.keys, block, 1000, 6));
    rdmalloc_release(&lease);
    EXPECT_EQ(rdmalloc_pool_trim(pool), 2 * MIB);
    EXPECT(!key_opens(other, &lease.keys, block));
}

enum { BLOCKS = 256, BLOCK = 32 * KIB };

/* The last blocks to be freed stay in this thread's cache. */
static void *grow_and_free(void *unused) {
    char *blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++) blocks[i] = memset(block_of(BLOCK), 1, BLOCK);
    for (size_t i = 0; i < BLOCKS; i++) free(blocks[i * 37 % BLOCKS]);
    return unused;
}

CASE(a_trim_gives_back_all_but_the_chunks_in_use) {
    struct rig rig = open_rig(NULL), other = open_rig(NULL);
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.initial_bytes = MIB), &pool));
    EXPECT_OK(rdmalloc_pool_attach(pool, other.domain, LOCAL));
    char *survivor = block_of(100);
    grow_and_free(NULL);
    on_another_thread(grow_and_free, NULL);
    size_t pinned = stats_of(rig).pinned_bytes, resident = status_bytes("RssAnon");
    EXPECT_EQ(rdmalloc_pool_trim(pool), pinned - MIB);
    EXPECT_THAT(status_bytes("RssAnon") + BLOCKS * BLOCK / 2, <, resident);
    EXPECT(stats_of(rig).pinned_bytes == MIB && stats_of(other).pinned_bytes == MIB);
    EXPECT_EQ(rdmalloc_pool_trim(pool), 0);
    expect_transfers(other, survivor, 100);
    free(survivor);
    EXPECT_EQ(rdmalloc_pool_trim(pool), MIB);
    expect_transfers(other, block_of(100), 100);
    EXPECT(stats_of(other).pinned_bytes == MIB && stats_of(other).misses == 0);
}
