/* A verbs device whose peer is this process, with a buffer that the peer registered for itself. */
#ifndef NIC_H
#define NIC_H

#include "rig.h"
#include "verbs_link.h"

#define PEER_LENGTH (64 * KIB)

struct device {
    struct verbs_link link;
    char *peer;
    struct ibv_mr *peer_region;
};

/* The peer's RDMA WRITE, RDMA READ or atomic between its buffer and `addr`. */
enum ibv_wc_status peer_does(struct rig rig, enum ibv_wr_opcode opcode, const rdmalloc_keys *keys, const void *addr,
                             size_t length);

#endif
