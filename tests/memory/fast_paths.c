/* The paths that must take no lock, looked at instruction by instruction. */
#include "ledger.h"
#include "stepper.h"

static struct rig rig;
static struct target {
    char *start;
    size_t length;
    unsigned access;
} targets[3000];
static size_t target_count, stride = 1;

static void add(char *start, size_t length, unsigned access) {
    targets[target_count++] = (struct target){start, length, access};
}

static rdmalloc_lease lease_target(size_t i) {
    return lease_of(rig, targets[i].start, targets[i].length, targets[i].access);
}

static void hit_in_turn(void) {
    for (size_t i = 0; i < target_count; i += stride) {
        rdmalloc_lease lease = lease_target(i);
        rdmalloc_release(&lease);
    }
}

static void hit_all_at_once(void) {
    rdmalloc_lease leases[100];
    for (size_t i = 0; i < target_count; i++) leases[i] = lease_target(i);
    for (size_t i = 0; i < target_count; i++) rdmalloc_release(&leases[i]);
}

/* A thread's first hit on a region says so in the region, and the first after a miss finds its way there. */
static void expect_free_of_locks(void (*work)(void)) {
    for (int i = 0; i < 4; i++) work();
    EXPECT_EQ(synchronizing_steps(work), 0);
}

static void expect_hits_free_of_locks(void (*hit)(void)) {
    expect_free_of_locks(hit);
    rdmalloc_domain_stats before = stats_of(rig);
    hit();
    EXPECT_EQ(stats_of(rig).hits - before.hits, (target_count + stride - 1) / stride);
    EXPECT_EQ(stats_of((struct rig){0}).hits, stats_of(rig).hits);
}

static void miss(void) { keys_of(rig, malloc(1), 1, REMOTE); }

CASE(a_miss_does_take_locks) {
    rig = open_rig(NULL);
    miss();
    EXPECT_THAT(synchronizing_steps(miss), >, 0);
}

static void allocate_and_free(void) {
    for (size_t size = 1; size < 100 * KIB; size *= 3) free(malloc(size));
}

CASE(malloc_and_free) { expect_free_of_locks(allocate_and_free); }

static void add_each_kind(void) {
    static char data[64 * KIB];
    char *small = malloc(1000), *large = malloc(MIB);
    for (unsigned i = 0; i < 2; i++) {
        unsigned access = i ? REMOTE : LOCAL;
        add(small + 7, 100, access);
        add(small + 300, 700, access);
        add(large, 1, access);
        add(large + 70 * KIB + 5, 300 * KIB, access);
        for (size_t at = 1; at < sizeof data; at += 8 * KIB) add(data + at, 50, access);
    }
}

POLICY_CASE(a_hit_in_each_kind_of_memory) {
    rig = OPEN_RIG(.reuse = reuse);
    add_each_kind();
    expect_hits_free_of_locks(hit_in_turn);
}

POLICY_CASE(a_hit_on_each_of_the_whole_buffers_that_fill_a_hard_budget) {
    rig = OPEN_RIG(.reuse = reuse, .max_bytes = 8 * MIB);
    add(malloc(5 * MIB), 5 * MIB, LOCAL);
    for (int i = 0; i < 2; i++) add(malloc(MIB), MIB, LOCAL), add(malloc(20 * KIB), 20 * KIB, REMOTE);
    expect_hits_free_of_locks(hit_in_turn);
}

static int same_allocation(void *context, const void *addr, uint64_t *identity) {
    (void)context, (void)addr;
    *identity = 1;
    return 0;
}

CASE(a_hit_in_adopted_ranges_of_any_length) {
    char *start = map_pages(NULL, 8 * MIB) + 1;
    rig = open_rig(NULL);
    for (size_t i = 0, length = 5; i < 40; i++, start += length, length += length / 3) {
        rdmalloc_adopt_options options = {.size = sizeof options, .identity = i % 3 ? NULL : same_allocation};
        EXPECT_OK(rdmalloc_adopt(start, length, &options));
        add(start, 1, LOCAL);
        add(start + length - 1, 1, i % 2 ? LOCAL : REMOTE);
    }
    expect_hits_free_of_locks(hit_in_turn);
}

static void hit_with_fewer_rights(void) {
    for (size_t i = 0; i < target_count; i++) {
        rdmalloc_lease lease =
            lease_with(rig, targets[i].start, targets[i].length, RDMALLOC_REMOTE_READ, RDMALLOC_ACQUIRE_AT_LEAST);
        rdmalloc_release(&lease);
    }
}

CASE(a_hit_on_a_region_with_more_rights) {
    rig = open_rig(NULL);
    add(malloc(100), 100, REMOTE);
    add(malloc(MIB), MIB, REMOTE);
    hit_in_turn();
    expect_hits_free_of_locks(hit_with_fewer_rights);
}

static void *hit_on_this_thread(void *unused) {
    expect_hits_free_of_locks(hit_in_turn);
    return unused;
}

CASE(a_hit_on_each_of_many_threads) {
    rig = open_rig(NULL);
    add(malloc(MIB), MIB, LOCAL);
    hit_on_this_thread(NULL);
    on_another_thread(hit_on_this_thread, NULL);
    size_t metadata = heap_stats().metadata_bytes;
    for (int i = 0; i < 200; i++) on_another_thread(hit_on_this_thread, NULL);
    EXPECT_EQ(heap_stats().metadata_bytes, metadata);
}

CASE(hits_beside_a_hundred_leases) {
    rig = open_rig(NULL);
    for (int i = 0; i < 100; i++) add(malloc(i % 2 ? LARGE : 64), 64, LOCAL);
    for (int i = 0; i < 20; i++) hit_all_at_once();
    expect_hits_free_of_locks(hit_all_at_once);
}

CASE(hits_among_thousands_of_regions_that_came_and_went) {
    rig = open_rig(NULL);
    for (int round = 0; round < 4; round++) {
        while (target_count) free(targets[--target_count].start);
        while (target_count < COUNT(targets)) add(malloc(64 << round), 64, REMOTE);
        for (int i = 0; i < 3; i++) hit_in_turn();
    }
    stride = 37;
    expect_hits_free_of_locks(hit_in_turn);
}

CASE(a_hit_after_a_freed_block_has_waited_for_its_region) {
    rig = OPEN_RIG(.reuse = KEEP);
    add(malloc(MIB), MIB, LOCAL);
    for (int i = 0; i < 3; i++) hit_in_turn();
    rdmalloc_lease lease = lease_target(0);
    free(targets[0].start);
    rdmalloc_release(&lease);
    EXPECT(malloc(MIB) == targets[0].start);
    expect_hits_free_of_locks(hit_in_turn);
}

static rdmalloc_pool *pool;

static void use_the_pool(void) {
    void *blocks[8];
    for (size_t i = 0; i < COUNT(blocks); i++) EXPECT_OK(rdmalloc_pool_alloc(pool, 64 << i, 0, &blocks[i], NULL));
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
}

CASE(a_pools_blocks) {
    void *block;
    rig = open_rig(NULL);
    EXPECT_OK(rdmalloc_pool_open(rig.domain, NULL, &pool));
    expect_free_of_locks(use_the_pool);
    EXPECT_OK(rdmalloc_pool_alloc(pool, 500, 0, &block, NULL));
    add(block, 500, 0);
    add((char *)block + 9, 100, REMOTE);
    expect_hits_free_of_locks(hit_in_turn);
}
