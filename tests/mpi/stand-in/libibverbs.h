/* A libibverbs that registers nothing, for the calls and failures that Soft-RoCE does not have. */
#ifndef STAND_IN_H
#define STAND_IN_H

#include <infiniband/verbs.h>

/* As in rdma-core 59, which is newer than Debian's header. */
struct reg_mr_ex_attr {
    size_t length;
    int access;
    uint64_t comp_mask, iova;
    void *addr;
    int fd;
};
enum { EX_ADDR = 1 << 1, EX_FD = 1 << 2 };
struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct reg_mr_ex_attr *attr) __asm__("ibv_reg_mr_ex");

/* What the next rereg or dereg returns. */
extern int stand_in_result;
/* Runs inside each call that makes, changes or ends a region. */
extern void (*stand_in_during)(void);
extern int stand_in_regions;

#endif
