/* Brings the heap to give spans with survivors to another size. */
#ifndef STRAYS_H
#define STRAYS_H

#include "cases.h"

#include <stdlib.h>
#include <string.h>

/* Pairs of an old and a new size. Each pair has sizes of its own, so that one process can try them all. */
static const size_t TURNS[][2] = {{16, 112}, {208, 32}, {48, 1500}, {3000, 80}, {640, 768}};

enum { MOST_SURVIVORS = 256 };

struct turn {
    size_t old_size, new_size, count;
    /* They come in pairs of neighbours. Each is filled with its index, plus one. */
    char *survivors[MOST_SURVIVORS];
    /* The new blocks, each of which starts with the next one's address. */
    void *followers;
};

static inline void free_chain(void *chain) {
    for (void *next; chain; chain = next) next = *(void **)chain, free(chain);
}

static inline void *chain_of(size_t size, size_t bytes) {
    void *chain = NULL;
    for (size_t i = 0; i < bytes / size; i++) {
        void **block = memset(malloc(size), 0xee, size);
        *block = chain, chain = block;
    }
    return chain;
}

static inline void leave_survivors(struct turn *turn, const size_t sizes[2]) {
    *turn = (struct turn){.old_size = sizes[0], .new_size = sizes[1]};
    size_t odds = 24 * KIB / turn->old_size, number = 0;
    for (void *block = chain_of(turn->old_size, 2 * MIB), *next; block; block = next) {
        next = *(void **)block;
        if (number++ % odds < 2) {
            turn->survivors[turn->count] = memset(block, (int)turn->count + 1, turn->old_size);
            turn->count++;
        } else {
            free(block);
        }
    }
}

static inline bool is_intact(const struct turn *turn, size_t index) {
    return all_bytes_are(turn->survivors[index], turn->old_size, (unsigned char)(index + 1));
}

static inline size_t slice_of(const void *block) { return (uintptr_t)block / (64 * KIB); }

/* Fails unless many survivors then share their slice with new blocks. */
static inline void surround_survivors(struct turn *turn) {
    size_t surrounded = 0, slices[4096] = {0};
    turn->followers = chain_of(turn->new_size, 8 * MIB);
    for (void *block = turn->followers; block; block = *(void **)block)
        slices[slice_of(block) % COUNT(slices)] = slice_of(block);
    for (size_t i = 0; i < turn->count; i++)
        surrounded += slices[slice_of(turn->survivors[i]) % COUNT(slices)] == slice_of(turn->survivors[i]);
    EXPECT_THAT(surrounded, >, turn->count / 3);
}

#define FOR_EACH_TURN(turn)                                                                                            \
    for (size_t turn##_number = 0;                                                                                     \
         turn##_number < COUNT(TURNS) && (case_context("from %zu bytes", TURNS[turn##_number][0]), true) &&            \
         (leave_survivors(&turn, TURNS[turn##_number]), true);                                                         \
         turn##_number++)

#endif
