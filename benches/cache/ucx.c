#include "ucx.h"

#include <ucm/api/ucm.h>

static ucs_status_t register_region(void *context, ucs_rcache_t *cache, void *argument, ucs_rcache_region_t *region,
                                    uint16_t flags) {
    (void)context, (void)cache, (void)argument, (void)flags;
    int error = device_register((void *)region->super.start, region->super.end - region->super.start,
                                &((struct ucx_region *)region)->registration);
    return error ? UCS_ERR_IO_ERROR : UCS_OK;
}

static void deregister_region(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region) {
    (void)context, (void)cache;
    device_deregister(((struct ucx_region *)region)->registration.handle);
}

static void describe_region(void *context, ucs_rcache_t *cache, ucs_rcache_region_t *region, char *text, size_t room) {
    (void)context, (void)cache;
    snprintf(text, room, "key %u", ((struct ucx_region *)region)->registration.key);
}

#if UCX_IS_RECENT
/* Every region has the same rights, so a merged one has none to inherit. */
static void merge_region(void *context, ucs_rcache_t *cache, void *argument, ucs_rcache_region_t *region) {
    (void)context, (void)cache, (void)argument, (void)region;
}
#endif

ucs_rcache_t *ucx_open(size_t max_regions) {
    static const ucs_rcache_ops_t operations = {
        .mem_reg = register_region,
        .mem_dereg = deregister_region,
#if UCX_IS_RECENT
        .merge = merge_region,
#endif
        .dump_region = describe_region,
    };
    ucs_rcache_params_t parameters = {
        .region_struct_size = sizeof(struct ucx_region),
#if !UCX_IS_RECENT
        .alignment = UCX_ALIGNMENT,
        .max_alignment = 4 * KIB,
#endif
        .ucm_events = UCM_EVENT_VM_UNMAPPED,
        .ucm_event_priority = 1000,
        .ops = &operations,
        /* UCX 1.13 never evicts with this flag set. The check itself is off by default. */
        .flags = max_regions == SIZE_MAX ? UCS_RCACHE_FLAG_NO_PFN_CHECK : 0,
        .max_regions = max_regions,
        .max_size = SIZE_MAX,
        .max_unreleased = 512 * MIB,
    };
    ucs_rcache_t *cache;
    NEED(ucs_rcache_create(&parameters, "bench", NULL, &cache) == UCS_OK);
    return cache;
}
