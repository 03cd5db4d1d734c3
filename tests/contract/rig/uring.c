#include "uring.h"

#include <sys/mman.h>
#include <unistd.h>

struct device *uring_create(unsigned flags) {
    struct device *device = (struct device *)map_pages(NULL, sizeof *device);
    int error = -io_uring_queue_init(4, &device->ring, flags);
    if (error == ENOSYS || error == EPERM || error == EINVAL) case_skip("no such io_uring here: %s", strerror(error));
    EXPECT_EQ(error, 0);
    EXPECT((device->file = memfd_create("transfer", 0)) >= 0);
    return device;
}

struct device *device_create(void) {
    return uring_create(0);
}

int device_open_domain(struct device *device, const rdmalloc_options *options, rdmalloc_domain **domain) {
    return rdmalloc_domain_open_io_uring(device->ring.ring_fd, 0, 0, options, domain);
}

static bool complete(struct device *device, size_t length) {
    struct io_uring_cqe *completion;
    EXPECT_EQ(io_uring_submit(&device->ring), 1);
    EXPECT_EQ(io_uring_wait_cqe(&device->ring, &completion), 0);
    int result = completion->res;
    io_uring_cqe_seen(&device->ring, completion);
    if (result != -EFAULT) EXPECT_EQ(result, length);
    return result != -EFAULT;
}

bool device_read(struct device *device, const rdmalloc_keys *keys, const void *addr, size_t length, void *into) {
    io_uring_prep_write_fixed(io_uring_get_sqe(&device->ring), device->file, addr, length, 0, keys->lkey);
    if (!complete(device, length)) return false;
    EXPECT_EQ(pread(device->file, into, length, 0), length);
    return true;
}

bool device_write(struct device *device, const rdmalloc_keys *keys, void *addr, size_t length, const void *from) {
    EXPECT_EQ(pwrite(device->file, from, length, 0), length);
    io_uring_prep_read_fixed(io_uring_get_sqe(&device->ring), device->file, addr, length, 0, keys->lkey);
    return complete(device, length);
}
