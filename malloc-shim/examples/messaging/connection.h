/* A reliable-connected queue pair to one peer. This is ordinary verbs: nothing here knows about rdmalloc. */
#ifndef CONNECTION_H
#define CONNECTION_H

#include <infiniband/verbs.h>
#include <stdbool.h>

enum { QUEUE_DEPTH = 32 };

#define REQUIRE(condition) ((condition) ? (void)0 : connection_fail(#condition))

struct connection {
    int socket;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_qp *qp; /* signals every send */
};

_Noreturn void connection_fail(const char *what);
/* Uses a PD of its own, on port 1 of the device with this number. With too few devices, rails share them. */
void connection_open(struct connection *connection, int socket, unsigned rail);
/* Returns once the peer has called it too. */
void connection_meet(struct connection *connection);
bool connection_poll(struct connection *connection, struct ibv_wc *completion);
/* Meets the peer and destroys the queue pair, after which the device touches no buffer. */
void connection_stop(struct connection *connection);
void connection_close(struct connection *connection);

#endif
