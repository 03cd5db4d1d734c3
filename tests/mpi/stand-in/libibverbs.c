#include "libibverbs.h"

#include <stdlib.h>

int stand_in_result, stand_in_regions;
void (*stand_in_during)(void);

static int outcome(void) {
    int result = stand_in_result;
    stand_in_result = 0;
    if (stand_in_during) stand_in_during();
    return result;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    (void)device;
    return calloc(1, sizeof(struct ibv_context));
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
    (void)context, (void)attr;
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *pd = calloc(1, sizeof *pd);
    pd->context = context;
    return pd;
}

static struct ibv_mr *make(struct ibv_pd *pd, void *addr, size_t length) {
    struct ibv_mr *mr = malloc(sizeof *mr);
    *mr = (struct ibv_mr){.context = pd->context, .pd = pd, .addr = addr, .length = length};
    stand_in_regions++;
    outcome();
    return mr;
}

static int end(struct ibv_mr *mr) {
    int error = outcome();
    if (!error) stand_in_regions--, free(mr);
    return error;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access) {
    (void)iova, (void)access;
    return make(pd, addr, length);
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

struct ibv_mr *reg_mr_ex(struct ibv_pd *pd, struct reg_mr_ex_attr *attr) {
    return make(pd, attr->addr, attr->length);
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access) {
    (void)mr, (void)flags, (void)pd, (void)addr, (void)length, (void)access;
    return outcome();
}

/* Unlike the real one, it does not go through ibv_cmd_dereg_mr. */
int ibv_dereg_mr(struct ibv_mr *mr) { return end(mr); }
void ibv_unimport_mr(struct ibv_mr *mr) { end(mr); }
void ibv_unimport_pd(struct ibv_pd *pd) { free(pd); }
