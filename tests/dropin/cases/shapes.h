/* What the cases about the size of the process share. */
#ifndef SHAPES_H
#define SHAPES_H

#include "cases.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static inline size_t resident(void) { return status_bytes("RssAnon"); }

static inline long page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

static inline void *written(size_t size) { return memset(malloc(size), 1, size); }

/* Leaves `total` bytes of touched blocks in a list. */
static inline void *fill(size_t size, size_t total) {
    void *list = NULL;
    for (size_t i = 0; i < total / size; i++) {
        void **block = written(size);
        *block = list;
        list = block;
    }
    return list;
}

static inline void *free_all(void *list) {
    for (void *next; list; list = next) {
        next = *(void **)list;
        free(list);
    }
    return NULL;
}

#endif
