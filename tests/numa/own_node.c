/* In a process that may run on both nodes, a thread reuses the memory of its own. */
#include "nodes.h"

#include <stdlib.h>

enum { MOST_BLOCKS = 4096 };
/* So little that the heap keeps it for both nodes. */
#define MOST_BYTES (6 * MIB)

/* Small blocks, and work arrays. */
static const size_t sizes[] = {64, 1000, 20000, 150000, 600000, 3 * MIB};
static size_t size, count;
static char *blocks[MOST_BLOCKS];

/* Where the middles of the blocks were, in percent. */
struct placement {
    size_t on_arrival[2], once_filled[2];
};

static void survey(size_t percent[2]) {
    size_t there[2] = {0, 0}, step = count / 256 + 1, asked = 0;
    for (size_t i = 0; i < count; i += step, asked++) {
        int node = node_of(blocks[i] + size / 2);
        if (node != UNPLACED) there[node]++;
    }
    for (int node = 0; node < 2; node++) percent[node] = 100 * there[node] / asked;
}

static void *allocate_all(void *result) {
    struct placement *placement = result;
    for (size_t i = 0; i < count; i++) EXPECT(blocks[i] = malloc(size));
    survey(placement->on_arrival);
    for (size_t i = 0; i < count; i++) touch(blocks[i], size);
    survey(placement->once_filled);
    return NULL;
}

static void free_all(void) {
    for (size_t i = 0; i < count; i++) free(blocks[i]);
}

static void *allocate_then_free(void *placement) {
    allocate_all(placement);
    free_all();
    return NULL;
}

static void *free_then_allocate(void *placement) {
    free_all();
    return allocate_all(placement);
}

/* Each size gets a process, and so a heap, of its own. */
static void with_each_size(void (*scenario)(void *)) {
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size = sizes[i];
        count = MOST_BYTES / size < MOST_BLOCKS ? MOST_BYTES / size : MOST_BLOCKS;
        case_context("blocks of %zu bytes", size);
        in_a_child(scenario, NULL);
    }
}

static void after_a_living_thread(void *unused) {
    struct placement first, second;
    (void)unused;
    move_to_node(0);
    allocate_then_free(&first);
    on_node(1, allocate_all, &second);
    EXPECT_THAT(first.once_filled[0], >=, 90);
    EXPECT_THAT(second.once_filled[1], >=, 90);
}
CASE(a_thread_leaves_what_the_other_node_has_freed) { with_each_size(after_a_living_thread); }

static void after_freeing_for_another(void *unused) {
    struct placement first, second;
    (void)unused;
    move_to_node(0);
    allocate_all(&first);
    on_node(1, free_then_allocate, &second);
    EXPECT_THAT(second.once_filled[1], >=, 90);
}
CASE(a_thread_leaves_the_other_nodes_blocks_that_it_has_freed_itself) { with_each_size(after_freeing_for_another); }

static void after_threads_that_exited(void *unused) {
    const int nodes[] = {0, 1, 0, 1, 1, 0, 0};
    (void)unused;
    for (size_t turn = 0; turn < COUNT(nodes); turn++) {
        struct placement placement;
        int node = nodes[turn];
        case_context("blocks of %zu bytes, in turn %zu", size, turn);
        on_node(node, allocate_then_free, &placement);
        EXPECT_THAT(placement.once_filled[node], >=, 90);
        /* By now each node has freed memory, and it is reused rather than replaced. */
        if (turn >= 4) EXPECT_THAT(placement.on_arrival[node], >=, 75);
    }
}
CASE(a_new_thread_reuses_what_exited_threads_left_on_its_node) { with_each_size(after_threads_that_exited); }
