/* The ways in which a program asks for an array, and the sizes that the cases try. */
#ifndef ARRAYS_H
#define ARRAYS_H

#include "cases.h"

#include <stdlib.h>

/* Addresses this far apart share a set of the first-level cache, whatever the size of a page. */
#define WAY (4 * KIB)
#define CACHE_LINE ((size_t)64)

/* A way to ask is an alignment for posix_memalign, or one of these. */
enum { BY_MALLOC, BY_CALLOC };

static const size_t ways_to_ask[] = {BY_MALLOC, BY_CALLOC, 16, 32, 64, 128, 256, 512, 1024, 2048};
static const size_t whole_pages[] = {4 * KIB,   8 * KIB,   12 * KIB, 16 * KIB, 20 * KIB, 32 * KIB, 64 * KIB, 100 * KIB,
                                     128 * KIB, 256 * KIB, MIB,      2 * MIB,  5 * MIB,  16 * MIB, 40 * MIB};

static inline char *new_array(size_t size, size_t way) {
    void *array = NULL;
    case_context("%zu bytes, asked for in way %zu", size, way);
    if (way > BY_CALLOC) {
        EXPECT_EQ(posix_memalign(&array, way, size), 0);
    } else {
        EXPECT(array = way == BY_CALLOC ? calloc(1, size) : malloc(size));
    }
    EXPECT_EQ((uintptr_t)array % (way > BY_CALLOC ? way : 16), 0);
    return array;
}

#endif
