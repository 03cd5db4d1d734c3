/* Small and medium blocks on one thread. */
#include "workloads.h"

/* Requests that each make a few dozen temporaries. Half are scratch space that dies at once, the
 * others last to the request's end, and one of them goes into a small cache. */
uint64_t small_blocks(double scale) {
    enum { MOST_PARTS = 48, CACHED = 1000 };
    size_t **cache = new_table(CACHED), *parts[MOST_PARTS];
    uint64_t random = seed_for(0), sum = 0;
    for (size_t requests = scaled(550000, scale); requests; requests--) {
        size_t count = 1 + random_below(&random, MOST_PARTS);
        for (size_t i = 0; i < count; i++) {
            size_t *scratch = new_block(random_size(&random, 16, 6));
            parts[i] = new_block(random_size(&random, 8, 6));
            sum += drop_block(scratch);
        }
        size_t **slot = &cache[random_below(&random, CACHED)], *evicted = *slot;
        *slot = parts[0];
        parts[0] = evicted;
        for (size_t i = 0; i < count; i++) sum += drop_block(parts[i]);
    }
    return sum + drop_table(cache, CACHED);
}

/* A store of values from 32 bytes to 64 KiB, far larger than the caches, overwritten at random. */
uint64_t live_set(double scale) {
    size_t slots = scaled(400000, scale < 1 ? scale : 1), **values = new_table(slots);
    uint64_t random = seed_for(0), sum = 0;
    for (size_t i = 0; i < slots; i++) values[i] = new_block(random_size(&random, 32, 11));
    for (size_t writes = scaled(1200000, scale); writes; writes--) {
        size_t slot = random_below(&random, slots);
        sum += replace_block(&values[slot], random_size(&random, 32, 11));
    }
    return sum + drop_table(values, slots);
}

struct node {
    struct node *left, *right;
    size_t *label;
};

static struct node *grow_tree(size_t nodes, size_t node_size, uint64_t *random) {
    if (!nodes) return NULL;
    struct node *node = malloc(node_size);
    NEED(node);
    size_t left = random_below(random, nodes);
    node->label = nodes % 4 ? NULL : new_block(random_size(random, 8, 5));
    node->left = grow_tree(left, node_size, random);
    node->right = grow_tree(nodes - 1 - left, node_size, random);
    return node;
}

static uint64_t fell_tree(struct node *node) {
    if (!node) return 0;
    uint64_t sum = 1 + fell_tree(node->left) + fell_tree(node->right) + drop_block(node->label);
    free(node);
    return sum;
}

/* A compiler's passes: each builds a tree with nodes of another size, then frees the last pass's.
 * Memory must move between sizes, around the few blocks that each pass leaves behind. */
uint64_t phases(double scale) {
    enum { PASSES = 24, FUNCTIONS = 200, SYMBOLS = PASSES * FUNCTIONS };
    struct node *functions[2][FUNCTIONS] = {{NULL}};
    size_t **symbols = new_table(SYMBOLS);
    uint64_t random = seed_for(0), sum = 0;
    for (size_t pass = 0; pass <= PASSES; pass++) {
        size_t node_size = sizeof(struct node) + 8 * random_below(&random, 20);
        for (size_t i = 0; pass < PASSES && i < FUNCTIONS; i++) {
            functions[pass % 2][i] = grow_tree(random_below(&random, scaled(1200, scale)), node_size, &random);
            symbols[pass * FUNCTIONS + i] = new_block(node_size);
        }
        for (size_t i = 0; i < FUNCTIONS; i++) sum += fell_tree(functions[(pass + 1) % 2][i]);
    }
    return sum + drop_table(symbols, SYMBOLS);
}
