#include "verbs_link.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(condition) ((condition) ? (void)0 : give_up(#condition))

static void give_up(const char *what) {
    fprintf(stderr, "verbs link: %s failed: %s\n", what, strerror(errno));
    exit(1);
}

static uint8_t active_port(struct ibv_context *context) {
    struct ibv_device_attr device;
    struct ibv_port_attr port;
    MUST(!ibv_query_device(context, &device));
    for (uint8_t number = 1; number <= device.phys_port_cnt; number++)
        if (!ibv_query_port(context, number, &port) && port.state == IBV_PORT_ACTIVE) return number;
    return 0;
}

/* InfiniBand needs only the LID. RoCE needs a GID, and that of an IPv4 address works on every kind. */
static struct ibv_ah_attr own_address(const struct verbs_link *link, const struct ibv_port_attr *port) {
    static const uint8_t ipv4_prefix[12] = {[10] = 0xff, 0xff};
    struct ibv_ah_attr address = {.dlid = port->lid, .port_num = link->port, .grh.hop_limit = 1};
    if (port->link_layer != IBV_LINK_LAYER_ETHERNET) return address;
    address.is_global = 1;
    MUST(!ibv_query_gid(link->context, link->port, 0, &address.grh.dgid));
    for (int index = 0; index < port->gid_tbl_len && index < 16; index++) {
        union ibv_gid gid;
        if (ibv_query_gid(link->context, link->port, index, &gid) || memcmp(gid.raw, ipv4_prefix, 12)) continue;
        address.grh.dgid = gid;
        address.grh.sgid_index = index;
    }
    return address;
}

static void connect_to(const struct verbs_link *link, struct ibv_qp *own, const struct ibv_qp *peer) {
    struct ibv_port_attr port;
    MUST(!ibv_query_port(link->context, link->port, &port));
    struct ibv_qp_attr attr = {
        .port_num = link->port,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
        .ah_attr = own_address(link, &port),
        .path_mtu = port.active_mtu,
        .dest_qp_num = peer->qp_num,
        .max_dest_rd_atomic = 1,
        .max_rd_atomic = 1,
        .min_rnr_timer = 12,
        .timeout = 19,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
    attr.qp_state = IBV_QPS_INIT;
    MUST(!ibv_modify_qp(own, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    MUST(!ibv_modify_qp(own, &attr,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    MUST(!ibv_modify_qp(own, &attr,
                        IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                            IBV_QP_MAX_QP_RD_ATOMIC));
}

static void connect_pair(struct verbs_link *link) {
    MUST(link->sent = ibv_create_cq(link->context, 4, NULL, NULL, 0));
    MUST(link->received = ibv_create_cq(link->context, 4, NULL, NULL, 0));
    struct ibv_qp_init_attr init = {
        .send_cq = link->sent,
        .recv_cq = link->received,
        .qp_type = IBV_QPT_RC,
        .cap = {.max_send_wr = 2, .max_recv_wr = 2, .max_send_sge = 1, .max_recv_sge = 1},
        .sq_sig_all = 1,
    };
    MUST(link->requester = ibv_create_qp(link->pd, &init));
    MUST(link->responder = ibv_create_qp(link->pd, &init));
    connect_to(link, link->requester, link->responder);
    connect_to(link, link->responder, link->requester);
}

void verbs_link_open(struct verbs_link *link) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    MUST(devices);
    link->port = 0;
    for (struct ibv_device **device = devices; *device && !link->port; device++) {
        MUST(link->context = ibv_open_device(*device));
        if (!(link->port = active_port(link->context))) ibv_close_device(link->context);
    }
    ibv_free_device_list(devices);
    MUST(link->port);
    MUST(link->pd = ibv_alloc_pd(link->context));
    connect_pair(link);
}

void verbs_link_disconnect(struct verbs_link *link) {
    MUST(!ibv_destroy_qp(link->requester) && !ibv_destroy_qp(link->responder));
    MUST(!ibv_destroy_cq(link->sent) && !ibv_destroy_cq(link->received));
}

static enum ibv_wc_status wait_on(struct ibv_cq *queue) {
    struct ibv_wc completion;
    int count;
    while (!(count = ibv_poll_cq(queue, 1, &completion))) sched_yield();
    MUST(count == 1);
    return completion.status;
}

enum ibv_wc_status verbs_link_move(struct verbs_link *link, enum ibv_wr_opcode opcode, struct verbs_bytes local,
                                   struct verbs_bytes remote, size_t length) {
    struct ibv_sge near = {(uintptr_t)local.addr, length, local.key},
                   far = {(uintptr_t)remote.addr, length, remote.key};
    struct ibv_send_wr *refused, request = {.sg_list = &near, .num_sge = 1, .opcode = opcode};
    if (opcode == IBV_WR_SEND) {
        struct ibv_recv_wr *refused_receive, receive = {.sg_list = &far, .num_sge = 1};
        MUST(!ibv_post_recv(link->responder, &receive, &refused_receive));
    } else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        request.wr.atomic.remote_addr = far.addr;
        request.wr.atomic.rkey = far.lkey;
        request.wr.atomic.compare_add = 1;
    } else {
        request.wr.rdma.remote_addr = far.addr;
        request.wr.rdma.rkey = far.lkey;
    }
    MUST(!ibv_post_send(link->requester, &request, &refused));
    enum ibv_wc_status status = wait_on(link->sent);
    if (status == IBV_WC_SUCCESS && opcode == IBV_WR_SEND) status = wait_on(link->received);
    if (status != IBV_WC_SUCCESS) {
        verbs_link_disconnect(link);
        connect_pair(link);
    }
    return status;
}
