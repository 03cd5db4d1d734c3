/* io_uring as a device: fixed buffers pin pages as a NIC does, and go stale in the same way. */
#ifndef URING_H
#define URING_H

#include "rig.h"

#include <liburing.h>

struct device {
    struct io_uring ring;
    int file;
};

/* With IORING_SETUP_* flags. */
struct device *uring_create(unsigned flags);

#endif
