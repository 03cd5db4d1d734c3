/* Waiting on a domain's descriptor, as an event loop does. */
#ifndef WAITING_H
#define WAITING_H

#include "rig.h"

#include <poll.h>

/* For what has to come. It only keeps a failure from hanging. */
enum { PATIENCE_MS = 20000 };

static inline int progress_fd_of(struct rig rig) {
    int fd = -1;
    EXPECT_OK(rdmalloc_domain_progress_fd(rig.domain, &fd));
    return fd;
}

static inline bool is_readable(int fd, int timeout_ms) {
    struct pollfd wanted = {.fd = fd, .events = POLLIN};
    EXPECT_THAT(poll(&wanted, 1, timeout_ms), >=, 0);
    EXPECT_EQ(wanted.revents & ~POLLIN, 0);
    return wanted.revents;
}

/* What the descriptor and the flag both say. */
static inline bool has_work(struct rig rig) {
    bool readable = is_readable(progress_fd_of(rig), 0);
    EXPECT_EQ(rdmalloc_domain_needs_progress(rig.domain), readable);
    return readable;
}

/* A block whose region is cached, and ends with its free. */
static inline char *registered_block(struct rig rig, size_t size) {
    char *block = marked_block(size, 1);
    rdmalloc_lease lease = lease_with(rig, block, size, LOCAL, RDMALLOC_ACQUIRE_EXACT);
    rdmalloc_release(&lease);
    return block;
}

#endif
