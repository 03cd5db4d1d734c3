/* In a process that may run on both nodes, a large array arrives unplaced, so that a parallel first touch decides. */
#include "nodes.h"

#include <errno.h>
#include <rdmalloc.h>
#include <stdlib.h>
#include <sys/mman.h>

#define HALF (16 * MIB)

static void *touch_a_half(void *start) { return touch(start, HALF); }

CASE(a_parallel_first_touch_places_a_huge_array_however_often_it_is_made) {
    move_to_node(0);
    fill_and_free(2 * HALF);
    for (int turn = 0; turn < 4; turn++) {
        char *array = turn % 2 ? calloc(2, HALF) : malloc(2 * HALF);
        case_context("turn %d", turn);
        EXPECT_THAT(percent_on(UNPLACED, array, 2 * HALF), >=, 90);
        /* The halves change nodes, so pages that were left from the last turn would be wrong. */
        for (int half = 0; half < 2; half++) on_node((half + turn + 1) % 2, touch_a_half, array + half * HALF);
        /* The huge page at which they meet goes to one of them. */
        for (int half = 0; half < 2; half++)
            EXPECT_THAT(percent_on((half + turn + 1) % 2, array + half * HALF, HALF), >=, 85);
        free(array);
    }
}

CASE(a_huge_array_is_not_made_of_smaller_ones_pages) {
    char *pieces[80];
    move_to_node(0);
    for (size_t i = 0; i < COUNT(pieces); i++) pieces[i] = touch(malloc(MIB / 2), MIB / 2);
    for (size_t i = 0; i < COUNT(pieces); i++) free(pieces[i]);
    EXPECT_THAT(percent_on(UNPLACED, malloc(2 * HALF), 2 * HALF), >=, 90);
}

static void after_one_input_buffer(void *argument) {
    size_t size = *(size_t *)argument;
    move_to_node(0);
    fill_and_free(size);
    EXPECT_THAT(percent_on(UNPLACED, malloc(size), size), >=, 90);
}

/* A size that comes and goes is a work array's, which is better warm. */
static void after_two_of_its_size(void *argument) {
    size_t size = *(size_t *)argument;
    move_to_node(0);
    for (int count = 0; count < 2; count++) fill_and_free(size);
    EXPECT_THAT(percent_on(0, malloc(size), size), >=, 90);
}

static void after_smaller_work_arrays(void *argument) {
    size_t size = *(size_t *)argument;
    move_to_node(0);
    for (int count = 0; count < 5; count++) fill_and_free(size / 2);
    after_one_input_buffer(argument);
}

static void with_each_middle_size(void (*scenario)(void *)) {
    size_t sizes[] = {MIB, 5 * MIB, 24 * MIB};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        case_context("%zu bytes", sizes[i]);
        in_a_child(scenario, &sizes[i]);
    }
}

CASE(a_large_array_arrives_unplaced_after_one_freed_buffer) { with_each_middle_size(after_one_input_buffer); }
CASE(a_large_array_arrives_unplaced_after_smaller_work_arrays) { with_each_middle_size(after_smaller_work_arrays); }
CASE(a_large_array_arrives_warm_once_two_of_its_size_were_freed) { with_each_middle_size(after_two_of_its_size); }

/* Pinning a page places it. */
static int populate(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    (void)context, (void)access, (void)keys;
    size_t into_page = (uintptr_t)addr % page_size();
    return madvise((char *)addr - into_page, length + into_page, MADV_POPULATE_WRITE) ? errno : 0;
}

static int forget(void *context, const rdmalloc_keys *keys) {
    (void)context, (void)keys;
    return 0;
}

CASE(leasing_the_halos_leaves_the_rest_unplaced) {
    const rdmalloc_backend backend = {sizeof backend, populate, forget};
    const size_t size = 128 * MIB, halo = 4 * KIB;
    rdmalloc_domain *domain;
    rdmalloc_lease first, last;
    char *array = malloc(size);
    EXPECT_EQ(rdmalloc_domain_open(&backend, NULL, NULL, &domain), 0);
    EXPECT_EQ(rdmalloc_acquire(domain, array, halo, RDMALLOC_LOCAL_WRITE, &first), 0);
    EXPECT_EQ(rdmalloc_acquire(domain, array + size - halo, halo, RDMALLOC_LOCAL_WRITE, &last), 0);
    EXPECT(node_of(array) != UNPLACED && node_of(array + size - 1) != UNPLACED);
    EXPECT_THAT(percent_on(UNPLACED, array, size), >=, 90);
}
