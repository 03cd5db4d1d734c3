/* What the interposer's cases share. */
#ifndef FIXTURE_H
#define FIXTURE_H

#include "../support/probe.h"
#include "cases.h"
#include "verbs_link.h"

#include <errno.h>
#include <rdmalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH (256 * KIB)
enum { LOCAL = IBV_ACCESS_LOCAL_WRITE, READABLE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ };

extern struct verbs_link loopback;

/* Opens the link, and returns its PD. */
struct ibv_pd *open_device(void);
/* The regions that the device has made since the link was opened, and those of them that still stand. */
size_t made(void);
size_t standing(void);
/* Whether the device finds the value in every byte: through a local key, and as a peer would. */
bool device_sends(const void *addr, size_t length, uint32_t lkey, unsigned char value);
bool peer_reads(const void *addr, size_t length, uint32_t rkey, unsigned char value);

/* libibverbs's own functions, as a caller of dlopen and dlsym gets them. */
struct ibv_mr *dlsym_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access);
int dlsym_dereg_mr(struct ibv_mr *mr);

static inline char *filled(size_t length, unsigned char value) {
    char *block = malloc(length);
    EXPECT(block);
    return memset(block, value, length);
}

static inline rdmalloc_stats heap_stats(void) {
    rdmalloc_stats stats = {.size = sizeof stats};
    EXPECT_EQ(rdmalloc_get_stats(&stats), 0);
    return stats;
}

static inline unsigned foreign_regions_at(const void *addr) {
    rdmalloc_span_info span = {.size = sizeof span};
    return rdmalloc_query(addr, &span) ? 0 : span.foreign_regions;
}

/* Frees a block, and gives its address back in a form that the compiler lets a test look at. */
static inline char *freed(void *block) {
    char *volatile address = block;
    free(block);
    return address;
}

#endif
