/* Pools that are bound to a node, and on reserved huge pages. The guest is this suite's own, so a case may reserve
 * some. */
#include "nodes.h"

#include <errno.h>
#include <rdmalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHARED = RDMALLOC_POOL_SHARED, ON_NODE = RDMALLOC_POOL_ON_NODE, HUGE_PAGES = RDMALLOC_POOL_HUGE_PAGES };

static rdmalloc_pool *pool;

/* As a real backend does, it makes the pages exist, on the thread that grows the pool. */
static int pin(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    (void)context, (void)access, (void)keys;
    return !touch(addr, length);
}

static int unpin(void *context, const rdmalloc_keys *keys) {
    (void)context, (void)keys;
    return 0;
}

static int open_pool(uint32_t flags, int node, size_t max_bytes) {
    rdmalloc_domain *domain;
    EXPECT_EQ(rdmalloc_domain_open(&(rdmalloc_backend){sizeof(rdmalloc_backend), pin, unpin}, NULL, NULL, &domain), 0);
    rdmalloc_pool_options options = {
        .size = sizeof options, .initial_bytes = 64 * KIB, .max_bytes = max_bytes, .flags = flags, .node = node};
    return rdmalloc_pool_open(domain, &options, &pool);
}

static void expect_blocks_on(int node) {
    void *blocks[2];
    for (size_t i = 0; i < COUNT(blocks); i++) {
        size_t length = i ? 3 * MIB : 20 * KIB;
        EXPECT_EQ(rdmalloc_pool_alloc(pool, length, 0, &blocks[i], NULL), 0);
        EXPECT_EQ(percent_on(node, blocks[i], length), 100);
    }
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
}

CASE(a_pool_lies_on_its_node_whoever_grows_it) {
    for (int node = 0; node < 2; node++)
        for (uint32_t shared = 0; shared <= SHARED; shared += SHARED) {
            case_context("node %d, flags %u", node, shared);
            move_to_node(!node);
            EXPECT_EQ(open_pool(ON_NODE | shared, node, 0), 0);
            expect_blocks_on(node);
            EXPECT_EQ(rdmalloc_pool_close(pool), 0);
        }
    EXPECT(open_pool(ON_NODE, 2, 0) == EINVAL && strstr(rdmalloc_last_error(), "node 2"));
}

static FILE *huge_pages_of_node_1(const char *name, const char *mode) {
    char path[128];
    snprintf(path, sizeof path, "/sys/devices/system/node/node1/hugepages/hugepages-2048kB/%s", name);
    FILE *file = fopen(path, mode);
    EXPECT(file);
    return file;
}

static void reserve_on_node_1(int count) {
    FILE *file = huge_pages_of_node_1("nr_hugepages", "w");
    EXPECT(fprintf(file, "%d\n", count) > 0 && !fclose(file));
}

static int free_on_node_1(void) {
    int count;
    FILE *file = huge_pages_of_node_1("free_hugepages", "r");
    EXPECT(fscanf(file, "%d", &count) == 1 && !fclose(file));
    return count;
}

static bool lacks_huge_pages(int error) { return error == ENOMEM && strstr(rdmalloc_last_error(), "nr_hugepages"); }

CASE(a_pool_takes_reserved_huge_pages_or_fails) {
    void *block;
    move_to_node(0);
    EXPECT(lacks_huge_pages(open_pool(HUGE_PAGES, 0, 0)));
    reserve_on_node_1(4);
    EXPECT(open_pool(HUGE_PAGES, 0, MIB) == EINVAL && strstr(rdmalloc_last_error(), "huge page"));
    for (uint32_t shared = 0; shared <= SHARED; shared += SHARED) {
        case_context("flags %u", shared);
        EXPECT(lacks_huge_pages(open_pool(HUGE_PAGES | ON_NODE | shared, 0, 0)));
        EXPECT_EQ(open_pool(HUGE_PAGES | ON_NODE | shared, 1, 0), 0);
        EXPECT_EQ(free_on_node_1(), 3);
        expect_blocks_on(1);
        EXPECT_EQ(free_on_node_1(), 1);
        EXPECT(lacks_huge_pages(rdmalloc_pool_alloc(pool, 5 * MIB, 0, &block, NULL)));
        EXPECT(rdmalloc_pool_trim(pool) == 6 * MIB && free_on_node_1() == 4);
        EXPECT_EQ(rdmalloc_pool_alloc(pool, 8 * MIB, 0, &block, NULL), 0);
        free(block);
        EXPECT(!rdmalloc_pool_close(pool) && free_on_node_1() == 4);
    }
    reserve_on_node_1(0);
}
