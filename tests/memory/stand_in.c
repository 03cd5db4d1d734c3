#include "stand_in.h"

#include <stdlib.h>

static struct stand_in device;

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
    if (context != &device.context.context) abort();
    *attributes =
        (struct ibv_device_attr){.max_mr_size = device.max_mr_size, .vendor_id = device.vendor_id, .max_mr = 4000};
    return 0;
}

/* Every other field is all ones, so that one read in the wrong place claims what the device lacks. */
static int query_extended(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                          struct ibv_device_attr_ex *attributes, size_t size) {
    if (context != &device.context.context || input) abort();
    if (size < offsetof(struct ibv_device_attr_ex, odp_caps) + sizeof attributes->odp_caps) abort();
    memset(attributes, 0xff, size);
    attributes->odp_caps.general_caps = device.on_demand_caps;
    return device.query_error;
}

/* Calls between the exports would reach librdmalloc's interposer, which does not take this for libibverbs. */
static struct ibv_mr *make_region(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access) {
    bool is_implicit = !addr && length == SIZE_MAX;
    uint64_t needed =
        (access & IBV_ACCESS_ON_DEMAND ? IBV_ODP_SUPPORT : 0) | (is_implicit ? IBV_ODP_SUPPORT_IMPLICIT : 0);
    uint32_t key = ++device.registrations;
    if (iova != (uintptr_t)addr || needed & ~device.on_demand_caps || (!is_implicit && length > device.max_mr_size) ||
        key >= sizeof device.regions / sizeof *device.regions)
        abort();
    device.regions[key].mr = (struct ibv_mr){.pd = pd, .addr = addr, .length = length, .lkey = key, .rkey = key};
    device.regions[key].access = access;
    device.live++;
    return &device.regions[key].mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access) {
    return make_region(pd, addr, length, iova, access);
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access) {
    return make_region(pd, addr, length, (uintptr_t)addr, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int file,
                                 int access) {
    /* What the kernel refuses. */
    if (offset % 4096 != iova % 4096 || access & IBV_ACCESS_ON_DEMAND) abort();
    struct ibv_mr *mr = make_region(pd, (void *)(uintptr_t)iova, length, iova, access);
    device.regions[mr->lkey].is_dmabuf = true;
    device.regions[mr->lkey].file = file;
    device.regions[mr->lkey].offset = offset;
    return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr) {
    if (!mr->pd) abort();
    mr->pd = NULL;
    device.live--;
    return 0;
}

struct stand_in *stand_in_open(void) {
    device.context.query_device_ex = query_extended;
    device.context.sz = sizeof device.context;
    device.context.context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    device.pd.context = &device.context.context;
    device.max_mr_size = (uint64_t)1 << 40;
    return &device;
}
