/* The space around the survivors of one size serves another. */
#include "strays.h"
#include "shapes.h"

#include <malloc.h>
#include <pthread.h>
#include <rdmalloc.h>
#include <stdatomic.h>

#pragma weak rdmalloc_query

static struct turn turn;

static void run_a_phase(size_t size, size_t bytes) {
    void *list = fill(size, bytes), *next;
    for (size_t i = 0; list; list = next, i++) {
        next = *(void **)list;
        if (i % (40 * KIB / size)) free(list);
    }
}

CASE(survivors_of_short_sizes_do_not_add_up) {
    enum { PHASE = 32 * MIB };
    size_t before = resident();
    for (size_t size = 32; size <= 256; size += 32) run_a_phase(size, PHASE);
    for (size_t size = 240; size > 32; size -= 32) run_a_phase(size, PHASE);
    EXPECT_THAT(status_bytes("VmHWM"), <, before + PHASE / 2 * 3);
}

CASE(survivors_keep_their_size_and_contents) {
    FOR_EACH_TURN(turn) {
        size_t usable = malloc_usable_size(turn.survivors[0]);
        surround_survivors(&turn);
        for (size_t i = 0; i < turn.count; i++) {
            EXPECT(is_intact(&turn, i));
            EXPECT_EQ(malloc_usable_size(turn.survivors[i]), usable);
            turn.survivors[i] = realloc(turn.survivors[i], usable + 1);
            EXPECT(is_intact(&turn, i) && malloc_usable_size(turn.survivors[i]) > usable);
            free(turn.survivors[i]);
        }
        free_chain(turn.followers);
        malloc_trim(0);
    }
}

CASE(a_survivor_that_is_freed_leaves_its_neighbour_alone) {
    FOR_EACH_TURN(turn) {
        surround_survivors(&turn);
        for (size_t i = 0; i < turn.count; i += 2) free(turn.survivors[i]);
        free_chain(turn.followers);
        malloc_trim(0);
        free_chain(chain_of(turn.new_size, 8 * MIB));
        for (size_t i = 1; i < turn.count; i += 2) EXPECT(is_intact(&turn, i)), free(turn.survivors[i]);
        malloc_trim(0);
    }
}

static void *free_survivors(void *unused) {
    for (size_t i = 0; i < turn.count; i++) free(turn.survivors[i]);
    return unused;
}

CASE(nothing_is_left_once_survivors_have_gone) {
    on_another_thread(free_survivors, NULL);
    size_t before = resident(), in_use = mallinfo2().uordblks;
    FOR_EACH_TURN(turn) {
        surround_survivors(&turn);
        EXPECT_THAT(mallinfo2().uordblks, >, in_use + 8 * MIB);
        if (turn.old_size < turn.new_size)
            free_survivors(NULL);
        else
            on_another_thread(free_survivors, NULL);
        free_chain(turn.followers);
        malloc_trim(0);
        EXPECT_EQ(mallinfo2().uordblks, in_use);
        EXPECT_THAT(resident(), <, before + MIB + 16 * page_size());
    }
}

/* The second size leaves slack at the end of a span, and the survivors lie there. */
CASE(nothing_is_left_of_survivors_that_saw_two_turns) {
    static void *survivors[64];
    size_t before = resident(), count = 0;
    for (void *block = chain_of(16, 2 * MIB), *next; block; block = next) {
        next = *(void **)block;
        if (slice_of(block) == slice_of((char *)block + 16))
            free(block);
        else
            survivors[count++] = block;
    }
    free_chain(chain_of(1536, 8 * MIB));
    free_chain(chain_of(64, 16 * MIB));
    while (count--) free(survivors[count]);
    malloc_trim(0);
    for (size_t i = 0; survivors[i]; i++) {
        rdmalloc_span_info span = {.size = sizeof span};
        EXPECT(rdmalloc_query(survivors[i], &span) || span.state != RDMALLOC_SPAN_SMALL);
    }
    EXPECT_THAT(resident(), <, before + MIB + 16 * page_size());
}

CASE(new_blocks_among_survivors_are_aligned_and_calloc_clears_them) {
    leave_survivors(&turn, (size_t[]){48, 256});
    surround_survivors(&turn);
    free_chain(turn.followers);
    for (size_t i = 0; i < 8 * MIB / 256; i++) {
        char *block = i % 2 ? aligned_alloc(256, 256) : calloc(1, 256);
        EXPECT((uintptr_t)block % 256 == 0 && (i % 2 || all_bytes_are(block, 256, 0)));
    }
    for (size_t i = 0; i < turn.count; i++) EXPECT(is_intact(&turn, i));
}

/* A block is filled with its size, in units of 16 bytes. */
static void check_and_free(unsigned char *block) {
    EXPECT(!block ||
           (*block && malloc_usable_size(block) == *block * 16u && all_bytes_are(block, *block * 16, *block)));
    free(block);
}

static void *turn_from_size_to_size(void *seed) {
    enum { BLOCKS = 12000 };
    static _Atomic(unsigned char *) shared[2048];
    unsigned char **blocks = malloc(BLOCKS * sizeof *blocks);
    uint64_t state = (uintptr_t)seed;
    for (int phase = 0; phase < 60; phase++) {
        size_t units = 3 + next_random(&state) % 14;
        for (size_t i = 0; i < BLOCKS; i++) {
            blocks[i] = memset(malloc(units * 16), (int)units, units * 16);
            if (i % 50 == 0) blocks[i] = atomic_exchange(&shared[next_random(&state) % COUNT(shared)], blocks[i]);
            if (i % 50 == 0) check_and_free(blocks[i]), blocks[i] = NULL;
        }
        for (size_t i = 0; i < BLOCKS; i++) check_and_free(blocks[i]);
        if (phase % 16 == 15) malloc_trim(0);
    }
    free(blocks);
    return NULL;
}

/* Some survivors are in another thread's hands, or in the mail, just as their span changes. */
CASE(other_threads_free_survivors_meanwhile) {
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++)
        EXPECT_EQ(pthread_create(&threads[i], NULL, turn_from_size_to_size, (void *)i), 0);
    for (size_t i = 0; i < COUNT(threads); i++) EXPECT_EQ(pthread_join(threads[i], NULL), 0);
    malloc_trim(0);
}
