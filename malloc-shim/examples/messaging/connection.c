#include "connection.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { PORT = 1 };

struct address {
    union ibv_gid gid;
    uint32_t qp_num, lid;
};

void connection_fail(const char *what) {
    fprintf(stderr, "channel: failed: %s\n", what);
    exit(1);
}

/* Sends the bytes, and replaces them with the peer's. */
static void swap(struct connection *connection, void *bytes, ssize_t length) {
    REQUIRE(send(connection->socket, bytes, length, MSG_NOSIGNAL) == length);
    REQUIRE(recv(connection->socket, bytes, length, MSG_WAITALL) == length);
}

/* On Ethernet, the GID of an IPv4 address if there is one. */
static int choose_gid(struct ibv_context *context, const struct ibv_port_attr *port) {
    static const uint8_t ipv4_prefix[12] = {[10] = 0xff, 0xff};
    union ibv_gid gid;
    for (int index = 0; index < port->gid_tbl_len; index++)
        if (!ibv_query_gid(context, PORT, index, &gid) && !memcmp(gid.raw, ipv4_prefix, sizeof ipv4_prefix))
            return index;
    return 0;
}

static void connect_to_peer(struct connection *connection) {
    struct ibv_context *context = connection->pd->context;
    struct ibv_port_attr port;
    REQUIRE(!ibv_query_port(context, PORT, &port) && port.state == IBV_PORT_ACTIVE);
    int gid_index = choose_gid(context, &port);
    struct address address = {.qp_num = connection->qp->qp_num, .lid = port.lid};
    REQUIRE(!ibv_query_gid(context, PORT, gid_index, &address.gid));
    swap(connection, &address, sizeof address);

    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = PORT, .qp_access_flags = IBV_ACCESS_REMOTE_READ};
    struct ibv_qp_attr receive = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = port.active_mtu,
        .dest_qp_num = address.qp_num,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .ah_attr = {.dlid = address.lid,
                    .port_num = PORT,
                    .is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET,
                    .grh = {.dgid = address.gid, .sgid_index = gid_index, .hop_limit = 64}},
    };
    /* An rnr_retry of 7 means for ever, which is all the flow control that there is. */
    struct ibv_qp_attr transmit = {
        .qp_state = IBV_QPS_RTS, .timeout = 19, .retry_cnt = 7, .rnr_retry = 7, .max_rd_atomic = 1};
    REQUIRE(
        !ibv_modify_qp(connection->qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    REQUIRE(!ibv_modify_qp(connection->qp, &receive,
                           IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_MAX_DEST_RD_ATOMIC |
                               IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_RQ_PSN));
    REQUIRE(!ibv_modify_qp(connection->qp, &transmit,
                           IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                               IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_SQ_PSN));
}

void connection_open(struct connection *connection, int socket, unsigned rail) {
    int count;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (!devices || !count) connection_fail("this machine has no verbs device");
    struct ibv_context *context = ibv_open_device(devices[rail % count]);
    ibv_free_device_list(devices);
    connection->socket = socket;
    REQUIRE(context && (connection->pd = ibv_alloc_pd(context)));
    REQUIRE(connection->cq = ibv_create_cq(context, 2 * QUEUE_DEPTH, NULL, NULL, 0));
    struct ibv_qp_init_attr shape = {
        .qp_type = IBV_QPT_RC,
        .send_cq = connection->cq,
        .recv_cq = connection->cq,
        .cap = {.max_send_wr = QUEUE_DEPTH, .max_recv_wr = QUEUE_DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
        .sq_sig_all = 1,
    };
    REQUIRE(connection->qp = ibv_create_qp(connection->pd, &shape));
    connect_to_peer(connection);
}

void connection_meet(struct connection *connection) { swap(connection, &(char){0}, 1); }

bool connection_poll(struct connection *connection, struct ibv_wc *completion) {
    int count = ibv_poll_cq(connection->cq, 1, completion);
    REQUIRE(count >= 0);
    if (!count) sched_yield();
    if (count && completion->status != IBV_WC_SUCCESS) connection_fail(ibv_wc_status_str(completion->status));
    return count;
}

void connection_stop(struct connection *connection) {
    connection_meet(connection);
    REQUIRE(!ibv_destroy_qp(connection->qp) && !ibv_destroy_cq(connection->cq));
}

void connection_close(struct connection *connection) {
    struct ibv_context *context = connection->pd->context;
    REQUIRE(!ibv_dealloc_pd(connection->pd) && !ibv_close_device(context));
}
