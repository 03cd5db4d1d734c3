/* UCX's registration cache over the device. */
#ifndef UCX_H
#define UCX_H

#include "device.h"

#include <ucs/memory/rcache.h>

struct ucx_region {
    ucs_rcache_region_t base;
    struct registration registration;
};

ucs_rcache_t *ucx_open(size_t max_regions);

#endif
