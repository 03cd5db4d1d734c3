/* A mesh of equal patches takes little more memory than it asks for. */
#include "arrays.h"

#include <malloc.h>

/* So much that a last huge page, partly used, adds only 2%. */
#define MESH (96 * MIB)

struct patch {
    size_t size, way;
};

static void fill_a_mesh(void *argument) {
    const struct patch *patch = argument;
    size_t count = MESH / patch->size, before = status_bytes("VmRSS");
    for (size_t i = 0; i < count; i++) {
        char *block = new_array(patch->size, patch->way);
        for (size_t at = 0; at < patch->size; at += WAY) block[at] = 1;
        block[patch->size - 1] = 1;
    }
    size_t resident_percent = (status_bytes("VmRSS") - before) * 100 / (count * patch->size);
    EXPECT_THAT(resident_percent, <, 113);
}

static void expect_little_waste(size_t size, size_t way) { in_a_child(fill_a_mesh, &(struct patch){size, way}); }

/* Rounding is worst for one byte more than some block holds. */
static void try_the_worst_sizes(size_t way) {
    for (size_t size = 4 * KIB; size < MIB; size += size / 4) {
        char *probe = new_array(size, way);
        size_t usable = malloc_usable_size(probe);
        free(probe);
        expect_little_waste(usable + 1, way);
    }
}

CASE(the_worst_sizes_waste_little) { try_the_worst_sizes(BY_MALLOC); }
CASE(the_worst_sizes_waste_little_when_aligned_to_a_cache_line) { try_the_worst_sizes(CACHE_LINE); }

/* A sixteenth for its own size, and a quarter if it borrows. */
CASE(an_array_among_many_sizes_borrows_only_once) {
    char *arrays[64] = {0};
    uint64_t state = 1;
    for (int step = 0; step < 100000; step++) {
        size_t slot = next_random(&state) % COUNT(arrays), size = 4 * KIB + next_random(&state) % (60 * KIB);
        free(arrays[slot]);
        arrays[slot] = malloc(size);
        EXPECT_THAT(malloc_usable_size(arrays[slot]), <=, size * 17 / 16 * 5 / 4);
    }
}

/* Staggering needs room, which these sizes do not leave. */
CASE(powers_of_two_waste_little) {
    for (size_t size = 4 * KIB; size <= MIB; size *= 2) expect_little_waste(size, BY_MALLOC);
}
