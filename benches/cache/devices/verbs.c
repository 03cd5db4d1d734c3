/* The first RoCE device. A read is an RDMA WRITE through a queue pair that is connected to itself. */
#include "../device.h"

#include <infiniband/verbs.h>
#include <sys/mman.h>

enum { PORT = 1, IPV4_GID = 1 };

_Atomic long registrations, deregistrations;
static struct ibv_pd *pd;
static struct ibv_qp *qp;
static struct ibv_mr *sink;

static void connect_to_itself(void) {
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT, .port_num = PORT, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
    NEED(!ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));

    struct ibv_qp_attr receive = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = IBV_MTU_4096,
        .dest_qp_num = qp->qp_num,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .ah_attr = {.is_global = 1, .port_num = PORT, .grh = {.sgid_index = IPV4_GID, .hop_limit = 1}},
    };
    NEED(!ibv_query_gid(qp->context, PORT, IPV4_GID, &receive.ah_attr.grh.dgid));
    NEED(!ibv_modify_qp(qp, &receive,
                        IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));

    struct ibv_qp_attr send = {
        .qp_state = IBV_QPS_RTS, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7, .max_rd_atomic = 1};
    NEED(!ibv_modify_qp(qp, &send,
                        IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                            IBV_QP_MAX_QP_RD_ATOMIC));
}

void device_open(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    NEED(devices && devices[0]);
    struct ibv_context *context = ibv_open_device(devices[0]);
    NEED(context && (pd = ibv_alloc_pd(context)));
    struct ibv_cq *cq = ibv_create_cq(context, 16, NULL, NULL, 0);
    struct ibv_qp_init_attr shape = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = {8, 8, 1, 1, 0}};
    NEED(cq && (qp = ibv_create_qp(pd, &shape)));
    connect_to_itself();
    void *pages = mmap(NULL, LONGEST_READ, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    NEED(sink = ibv_reg_mr(pd, pages, LONGEST_READ, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
}

int device_register(void *addr, size_t length, struct registration *registration) {
    struct ibv_mr *mr = ibv_reg_mr(pd, addr, length, IBV_ACCESS_LOCAL_WRITE);
    if (!mr) return errno;
    *registration = (struct registration){mr->lkey, mr};
    registrations++;
    return 0;
}

void device_deregister(void *handle) {
    NEED(!(errno = ibv_dereg_mr(handle)));
    deregistrations++;
}

const char *device_read(const void *addr, size_t length, uint32_t key) {
    struct ibv_sge source = {(uintptr_t)addr, (uint32_t)length, key};
    struct ibv_send_wr *refused, request = {
                                     .sg_list = &source,
                                     .num_sge = 1,
                                     .opcode = IBV_WR_RDMA_WRITE,
                                     .send_flags = IBV_SEND_SIGNALED,
                                     .wr.rdma = {(uintptr_t)sink->addr, sink->rkey},
                                 };
    struct ibv_wc completion;
    int polled;
    NEED(!ibv_post_send(qp, &request, &refused));
    while (!(polled = ibv_poll_cq(qp->send_cq, 1, &completion))) continue;
    NEED(polled == 1 && completion.status == IBV_WC_SUCCESS);
    return sink->addr;
}
