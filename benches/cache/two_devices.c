/* Blocks that go both to the device and through an io_uring ring, as a storage server's do. */
#include "scenarios.h"

#include <liburing.h>
#include <stdbool.h>

enum { LONGEST = 16 << 10, SENT = 64 };

static struct io_uring ring;
static rdmalloc_domain *ring_domain;
static int file;

/* True if the ring wrote other bytes than the block has. */
static int write_is_corrupt(char *block, size_t length) {
    char seen[SENT];
    rdmalloc_lease lease;
    struct io_uring_cqe *done;
    NEED_RDMALLOC(rdmalloc_acquire(ring_domain, block, length, RDMALLOC_LOCAL_WRITE, &lease));
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring), file, block, SENT, 0, (int)lease.keys.lkey);
    NEED(io_uring_submit_and_wait(&ring, 1) == 1 && !io_uring_peek_cqe(&ring, &done) && done->res == SENT);
    io_uring_cqe_seen(&ring, done);
    rdmalloc_release(&lease);
    return pread(file, seen, SENT, 0) != SENT || memcmp(seen, block, SENT);
}

static long all_registrations(void) {
    rdmalloc_domain_stats stats = {.size = sizeof stats};
    NEED_RDMALLOC(rdmalloc_domain_get_stats(ring_domain, &stats));
    return registrations + (long)stats.registrations;
}

static void use_on_both(size_t count, bool is_pooled) {
    rdmalloc_pool *pool = NULL;
    char **blocks = calloc(count, sizeof *blocks);
    NEED(blocks && !(errno = -io_uring_queue_init(8, &ring, 0)) && (file = memfd_create("disk", 0)) >= 0);
    NEED_RDMALLOC(rdmalloc_domain_open_io_uring(ring.ring_fd, 0, 0, NULL, &ring_domain));
    if (is_pooled) NEED_RDMALLOC(rdmalloc_pool_open(cache.domain, NULL, &pool));
    if (is_pooled) NEED_RDMALLOC(rdmalloc_pool_attach(pool, ring_domain, RDMALLOC_LOCAL_WRITE));
    for (size_t i = 0; i < count; i++) {
        size_t length = SENT + i * (LONGEST - SENT) / count;
        if (is_pooled) NEED_RDMALLOC(rdmalloc_pool_alloc(pool, length, 0, (void **)&blocks[i], NULL));
        NEED(is_pooled || (blocks[i] = malloc(length)));
        memset(blocks[i], (int)(1 + i % 255), length);
    }
    long growth = all_registrations();
    int corrupt = 0;
    for (size_t i = 0; i < count; i++) {
        hold held;
        acquire(blocks[i], SENT, &held);
        corrupt += memcmp(device_read(blocks[i], SENT, held.keys.lkey), blocks[i], SENT) != 0;
        corrupt += write_is_corrupt(blocks[i], SENT);
        release(&held);
    }
    printf("registrations=%ld growth=%ld corrupt=%d\n", all_registrations(), growth, corrupt);
}

void two_devices_from_a_pool(size_t blocks) { use_on_both(blocks, true); }
void two_devices_from_malloc(size_t blocks) { use_on_both(blocks, false); }
