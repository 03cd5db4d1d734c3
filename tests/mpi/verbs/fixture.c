#include "fixture.h"

#include <dlfcn.h>

struct verbs_link loopback;
static struct ibv_mr *sink;

struct ibv_pd *open_device(void) {
    verbs_link_open(&loopback);
    EXPECT(sink = ibv_reg_mr(loopback.pd, map_pages(NULL, LENGTH), LENGTH, LOCAL | IBV_ACCESS_REMOTE_WRITE));
    return loopback.pd;
}

size_t made(void) { return probe_registrations() - 1; }
size_t standing(void) { return probe_regions() - 1; }

bool device_sends(const void *addr, size_t length, uint32_t lkey, unsigned char value) {
    memset(sink->addr, ~value, length);
    struct verbs_bytes from = {addr, lkey}, to = {sink->addr, sink->rkey};
    return !verbs_link_move(&loopback, IBV_WR_RDMA_WRITE, from, to, length) && all_bytes_are(sink->addr, length, value);
}

bool peer_reads(const void *addr, size_t length, uint32_t rkey, unsigned char value) {
    memset(sink->addr, ~value, length);
    struct verbs_bytes from = {addr, rkey}, to = {sink->addr, sink->lkey};
    return !verbs_link_move(&loopback, IBV_WR_RDMA_READ, to, from, length) && all_bytes_are(sink->addr, length, value);
}

static void *from_the_library(const char *name) {
    void *function = dlvsym(dlopen("libibverbs.so.1", RTLD_NOW), name, "IBVERBS_1.1");
    EXPECT(function);
    return function;
}

struct ibv_mr *dlsym_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access) {
    return ((__typeof__(dlsym_reg_mr) *)from_the_library("ibv_reg_mr"))(pd, addr, length, access);
}

int dlsym_dereg_mr(struct ibv_mr *mr) { return ((__typeof__(dlsym_dereg_mr) *)from_the_library("ibv_dereg_mr"))(mr); }
