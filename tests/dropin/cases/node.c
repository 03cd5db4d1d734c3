/* For the guest, which has two NUMA nodes of one CPU each, and a cgroup of 256 MiB. */
#include "cases.h"

#include <linux/mempolicy.h>
#include <rdmalloc.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void move_to_node(int node) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(node, &cpus);
    EXPECT_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

static int node_of(const void *addr) {
    int node;
    EXPECT_EQ(syscall(SYS_get_mempolicy, &node, NULL, 0, addr, MPOL_F_NODE | MPOL_F_ADDR), 0);
    return node;
}

CASE(first_touch_decides_the_node) {
    const size_t half = 32 * MIB;
    for (int zeroed = 0; zeroed < 2; zeroed++) {
        move_to_node(0);
        char *array = zeroed ? calloc(2, half) : malloc(2 * half);
        for (int node = 1; node >= 0; node--) {
            move_to_node(node);
            memset(array + !node * half, 1, half);
        }
        for (size_t at = 2 * MIB; at < half - 2 * MIB; at += MIB)
            EXPECT(node_of(array + at) == 1 && node_of(array + half + at) == 0);
    }
}

CASE(the_default_budget_fits_the_cgroup) {
    rdmalloc_domain_stats all = {.size = sizeof all};
    EXPECT_EQ(rdmalloc_domain_get_stats(NULL, &all), 0);
    EXPECT_THAT(all.max_bytes, <, 256 * MIB);
}

/* What the heap keeps for reuse counts against the cgroup, whose answer is to kill. */
CASE(kept_memory_leaves_room_for_85_percent_of_a_cgroup) {
    char *blocks[30];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = memset(malloc(4 * MIB), 1, 4 * MIB);
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    size_t size = 256 * MIB / 100 * 85;
    char *block = malloc(size);
    EXPECT(block);
    for (size_t at = 0; at < size; at += 4096) block[at] = 1;
}
