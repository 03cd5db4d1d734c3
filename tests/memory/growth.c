/* No step grows with the number of regions, leases, holes, spans or domains, beyond a logarithm. Instructions are
 * counted, so that no clock decides; `make scale` times the same shapes at full size. */
#include "ledger.h"
#include "stepper.h"

#include <stdio.h>

enum { FEW = 128, MANY = 32 * FEW };

static struct rig rig;
static char *memory;
static size_t added;

/* Now and then a step grows a table, so the least of several counts. */
static size_t cost_of(void (*step)(void)) {
    size_t least = SIZE_MAX;
    for (int i = 0; i < 4; i++) {
        size_t cost = instructions_of(step);
        if (cost < least) least = cost;
    }
    return least;
}

static void expect_flat(void (*add)(void), void (*step)(void)) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    EXPECT_OK(rdmalloc_set("RDMALLOC_TOTAL_BYTES", "64 GiB"));
    for (; added < FEW; added++) add();
    size_t with_few = cost_of(step);
    for (; added < MANY; added++) add();
    EXPECT_THAT(cost_of(step), <=, 2 * with_few);
}

static void lease_the_range(void) { lease_of(rig, memory, 64, LOCAL); }
static void use_the_range(void) { keys_of(rig, memory, 64, LOCAL); }

CASE(an_acquire_beside_many_leases_on_its_range) {
    rig = open_rig(NULL);
    memory = map_pages(NULL, page_size());
    expect_flat(lease_the_range, use_the_range);
}

static void send_a_new_length(void) {
    static char data[MIB];
    static size_t length = MIB / 2;
    keys_of(rig, data, length += 8, REMOTE);
}

CASE(a_miss_among_many_regions_that_overlap) {
    rig = open_rig(NULL);
    expect_flat(send_a_new_length, send_a_new_length);
}

static rdmalloc_lease leases[MANY];
static size_t lease_count;

static void release_the_last(void) { rdmalloc_release(&leases[--lease_count]); }

/* The freed block waits for a lease on each of its pages. */
static size_t cost_of_a_release_among(size_t count) {
    char *block = malloc(count * 4 * KIB);
    for (lease_count = 0; lease_count < count; lease_count++)
        leases[lease_count] = lease_with(rig, block + lease_count * 4 * KIB, 4 * KIB, REMOTE, RDMALLOC_ACQUIRE_EXACT);
    free(block);
    size_t cost = cost_of(release_the_last);
    while (lease_count) release_the_last();
    return cost;
}

CASE(a_deregistration_among_many_regions_on_a_freed_block) {
    rig = open_rig(NULL);
    size_t among_few = cost_of_a_release_among(FEW);
    EXPECT_THAT(cost_of_a_release_among(MANY), <=, 2 * among_few);
}

static void send_a_message(size_t size) {
    char *block = malloc(size);
    keys_of(rig, block, size, LOCAL);
    free(block);
}

static void send_a_small_message(void) { send_a_message(8 * KIB); }
static void send_a_large_message(void) { send_a_message(LARGE); }

static void grow_the_heap(void) {
    for (int i = 0; i < 8; i++) {
        send_a_small_message();
        EXPECT(malloc(8 * KIB));
    }
}

CASE(a_small_free_under_a_kept_region_of_many_spans) {
    rig = OPEN_RIG(.reuse = KEEP);
    expect_flat(grow_the_heap, send_a_small_message);
}

static void open_a_domain(void) {
    if (added % 8 == 0) keys_of(open_rig(NULL), malloc(64), 64, REMOTE);
}

CASE(a_message_beside_many_domains) {
    rig = open_rig(NULL);
    expect_flat(open_a_domain, send_a_large_message);
}

static void reuse_the_block(void) {
    free(memory);
    memory = malloc(LARGE);
}

static void register_in_a_new_domain(void) {
    if (added % 8 == 0) keys_of(OPEN_RIG(.reuse = KEEP), memory, LARGE, LOCAL);
}

CASE(a_free_of_memory_that_many_domains_keep) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_DECAY", "3600s"));
    memory = malloc(LARGE);
    expect_flat(register_in_a_new_domain, reuse_the_block);
    EXPECT_EQ(span_of(memory).regions, MANY / 8);
}

static rdmalloc_pool *pool;

static void *from_the_pool(size_t size, size_t alignment) {
    void *block;
    EXPECT_OK(rdmalloc_pool_alloc(pool, size, alignment, &block, NULL));
    return block;
}

static void outgrow_the_holes(void) { free(from_the_pool(2 * LARGE, 0)); }
static void misfit_the_holes(void) { free(from_the_pool(LARGE, 2 * LARGE)); }

/* Every hole starts at an odd multiple of its length. */
static size_t cost_past_holes(size_t count, void (*step)(void)) {
    static char *blocks[MANY];
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.initial_bytes = (count + 16) * LARGE), &pool));
    for (size_t i = 0; i < count; i++) blocks[i] = from_the_pool(LARGE, LARGE);
    for (size_t i = 0; i < count; i++)
        if ((uintptr_t)blocks[i] % (2 * LARGE)) free(blocks[i]);
    return cost_of(step);
}

