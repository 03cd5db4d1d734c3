/* Staggering and the threads' caches change nothing for memory that is registered. */
#include "arrays.h"

#include <rdmalloc.h>

static int live_regions;

static int count_in(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    (void)context, (void)addr, (void)length, (void)access, (void)keys;
    live_regions++;
    return 0;
}

static int count_out(void *context, const rdmalloc_keys *keys) {
    (void)context, (void)keys;
    live_regions--;
    return 0;
}

static rdmalloc_domain *open_domain(void) {
    static const rdmalloc_backend backend = {sizeof backend, count_in, count_out};
    rdmalloc_domain *domain;
    EXPECT_EQ(rdmalloc_domain_open(&backend, NULL, NULL, &domain), 0);
    return domain;
}

CASE(a_pools_blocks_of_whole_pages_start_at_a_page) {
    rdmalloc_pool *pool;
    EXPECT_EQ(rdmalloc_pool_open(open_domain(), NULL, &pool), 0);
    for (size_t i = 0; whole_pages[i] <= 2 * MIB; i++) {
        for (size_t alignment = 0; alignment <= 64 * KIB; alignment = alignment ? 4 * alignment : 16) {
            void *blocks[10];
            case_context("%zu bytes aligned to %zu", whole_pages[i], alignment);
            for (size_t j = 0; j < COUNT(blocks); j++) {
                EXPECT_EQ(rdmalloc_pool_alloc(pool, whole_pages[i], alignment, &blocks[j], NULL), 0);
                EXPECT_EQ((uintptr_t)blocks[j] % (alignment > WAY ? alignment : WAY), 0);
            }
            for (size_t j = 0; j < COUNT(blocks); j++) free(blocks[j]);
        }
    }
}

CASE(a_registered_work_array_is_deregistered_before_its_reuse) {
    rdmalloc_domain *domain = open_domain();
    for (size_t size = 150000; size < 8 * MIB; size *= 2) {
        for (int call = 0; call < 20; call++) {
            char *array = new_array(size, BY_MALLOC);
            rdmalloc_lease lease;
            EXPECT_EQ(live_regions, 0);
            /* The calls between leave the array in its thread's cache. */
            if (call % 4 == 3) {
                EXPECT_EQ(rdmalloc_acquire(domain, array, size, RDMALLOC_REMOTE_WRITE, &lease), 0);
                rdmalloc_release(&lease);
                EXPECT_EQ(live_regions, 1);
            }
            free(array);
        }
    }
}
