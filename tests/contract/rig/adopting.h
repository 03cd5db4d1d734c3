/* For the cases of adopted memory. */
#ifndef ADOPTING_H
#define ADOPTING_H

#include "rig.h"

#include <sys/mman.h>

#define ADOPT_OPTIONS(...) (&(rdmalloc_adopt_options){.size = sizeof(rdmalloc_adopt_options), __VA_ARGS__})

/* As a GPU's memory is to the processor: a touch ends the case. */
static inline char *inaccessible(size_t length) {
    char *start = mmap(NULL, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    EXPECT(start != MAP_FAILED);
    return start;
}

#endif
