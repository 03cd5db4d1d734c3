/* The ways to cache registrations, behind one acquire and one release. */
#ifndef CACHE_H
#define CACHE_H

#include "ucx.h"

#include <rdmalloc.h>
#include <sys/mman.h>

#define NEED_RDMALLOC(call) need_rdmalloc(call, __FILE__, __LINE__)

static inline void need_rdmalloc(int error, const char *file, int line) {
    if (!error) return;
    errno = error;
    fail(rdmalloc_last_error(), file, line);
}

extern struct cache {
    enum { UNCACHED, BY_ADDRESS, UCX, RDMALLOC } kind;
    ucs_rcache_t *ucx;
    rdmalloc_domain *domain;
} cache;

/* Every cache leaves its key in the lease, and its own handle if it has one. */
typedef rdmalloc_lease hold;

/* With max_regions 0 the cache has its default limits, and otherwise only that one. */
void cache_open(const char *name, size_t max_regions);
struct registration find_or_register(char *addr, size_t length);

/* Inline, so that a hit costs only the cache's own two calls. */
static inline void acquire(char *addr, size_t length, hold *held) {
    if (cache.kind == RDMALLOC) {
        NEED_RDMALLOC(rdmalloc_acquire(cache.domain, addr, length, RDMALLOC_LOCAL_WRITE, held));
    } else if (cache.kind == UCX) {
        struct ucx_region *region = ucx_get(cache.ucx, addr, length);
        held->keys.lkey = region->registration.key;
        held->keys.handle = region;
    } else {
        struct registration registration = find_or_register(addr, length);
        held->keys.lkey = registration.key;
        held->keys.handle = registration.handle;
    }
}

static inline void release(hold *held) {
    if (cache.kind == RDMALLOC) {
        rdmalloc_release(held);
    } else if (cache.kind == UCX) {
        ucs_rcache_region_put(cache.ucx, held->keys.handle);
    } else if (cache.kind == UNCACHED) {
        device_deregister(held->keys.handle);
    }
}

static inline void acquire_and_release(char *addr, size_t length) {
    hold held;
    acquire(addr, length, &held);
    release(&held);
}

#endif
