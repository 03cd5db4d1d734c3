/* Pools whose memory is not the heap's, on a device. tests/numa has huge pages and a second node. */
#include "rig.h"

#include <sys/mman.h>

static void expect_a_working_pool(const rdmalloc_pool_options *options) {
    struct rig rig = open_rig(NULL), other = open_rig(NULL);
    rdmalloc_pool *pool;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, options, &pool));
    EXPECT_OK(rdmalloc_pool_attach(pool, other.domain, LOCAL));
    for (int round = 0; round < 2; round++) {
        FOR_SIZES_IN(size, 1, 2 * MIB) {
            void *block, *next;
            rdmalloc_keys keys;
            EXPECT_OK(rdmalloc_pool_alloc(pool, size, 0, &block, &keys));
            device_marks(rig, &keys, block, size, 3);
            EXPECT(is_marked(block, size, 3) && malloc_usable_size(block) >= size && realloc(block, size) == block);
            expect_transfers(other, block, size);
            rdmalloc_lease lease = lease_of(rig, block, size, LOCAL);
            void *volatile freed = block;
            free(block);
            EXPECT_OK(rdmalloc_pool_alloc(pool, size, 0, &next, NULL));
            EXPECT(!overlap(next, size, freed, size));
            rdmalloc_release(&lease);
            next = realloc(memset(next, 4, size), 3 * MIB);
            EXPECT(all_bytes_are(next, size, 4));
            free(next);
        }
        size_t pinned = stats_of(rig).pinned_bytes;
        EXPECT(rdmalloc_pool_trim(pool) >= MIB && pinned && !stats_of(rig).pinned_bytes);
    }
    EXPECT_EQ(stats_of(rig).misses + stats_of(other).misses + heap_stats().foreign_frees, 0);
    EXPECT_OK(rdmalloc_pool_close(pool));
}

CASE(a_shared_pool) { expect_a_working_pool(POOL_OPTIONS(.flags = RDMALLOC_POOL_SHARED, .initial_bytes = 64 * KIB)); }

CASE(a_pool_on_node_0) { expect_a_working_pool(POOL_OPTIONS(.flags = RDMALLOC_POOL_ON_NODE, .node = 0)); }

CASE(a_pool_in_an_adopted_segment) {
    char *segment = mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT_OK(rdmalloc_adopt(segment + 100, 4 * MIB - 200, NULL));
    expect_a_working_pool(POOL_OPTIONS(.adopted = segment + 100));
    EXPECT_OK(rdmalloc_disown(segment + 100));
}

static struct {
    int fd;
    uint64_t offset;
} place;

static void answer_through_the_file(void *unused) {
    size_t into_page = place.offset % page_size();
    char *view = mmap(unused, into_page + 100, PROT_READ | PROT_WRITE, MAP_SHARED, place.fd, place.offset - into_page);
    EXPECT(view != MAP_FAILED && all_bytes_are(view + into_page, 100, 1));
    memset(view + into_page, 2, 100);
}

CASE(the_device_sees_what_another_process_wrote_to_the_file) {
    struct rig rig = open_rig(NULL);
    rdmalloc_pool *pool;
    EXPECT_OK(
        rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.flags = RDMALLOC_POOL_SHARED, .initial_bytes = 4 * KIB), &pool));
    FOR_SIZES_IN(size, 1000, 2 * MIB) {
        char *block;
        rdmalloc_keys keys;
        EXPECT_OK(rdmalloc_pool_alloc(pool, size, 0, (void **)&block, &keys));
        char *tail = memset(block + size - 100, 1, 100);
        EXPECT_OK(rdmalloc_pool_fd(pool, tail, &place.fd, &place.offset));
        in_a_child(answer_through_the_file, NULL);
        EXPECT(device_sees(rig, &keys, tail, 100, 2));
    }
}