static void expect_flat_past_holes(void (*step)(void)) {
    rig = open_rig(NULL);
    size_t past_few = cost_past_holes(FEW, step);
    EXPECT_THAT(cost_past_holes(MANY, step), <=, 2 * past_few);
}

CASE(a_pool_allocation_past_many_holes_that_are_too_short) { expect_flat_past_holes(outgrow_the_holes); }
CASE(a_pool_allocation_past_many_holes_that_are_misaligned) { expect_flat_past_holes(misfit_the_holes); }

static void lease_a_byte_of_the_block(void) { lease_with(rig, memory + added, 64, REMOTE, RDMALLOC_ACQUIRE_EXACT); }
static void count_its_regions(void) { EXPECT_EQ(span_of(memory).regions, added); }

CASE(a_query_of_a_block_with_many_regions) {
    rig = open_rig(NULL);
    memory = malloc(MIB);
    expect_flat(lease_a_byte_of_the_block, count_its_regions);
}

static void trim(void) { rdmalloc_trim(); }

/* Every second block stays in use, so that the freed ones do not merge. */
static size_t cost_of_a_trim_among(size_t count) {
    static char *blocks[MANY];
    for (size_t i = 0; i < 2 * count; i++) blocks[i] = malloc(LARGE);
    for (size_t i = 0; i < count; i++) keys_of(rig, blocks[2 * i], LARGE, REMOTE);
    for (size_t i = 0; i < count; i++) free(blocks[2 * i]);
    trim();
    EXPECT_THAT(stats_of(rig).stranded_bytes, >=, count * LARGE);
    return cost_of(trim);
}

POLICY_CASE(a_trim_among_many_stranded_regions) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    rig = OPEN_RIG(.reuse = reuse);
    rig.device->dereg_error = EIO;
    size_t among_few = cost_of_a_trim_among(16);
    EXPECT_THAT(cost_of_a_trim_among(512), <=, 2 * among_few);
}

static void send_a_new_block(void) { keys_of(rig, valloc(page_size()), page_size(), REMOTE); }

/* The deferring domains' regions are the oldest, and each acquire has to evict. */
static size_t cost_of_an_eviction_behind(size_t domains) {
    char budget[32];
    snprintf(budget, sizeof budget, "%zu", (stats_of((struct rig){0}).regions + domains + 1) * page_size());
    EXPECT_OK(rdmalloc_set("RDMALLOC_TOTAL_BYTES", budget));
    for (size_t i = 0; i < domains; i++) keys_of(OPEN_RIG(.flags = RDMALLOC_DEFER), valloc(page_size()), 1, REMOTE);
    EXPECT_OK(rdmalloc_domain_flush(rig.domain));
    for (size_t evictions = stats_of((struct rig){0}).evictions;;) {
        size_t cost = instructions_of(send_a_new_block);
        if (stats_of((struct rig){0}).evictions > evictions) return cost;
    }
}

CASE(an_eviction_behind_many_deferring_domains) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    rig = open_rig(NULL);
    size_t behind_few = cost_of_an_eviction_behind(8);
    EXPECT_THAT(cost_of_an_eviction_behind(512), <=, 2 * behind_few);
}

static struct rig unused[4];
static void miss_in_an_unused_domain(void) { keys_of(unused[added++], memory, 64, REMOTE); }

/* From a quarter of vm.max_map_count regions on, it matters whether a domain's regions split mappings. */
CASE(a_miss_among_more_regions_than_may_split_mappings) {
    size_t most, costs[2];
    FILE *file = fopen("/proc/sys/vm/max_map_count", "r");
    EXPECT(file && fscanf(file, "%zu", &most) == 1);
    if (most > 1100000) case_skip("vm.max_map_count is too large to reach");
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    EXPECT_OK(rdmalloc_set("RDMALLOC_TOTAL_BYTES", "64 GiB"));
    rig = open_rig(NULL);
    for (size_t round = 0; round < COUNT(costs); round++) {
        for (size_t i = 0; round && i <= most / 4; i++) keys_of(rig, malloc(64), 64, REMOTE);
        for (size_t i = added = 0; i < COUNT(unused); i++) unused[i] = open_rig(NULL);
        memory = malloc(64);
        costs[round] = cost_of(miss_in_an_unused_domain);
    }
    EXPECT_THAT(costs[1], <=, 2 * costs[0]);
}

static void send_the_next_page(void) { keys_of(rig, ((char **)memory)[added++ % FEW], 4 * KIB, REMOTE); }

/* Each lock is two such steps. */
CASE(a_miss_with_an_eviction_takes_few_locks) {
    static char *pages[FEW];
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    rig = OPEN_RIG(.max_regions = FEW / 2);
    memory = (char *)pages;
    for (size_t i = 0; i < FEW; i++) pages[i] = malloc(4 * KIB);
    for (size_t i = 0; i < 2 * FEW; i++) send_the_next_page();
    /* Any one miss may also do a chore that has come due. */
    int usual = 0;
    for (int miss = 0; miss < 15; miss++) usual += synchronizing_steps(send_the_next_page) <= 60;
    EXPECT_THAT(usual, >=, 8);
}
