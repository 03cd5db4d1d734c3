/* io_uring's fixed buffers, which pin pages as verbs does. A read is a write to a file in memory. */
#include "../device.h"

#include <liburing.h>
#include <sys/mman.h>

enum { SLOTS = 16384 };

_Atomic long registrations, deregistrations;
static struct io_uring ring;
static int sink_fd, free_slots[SLOTS], free_count;
static const char *sink;

void device_open(void) {
    NEED(!(errno = -io_uring_queue_init(8, &ring, 0)));
    NEED(!(errno = -io_uring_register_buffers_sparse(&ring, SLOTS)));
    for (; free_count < SLOTS; free_count++) free_slots[free_count] = free_count;
    NEED((sink_fd = memfd_create("sink", 0)) >= 0 && !ftruncate(sink_fd, LONGEST_READ));
    NEED((sink = mmap(NULL, LONGEST_READ, PROT_READ, MAP_SHARED, sink_fd, 0)) != MAP_FAILED);
}

static int fill_slot(int slot, void *addr, size_t length) {
    __u64 tag = 0;
    int result = io_uring_register_buffers_update_tag(&ring, slot, &(struct iovec){addr, length}, &tag, 1);
    return result < 0 ? -result : 0;
}

int device_register(void *addr, size_t length, struct registration *registration) {
    int error = free_count ? fill_slot(free_slots[free_count - 1], addr, length) : ENOMEM;
    if (error) return error;
    int slot = free_slots[--free_count];
    *registration = (struct registration){slot, (void *)(intptr_t)slot};
    registrations++;
    return 0;
}

void device_deregister(void *handle) {
    int slot = (int)(intptr_t)handle;
    NEED(!(errno = fill_slot(slot, NULL, 0)));
    free_slots[free_count++] = slot;
    deregistrations++;
}

const char *device_read(const void *addr, size_t length, uint32_t key) {
    struct io_uring_cqe *completion;
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring), sink_fd, addr, length, 0, (int)key);
    NEED(io_uring_submit(&ring) == 1 && !io_uring_wait_cqe(&ring, &completion) && completion->res == (int)length);
    io_uring_cqe_seen(&ring, completion);
    return sink;
}
