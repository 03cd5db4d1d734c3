/* The C workloads. Each does work in proportion to `scale`, frees all that it allocates, and
 * returns a checksum of what it read back from its blocks, which no allocator may change. */
#ifndef WORKLOADS_H
#define WORKLOADS_H

#include "../support/bench.h"

uint64_t small_blocks(double scale);
uint64_t live_set(double scale);
uint64_t phases(double scale);
uint64_t big_buffers(double scale);
uint64_t realloc_growth(double scale);
uint64_t producer_consumer(double scale);
uint64_t server(double scale);
uint64_t many_threads(double scale);
uint64_t mixed_sizes(double scale);
uint64_t zeroed_buffers(double scale);
uint64_t tiny_batches(double scale);

static inline size_t scaled(size_t count, double scale) { return (size_t)((double)count * scale) + 1; }

/* Any size from `least` to below `least << doublings`. As in most programs small ones dominate:
 * each doubling is half as likely as the one before, and so holds as many bytes. */
static inline size_t random_size(uint64_t *state, size_t least, unsigned doublings) {
    uint64_t bits = next_random(state);
    size_t floor = least << __builtin_ctzll(bits | UINT64_C(1) << (doublings - 1));
    return floor + ((bits >> 32) * floor >> 32);
}

/* A block of at least 8 bytes that holds its size. Its end and every page are written, so that all
 * of it is resident, at a cost that does not hide the allocator's. */
static inline size_t *new_block(size_t size) {
    size_t *block = malloc(size);
    NEED(block);
    for (size_t at = 4 * KIB; at < size; at += 4 * KIB) ((char *)block)[at] = 1;
    ((char *)block)[size - 1] = 1;
    *block = size;
    return block;
}

/* Frees a block of new_block's, or NULL, and returns what it held. */
static inline size_t drop_block(size_t *block) {
    size_t size = block ? *block : 0;
    free(block);
    return size;
}

static inline size_t **new_table(size_t slots) {
    size_t **table = calloc(slots, sizeof *table);
    NEED(table);
    return table;
}

static inline uint64_t drop_table(size_t **table, size_t slots) {
    uint64_t sum = 0;
    for (size_t i = 0; i < slots; i++) sum += drop_block(table[i]);
    free(table);
    return sum;
}

static inline size_t replace_block(size_t **slot, size_t size) {
    size_t old_size = drop_block(*slot);
    *slot = new_block(size);
    return old_size;
}

#endif
