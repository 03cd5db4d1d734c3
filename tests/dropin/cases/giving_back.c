/* Freed memory goes back to the system. */
#include "shapes.h"

#include <malloc.h>
#include <pthread.h>
#include <rdmalloc.h>
#include <stdatomic.h>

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

enum { SURVIVOR_ODDS = 100 };

CASE(a_trim_returns_the_pages_between_survivors) {
    static char *blocks[48 * MIB / 500];
    for (size_t size = 500; size < 100 * KIB; size *= 5) {
        size_t before = resident(), count = 48 * MIB / size;
        case_context("blocks of %zu bytes", size);
        for (size_t i = 0; i < count; i++) blocks[i] = memset(malloc(size), (int)i, size);
        for (size_t i = 0; i < count; i++)
            if (i % SURVIVOR_ODDS) free(blocks[i]);
        EXPECT_EQ(malloc_trim(0), 1);
        EXPECT_THAT(resident(), <, before + 4 * MIB + count / SURVIVOR_ODDS * (size + 2 * page_size()));
        EXPECT_EQ(malloc_trim(0), 0);
        /* The blocks on those pages are used again, and the survivors are as they were. */
        for (size_t i = 0; i < count; i++)
            if (i % SURVIVOR_ODDS) blocks[i] = memset(malloc(size), (int)i, size);
        for (size_t i = 0; i < count; i++) EXPECT(all_bytes_are(blocks[i], size, (unsigned char)i));
        for (size_t i = 0; i < count; i++) free(blocks[i]);
        malloc_trim(0);
    }
}

CASE(survivors_do_not_add_up_as_the_sizes_rise) {
    enum { PHASE = 64 * MIB };
    for (size_t size = 200; size < 10 * KIB; size *= 2) {
        void *list = fill(size, PHASE), *next;
        for (size_t i = 0; list; list = next, i++) {
            next = *(void **)list;
            if (i % (8 * page_size() / size + 1)) free(list);
        }
    }
    EXPECT_THAT(status_bytes("VmHWM"), <, PHASE * 9 / 2);
}

CASE(the_pages_of_most_arrays_go_back_as_another_size_grows) {
    enum { PHASE = 150 * MIB, ARRAY = 66000, SURVIVORS = PHASE / ARRAY / 3, SIZE = 3000 };
    void *list = fill(ARRAY, PHASE), *next;
    for (size_t i = 0; list; list = next, i++) {
        next = *(void **)list;
        if (i % 3) free(list);
    }
    for (size_t i = 0; i < PHASE / 3 * 2 / SIZE; i++) EXPECT(written(SIZE)), free(malloc(32));
    EXPECT_THAT(resident(), <, PHASE / 4 * 5 + SURVIVORS * page_size());
}

static void *replace_blocks_and_trim(void *seed) {
    static _Atomic(unsigned char *) shared[4096];
    uint64_t state = (uintptr_t)seed;
    for (int step = 0; step < 100000; step++) {
        /* The heap fills and empties in waves, so that its spans have gaps. */
        size_t size = 2000 + next_random(&state) % 4 * 3000;
        unsigned char *block = step / 5000 % 2 ? NULL : memset(malloc(size), (int)(size / 1000), size);
        block = atomic_exchange(&shared[next_random(&state) % COUNT(shared)], block);
        EXPECT(!block || (*block && all_bytes_are(block, *block * 1000, *block)));
        free(block);
        if (step % 1000 == 0) malloc_trim(0);
    }
    return NULL;
}

CASE(a_trim_spares_the_blocks_that_other_threads_take_meanwhile) {
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++)
        EXPECT_EQ(pthread_create(&threads[i], NULL, replace_blocks_and_trim, (void *)i), 0);
    for (size_t i = 0; i < COUNT(threads); i++) EXPECT_EQ(pthread_join(threads[i], NULL), 0);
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

CASE(what_a_huge_block_passes_over_at_a_new_peak_goes_back) {
    EXPECT_EQ(rdmalloc_set("RDMALLOC_DECAY", "never"), 0);
    EXPECT_EQ(rdmalloc_set("RDMALLOC_BACKGROUND", "on"), 0);
    size_t before = resident();
    void *kept = written(24 * MIB), *fence = written(MIB);
    free(kept);
    EXPECT(resident() > before + 24 * MIB);
    void *huge = malloc(256 * MIB);
    EXPECT_SOON(resident() < before + 8 * MIB);
    free(huge);
    free(fence);
}

CASE(an_array_that_is_shrunk_to_fit_keeps_little_more) {
    for (size_t size = 8 * KIB; size < 112 * KIB; size += size / 3) {
        case_context("%zu bytes", size);
        void *block = realloc(written(size), size * 3 / 5);
        EXPECT(malloc_usable_size(block) < size * 4 / 5);
        free(block);
    }
}

CASE(sparse_blocks_that_realloc_moves_leave_no_pages_behind) {
    char *arrays[16] = {0};
    size_t before = resident(), touched = 0;
    for (size_t size = 64; size <= 30 * MIB; size += size / 2)
        for (size_t i = 0; i < COUNT(arrays); i++, touched++) (arrays[i] = realloc(arrays[i], size))[size - 1] = 1;
    EXPECT_THAT(resident(), <, before + 32 * MIB + 4 * touched * page_size());
}

static char *grown_to(size_t size) {
    char *block = NULL;
    for (size_t length = 16 * KIB; length <= size; length *= 2) block = realloc(block, length);
    return block;
}

CASE(a_block_that_grows_reuses_the_last_one_that_did) {
    char *first = grown_to(512 * KIB);
    free(first);
    EXPECT(overlap(grown_to(512 * KIB), 512 * KIB, first, 512 * KIB));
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
