/* A libibverbs.so.1 that has no device, and only writes registrations down. It is built from the real headers, so it
 * also holds the library's own layouts against them. */
#ifndef STAND_IN_H
#define STAND_IN_H

#include <infiniband/verbs.h>
#include <stdbool.h>

struct stand_in {
    struct verbs_context context;
    struct ibv_pd pd;
    /* Set by a case. */
    uint64_t on_demand_caps, max_mr_size;
    uint32_t vendor_id;
    int query_error;
    /* A region's index is its lkey. */
    struct {
        struct ibv_mr mr;
        unsigned access;
        bool is_dmabuf;
        int file;
        uint64_t offset;
    } regions[4096];
    _Atomic size_t registrations, live;
};

struct stand_in *stand_in_open(void);

#endif
