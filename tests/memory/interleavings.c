/* The paths that take no lock, with another thread's call after each of their instructions. */
#include "ledger.h"
#include "stepper.h"

static struct rig rig;
static char *block;
static size_t size, length;
static rdmalloc_lease own, others;

static void warm_up(void) {
    EXPECT_OK(rdmalloc_domain_flush(rig.domain));
    for (int i = 0; i < 3; i++) keys_of(rig, block, 1, LOCAL);
}

static void acquire(void) { EXPECT_OK(rdmalloc_acquire(rig.domain, block, length, LOCAL, &own)); }
static void release(void) { rdmalloc_release(&own); }

/* The new region is likely to get the old one's record. */
static void flush_and_register_anew(void) {
    EXPECT_OK(rdmalloc_domain_flush(rig.domain));
    others = lease_with(rig, block, size, LOCAL, RDMALLOC_ACQUIRE_EXACT);
}

static void both_leases_are_sound(void) {
    EXPECT(covers(&own.keys, block, length) && entry_of(rig, &own.keys)->live);
    EXPECT_THAT(own.keys.lkey, !=, others.keys.lkey);
    EXPECT_OK(rdmalloc_release_revoke(&others));
    release();
    EXPECT_OK(rdmalloc_domain_flush(rig.domain));
    EXPECT_EQ(rig.device->regions, 0);
}

static void race_with_flush(size_t block_size, size_t asked) {
    rig = OPEN_RIG(.reuse = REVOKE);
    block = malloc(size = block_size);
    length = asked;
    at_every_step((struct race){warm_up, acquire, flush_and_register_anew, both_leases_are_sound});
}

CASE(a_hit_in_a_large_block_against_a_flush) { race_with_flush(8 * MIB, 1); }
CASE(a_hit_in_a_small_block_against_a_flush) { race_with_flush(100, 1); }
CASE(a_near_miss_against_the_reuse_of_its_regions_record) { race_with_flush(8 * MIB, 3 * MIB); }

static rdmalloc_pool *pool;

static void lease_a_new_block(void) {
    if (pool)
        EXPECT_OK(rdmalloc_pool_alloc(pool, size, 0, (void **)&block, NULL));
    else
        block = malloc(size);
    for (int i = 0; i < 3; i++) keys_of(rig, block, length = size, LOCAL);
    acquire();
}

static void free_the_block(void) { free(block); }

static void nothing_waits(void) {
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT_EQ(heap_stats().waiting_bytes, 0);
    EXPECT_EQ(stats_of(rig).waiting_bytes, 0);
}

static void race_with_free(uint32_t reuse, size_t block_size, bool is_pooled) {
    rig = OPEN_RIG(.reuse = reuse);
    size = block_size;
    if (is_pooled) EXPECT_OK(rdmalloc_pool_open(rig.domain, NULL, &pool));
    at_every_step((struct race){lease_a_new_block, release, free_the_block, nothing_waits});
}

POLICY_CASE(a_release_against_the_free_of_a_large_block) { race_with_free(reuse, LARGE, false); }
POLICY_CASE(a_release_against_the_free_of_a_small_block) { race_with_free(reuse, 100, false); }
CASE(a_release_against_the_free_of_a_pools_block) { race_with_free(REVOKE, 100, true); }

enum { BLOCKS = 16, BLOCK = 1024 };
static void *taken[BLOCKS + 1];
static size_t taken_count;

static void allocate_one(void) {
    if (rdmalloc_pool_alloc(pool, BLOCK, 0, (void **)&block, NULL)) block = NULL;
}

static void fill_the_cache(void) {
    allocate_one();
    free(block);
}

static void fill_the_cache_and_keep_one(void) {
    fill_the_cache();
    allocate_one();
}

static void free_one(void) {
    free(block);
    block = NULL;
}

static void take_all(void) {
    while (taken_count < COUNT(taken) && !rdmalloc_pool_alloc(pool, BLOCK, 0, &taken[taken_count], NULL)) taken_count++;
}

static void each_block_is_out_once(void) {
    EXPECT_THAT(taken_count, >=, BLOCKS - 1);
    take_all();
    EXPECT_EQ(taken_count + !!block, BLOCKS);
    /* A block that was handed out twice would be a double free. */
    while (taken_count) free(taken[--taken_count]);
    free_one();
}

static void race_with_recall(void (*prepare)(void), void (*stepped)(void)) {
    EXPECT_OK(rdmalloc_pool_open(open_rig(NULL).domain, POOL_OPTIONS(.max_bytes = BLOCKS * BLOCK), &pool));
    at_every_step((struct race){prepare, stepped, take_all, each_block_is_out_once});
    EXPECT_OK(rdmalloc_pool_close(pool));
}

CASE(a_pools_allocation_against_the_recall_of_its_cache) { race_with_recall(fill_the_cache, allocate_one); }
CASE(a_pools_free_against_the_recall_of_its_cache) { race_with_recall(fill_the_cache_and_keep_one, free_one); }
