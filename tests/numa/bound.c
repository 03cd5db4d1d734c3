/* In a process that was started on node 1 alone, as a bound MPI rank is. */
#include "nodes.h"

#include <stdlib.h>

static void *expect_warm(void *argument) {
    size_t size = *(size_t *)argument;
    EXPECT_THAT(percent_on(1, malloc(size), size), >=, 90);
    return NULL;
}

static void reuse_here(void *size) {
    fill_and_free(*(size_t *)size);
    expect_warm(size);
}

CASE(an_array_of_any_size_is_reused_warm) {
    size_t sizes[] = {200000, MIB, 5 * MIB, 40 * MIB};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        case_context("%zu bytes", sizes[i]);
        in_a_child(reuse_here, &sizes[i]);
    }
}

CASE(another_thread_of_the_node_reuses_a_huge_array_warm) {
    size_t size = 40 * MIB;
    fill_and_free(size);
    on_node(1, expect_warm, &size);
}

static void *work_on_node_0(void *unused) {
    const size_t size = 600000;
    char *array = touch(malloc(size), size);
    EXPECT_THAT(percent_on(0, array, size), >=, 90);
    free(array);
    return unused;
}

/* An OpenMP runtime binds the main thread first, and may do so before the heap looks. */
CASE(a_thread_on_the_other_node_makes_it_a_process_of_two_nodes) {
    const size_t size = 40 * MIB;
    fill_and_free(size);
    on_node(0, work_on_node_0, NULL);
    EXPECT_THAT(percent_on(UNPLACED, malloc(size), size), >=, 90);
}
