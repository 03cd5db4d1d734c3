/* Span metadata and counters. */
#include "rig.h"

POLICY_CASE(a_query_resolves_any_interior_pointer) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        const size_t offsets[] = {0, size / 2, size - 1};
        for (size_t i = 0; i < COUNT(offsets); i++) {
            rdmalloc_span_info info = span_of(block + offsets[i]);
            EXPECT(info.block == block && info.block_length == malloc_usable_size(block));
            EXPECT(covers(&(rdmalloc_keys){.addr = info.span, .length = info.span_length}, block, size));
            EXPECT(info.state == RDMALLOC_SPAN_LARGE || (info.state == RDMALLOC_SPAN_SMALL && size < LARGE));
            EXPECT(!info.regions && !info.foreign_regions);
        }
        keys_of(rig, block, size, LOCAL);
        EXPECT_EQ(span_of(block).regions, 1);
        keys_of(rig, block, size, REMOTE);
        EXPECT_EQ(span_of(block).regions, 2);
        EXPECT_OK(rdmalloc_domain_flush(rig.domain));
        EXPECT_EQ(span_of(block).regions, 0);
    }
}

CASE(a_query_knows_what_is_not_ours) {
    static char data;
    rdmalloc_span_info info = {.size = sizeof info};
    const void *strangers[] = {NULL, &info, &data, map_pages(NULL, 1), (void *)UINTPTR_MAX, (void *)((size_t)1 << 56)};
    for (size_t i = 0; i < COUNT(strangers); i++) EXPECT_ERROR(rdmalloc_query(strangers[i], &info), ENOENT, "");
}

CASE(a_span_goes_from_large_through_waiting_to_free) {
    struct rig rig = open_rig(NULL);
    char *block = malloc(MIB);
    rdmalloc_lease lease = lease_of(rig, block, MIB, LOCAL);
    free(block);
    EXPECT_EQ(span_of(block).state, RDMALLOC_SPAN_WAITING);
    rdmalloc_release(&lease);
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT(span_of(block).state == RDMALLOC_SPAN_FREE && !span_of(block).block);
}

struct search {
    const void *addr;
    size_t visits, matches;
    rdmalloc_region_info region;
};

static int note_span(void *context, const rdmalloc_span_info *span) {
    struct search *search = context;
    search->matches += overlap(span->span, span->span_length, search->addr, 1);
    free(malloc(1));
    return 0;
}

static int stop_at_once(void *context, const rdmalloc_span_info *span) {
    ++*(int *)context;
    return span ? -5 : 0;
}

CASE(a_walk_meets_each_span_once) {
    FOR_EACH_SIZE(size) {
        struct search search = {.addr = malloc(size)};
        EXPECT_OK(rdmalloc_walk_spans(note_span, &search));
        EXPECT_EQ(search.matches, 1);
    }
    int visits = 0;
    EXPECT_EQ(rdmalloc_walk_spans(stop_at_once, &visits), -5);
    EXPECT_EQ(visits, 1);
}

static int note_region(void *context, const rdmalloc_region_info *region) {
    struct search *search = context;
    search->visits++;
    if (!covers(&region->keys, search->addr, 1)) return 0;
    search->matches++;
    search->region = *region;
    return 0;
}

static struct search find_region(rdmalloc_domain *domain, const void *addr) {
    struct search search = {.addr = addr};
    EXPECT_OK(rdmalloc_walk_regions(domain, note_region, &search));
    return search;
}

CASE(a_walk_tells_each_regions_owner_access_leases_and_state) {
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER), other = open_rig(NULL);
    char *block = malloc(MIB), *freed = malloc(MIB), *elsewhere = malloc(1), stack = 0;
    rdmalloc_lease leases[] = {lease_of(rig, block, MIB, RDMALLOC_REMOTE_READ),
                               lease_of(rig, block, 1, RDMALLOC_REMOTE_READ), lease_of(rig, &stack, 1, 0)};
    rdmalloc_pool *pool;
    void *pooled;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, NULL, &pool));
    EXPECT_OK(rdmalloc_pool_alloc(pool, 1, 0, &pooled, NULL));
    keys_of(other, elsewhere, 1, LOCAL);
    keys_of(rig, freed, MIB, LOCAL);
    free(freed);

    struct search search = find_region(rig.domain, block);
    EXPECT(search.visits == 4 && search.matches == 1);
    EXPECT(search.region.domain == rig.domain && search.region.state == RDMALLOC_REGION_CACHED);
    EXPECT_EQ(search.region.access & ~LOCAL, RDMALLOC_REMOTE_READ);
    EXPECT_EQ(search.region.leases, 2);
    EXPECT(!memcmp(&search.region.keys, &leases[0].keys, sizeof(rdmalloc_keys)));
    EXPECT_EQ(find_region(rig.domain, &stack).region.state, RDMALLOC_REGION_UNCACHED);
    EXPECT_EQ(find_region(rig.domain, pooled).region.state, RDMALLOC_REGION_POOL);
    EXPECT_EQ(find_region(rig.domain, freed).region.state, RDMALLOC_REGION_WAITING);
    search = find_region(NULL, elsewhere);
    EXPECT(search.visits == 5 && search.region.domain == other.domain && !search.region.leases);
}

static int flush_from_the_walk(void *domain, const rdmalloc_region_info *region) {
    return region ? rdmalloc_domain_flush(domain) : 0;
}

CASE(a_visitor_may_call_anything) {
    struct rig rig = open_rig(NULL);
    for (int i = 0; i < 10; i++) keys_of(rig, malloc(100), 100, LOCAL);
    EXPECT_OK(rdmalloc_walk_regions(rig.domain, flush_from_the_walk, rig.domain));
    EXPECT_EQ(stats_of(rig).regions, 0);
}

CASE(counters_follow_each_step) {
    struct rig rig = OPEN_RIG(.max_regions = 2), all = {0};
    char *blocks[] = {malloc(MIB), malloc(MIB), malloc(MIB)};
    for (size_t i = 0; i < COUNT(blocks); i++)
        for (int round = 0; round < 3; round++) keys_of(rig, blocks[i], MIB, LOCAL);
    rdmalloc_domain_stats stats = stats_of(rig);
    EXPECT(stats.hits == 6 && stats.misses == 3 && stats.evictions == 1);
    EXPECT(stats.registrations == 3 && stats.deregistrations == 1 && stats.regions == 2);
    EXPECT(stats.pinned_bytes == 2 * MIB && !stats.waiting_bytes && !stats.stranded_bytes && stats.backend_ns);
    rdmalloc_stats heap = heap_stats();
    EXPECT(heap.domains == 1 && heap.regions == 2 && heap.pinned_bytes == 2 * MIB);
    EXPECT(heap.live_bytes >= 3 * MIB && heap.mapped_bytes >= heap.live_bytes + heap.kept_bytes);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
    stats = stats_of(all);
    EXPECT(stats.hits == 6 && stats.deregistrations == 3 && !stats.regions && !stats.pinned_bytes);
    EXPECT_EQ(heap_stats().domains, 0);
}
