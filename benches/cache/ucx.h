/* UCX's registration cache over the device. */
#ifndef UCX_H
#define UCX_H

#include "device.h"

#include <sys/mman.h>
#include <ucp/api/ucp_version.h>
#include <ucs/memory/rcache.h>

/* This is written for the interfaces of 1.13 and 1.22. The later one takes an alignment in each call, and has a
 * callback for merges. */
#define UCX_IS_RECENT (UCP_API_VERSION >= UCP_VERSION(1, 22))
#define UCX_ALIGNMENT 16

struct ucx_region {
    ucs_rcache_region_t base;
    struct registration registration;
};

ucs_rcache_t *ucx_open(size_t max_regions);

static inline struct ucx_region *ucx_get(ucs_rcache_t *cache, void *addr, size_t length) {
    ucs_rcache_region_t *region;
#if UCX_IS_RECENT
    NEED(ucs_rcache_get(cache, addr, length, UCX_ALIGNMENT, PROT_READ | PROT_WRITE, NULL, &region) == UCS_OK);
#else
    NEED(ucs_rcache_get(cache, addr, length, PROT_READ | PROT_WRITE, NULL, &region) == UCS_OK);
#endif
    return (struct ucx_region *)region;
}

#endif
