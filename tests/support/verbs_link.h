/* Two reliable-connected queue pairs on the first active verbs port, connected to each other.
 * A failure to set them up ends the program. Link with verbs_link.c and -libverbs. */
#ifndef VERBS_LINK_H
#define VERBS_LINK_H

#include <infiniband/verbs.h>

struct verbs_link {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_cq *sent, *received;
    struct ibv_qp *requester, *responder;
    uint8_t port;
};

/* Registered bytes: key is an lkey on the local side, and an rkey on the remote one. */
struct verbs_bytes {
    const void *addr;
    uint32_t key;
};

void verbs_link_open(struct verbs_link *link);
/* Leaves the PD and the context. */
void verbs_link_disconnect(struct verbs_link *link);

/* Moves bytes and waits for the result; after an error the link is connected anew. opcode is IBV_WR_RDMA_WRITE,
 * IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD (of 1), or IBV_WR_SEND, for which remote is the receive buffer. */
enum ibv_wc_status verbs_link_move(struct verbs_link *link, enum ibv_wr_opcode opcode, struct verbs_bytes local,
                                   struct verbs_bytes remote, size_t length);

#endif
