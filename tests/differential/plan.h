/* A whole program, as a seed draws it. Each phase allocates a set of blocks, uses them, and frees most of them. */
#ifndef PLAN_H
#define PLAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_THREADS = 1000, MAX_PHASES = 7 };

enum call { MALLOC, CALLOC, REALLOC, ALIGNED };
/* Which bytes of a block are written: all, its first `touched` in 100, its first page, or one in every 64 KiB. */
enum use { DENSE, FRONT, FIRST_PAGE, SCATTERED };
/* The pool's threads sleep between their tasks. New threads exit after theirs. */
enum actor { MAIN, ONE_OF_THE_POOL, THE_POOL, NEW_THREADS };
enum order { OLDEST_FIRST, NEWEST_FIRST, SHUFFLED };

struct phase {
    size_t blocks, least_size, most_size;
    enum call call;
    enum use use;
    unsigned touched;
    enum actor allocator, freer;
    /* Which of the pool acts alone, and by how many places the freers are turned against the allocators. */
    unsigned member, turn;
    /* Whether every block is freed and allocated again, in random order, while the others live. */
    bool churns;
    enum order order;
    /* Whether the blocks are freed only after the next phase has allocated its own. */
    bool overlaps_next;
    /* One block in so many, picked at random, lives on for `survival` further phases. Zero for none. */
    unsigned survivor_odds, survival;
};

struct plan {
    /* Main, and those of the pool or the new ones. */
    unsigned threads;
    unsigned phase_count;
    struct phase phases[MAX_PHASES];
};

struct plan draw_plan(uint64_t seed);
void describe_plan(const struct plan *plan);

uint64_t draw(uint64_t *state);
/* Between the two bounds, inclusive, with each doubling about as likely as the next. */
size_t draw_magnitude(uint64_t *state, size_t least, size_t most);

#endif
