#include "nic.h"

/* Once, and not in each case's process: libibverbs loads every provider, which is slow in the guest. */
__attribute__((constructor)) static void load_providers(void) { ibv_free_device_list(ibv_get_device_list(NULL)); }

struct device *device_create(void) {
    struct device *device = (struct device *)map_pages(NULL, sizeof *device);
    verbs_link_open(&device->link);
    device->peer = map_pages(NULL, PEER_LENGTH);
    EXPECT(device->peer_region = ibv_reg_mr(device->link.pd, device->peer, PEER_LENGTH, LOCAL | REMOTE));
    return device;
}

int device_open_domain(struct device *device, const rdmalloc_options *options, rdmalloc_domain **domain) {
    return rdmalloc_domain_open_verbs(device->link.pd, options, domain);
}

static bool move_with_local_key(struct device *device, enum ibv_wr_opcode opcode, const rdmalloc_keys *keys,
                                const void *addr, size_t length) {
    struct verbs_bytes own = {addr, keys->lkey}, peer = {device->peer, device->peer_region->rkey};
    return verbs_link_move(&device->link, opcode, own, peer, length) == IBV_WC_SUCCESS;
}

bool device_read(struct device *device, const rdmalloc_keys *keys, const void *addr, size_t length, void *into) {
    return move_with_local_key(device, IBV_WR_RDMA_WRITE, keys, addr, length) && memcpy(into, device->peer, length);
}

bool device_write(struct device *device, const rdmalloc_keys *keys, void *addr, size_t length, const void *from) {
    memcpy(device->peer, from, length);
    return move_with_local_key(device, IBV_WR_RDMA_READ, keys, addr, length);
}

enum ibv_wc_status peer_does(struct rig rig, enum ibv_wr_opcode opcode, const rdmalloc_keys *keys, const void *addr,
                             size_t length) {
    struct verbs_bytes own = {rig.device->peer, rig.device->peer_region->lkey}, target = {addr, keys->rkey};
    return verbs_link_move(&rig.device->link, opcode, own, target, length);
}
