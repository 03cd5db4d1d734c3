/* Freed memory goes back to the system. */
#include "shapes.h"

#include <malloc.h>
#include <rdmalloc.h>

#pragma weak rdmalloc_set

CASE(a_trim_returns_everything_at_once) {
    size_t before = resident();
    for (size_t size = 64; size <= 16 * MIB; size *= 64) {
        case_context("blocks of %zu bytes", size);
        free_all(fill(size, 48 * MIB));
        EXPECT_EQ(malloc_trim(0), 1);
        EXPECT_THAT(resident(), <, before + 4 * MIB);
        EXPECT_EQ(malloc_trim(0), 0);
    }
}

static void *fill_with_small_blocks(void *unused) { return unused ?: fill(200, 48 * MIB); }

CASE(a_trim_reaches_what_other_threads_freed_or_left) {
    size_t before = resident();
    on_another_thread(free_all, fill_with_small_blocks(NULL));
    free_all(on_another_thread(fill_with_small_blocks, NULL));
    malloc_trim(0);
    EXPECT_THAT(resident(), <, before + 4 * MIB);
}

CASE(what_is_kept_has_a_bound) {
    size_t before = resident();
    EXPECT_EQ(rdmalloc_set("RDMALLOC_KEEP_BYTES", "16 MiB"), 0);
    for (size_t size = 256 * KIB; size <= 64 * MIB; size *= 16) {
        free_all(fill(size, 64 * MIB));
        EXPECT_THAT(resident(), <, before + 20 * MIB);
    }
}

CASE(a_block_above_the_bound_goes_back_whole) {
    size_t before = resident();
    free_all(fill(300 * MIB, 300 * MIB));
    EXPECT_THAT(resident(), <, before + 4 * MIB);
}

static bool has_decayed_to(size_t bytes) {
    free(malloc(256 * KIB));
    return resident() < bytes;
}

CASE(what_is_kept_decays_in_a_large_free) {
    size_t before = resident();
    EXPECT_EQ(rdmalloc_set("RDMALLOC_DECAY", "50ms"), 0);
    free_all(fill(MIB, 32 * MIB));
    free_all(fill(500, 32 * MIB));
    EXPECT_SOON(has_decayed_to(before + 8 * MIB));
    EXPECT_EQ(thread_count(), 1);
}

CASE(an_idle_process_that_asks_for_the_thread_decays) {
    size_t before = resident();
    EXPECT_EQ(rdmalloc_set("RDMALLOC_DECAY", "50ms"), 0);
    EXPECT_EQ(rdmalloc_set("RDMALLOC_BACKGROUND", "on"), 0);
    free_all(fill(500, 32 * MIB));
    free_all(fill(MIB, 32 * MIB));
    EXPECT_SOON(resident() < before + 8 * MIB);
    EXPECT_EQ(thread_count(), 2);
}

static bool is_below_after_small_calls(size_t bytes) {
    free(malloc(100));
    return resident() < bytes;
}

CASE(what_is_kept_decays_in_small_calls) {
    size_t before = resident();
    EXPECT_EQ(rdmalloc_set("RDMALLOC_DECAY", "50ms"), 0);
    for (size_t size = 500; size <= 48 * MIB; size *= 40) {
        case_context("blocks of %zu bytes", size);
        free_all(fill(size, 48 * MIB));
        EXPECT_SOON(is_below_after_small_calls(before + 8 * MIB));
    }
    EXPECT_EQ(thread_count(), 1);
}
