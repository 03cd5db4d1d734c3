/* One pool on a NIC and an io_uring ring at once. */
#include "nic.h"

#include <liburing.h>
#include <sys/mman.h>

enum { BLOCKS = 1000 };

static struct io_uring ring;
static int file;

static void run_on_the_ring(int opcode, const rdmalloc_lease *lease, void *block, unsigned length) {
    struct io_uring_sqe *request = io_uring_get_sqe(&ring);
    struct io_uring_cqe *completion;
    io_uring_prep_rw(opcode, request, file, block, length, 0);
    request->buf_index = lease->keys.lkey;
    EXPECT(io_uring_submit(&ring) == 1 && !io_uring_wait_cqe(&ring, &completion));
    EXPECT_EQ(completion->res, length);
    io_uring_cqe_seen(&ring, completion);
}

/* As a storage server: a client writes each request into a block, and the ring stores it and reads it back. */
CASE(a_thousand_blocks_cost_no_registration_beyond_the_pools_growth) {
    static char *blocks[BLOCKS];
    struct rig nic = open_rig(NULL), disk = {0};
    rdmalloc_pool *pool;
    int error = -io_uring_queue_init(4, &ring, 0);
    if (error == ENOSYS || error == EPERM) case_skip("no io_uring here: %s", strerror(error));
    EXPECT(!error && (file = memfd_create("disk", 0)) >= 0);
    EXPECT_OK(rdmalloc_domain_open_io_uring(ring.ring_fd, 0, 0, NULL, &disk.domain));
    EXPECT_OK(rdmalloc_pool_open(nic.domain, POOL_OPTIONS(.access = REMOTE, .initial_bytes = MIB), &pool));
    EXPECT_OK(rdmalloc_pool_attach(pool, disk.domain, LOCAL));

    for (size_t i = 0; i < BLOCKS; i++) EXPECT_OK(rdmalloc_pool_alloc(pool, 4 * KIB, 0, (void **)&blocks[i], NULL));
    for (size_t i = 0; i < BLOCKS; i++) {
        char *answer = blocks[(i + 1) % BLOCKS];
        rdmalloc_lease leases[] = {lease_of(nic, blocks[i], 512, REMOTE), lease_of(disk, blocks[i], 512, LOCAL),
                                   lease_of(disk, answer, 512, LOCAL)};
        memset(nic.device->peer, 1 + i % 255, 512);
        EXPECT_EQ(peer_does(nic, IBV_WR_RDMA_WRITE, &leases[0].keys, blocks[i], 512), IBV_WC_SUCCESS);
        run_on_the_ring(IORING_OP_WRITE_FIXED, &leases[1], blocks[i], 512);
        run_on_the_ring(IORING_OP_READ_FIXED, &leases[2], answer, 512);
        EXPECT(all_bytes_are(answer, 512, 1 + i % 255));
        for (size_t lease = 0; lease < COUNT(leases); lease++) rdmalloc_release(&leases[lease]);
    }
    /* The chunks have 1, 1 and 2 MiB. */
    EXPECT(stats_of(nic).registrations == 3 && stats_of(disk).registrations == 3);
    EXPECT(stats_of(nic).hits == BLOCKS && stats_of(disk).hits == 2 * BLOCKS);

    rdmalloc_keys keys;
    EXPECT_OK(rdmalloc_pool_keys(pool, blocks[0], &keys));
    for (size_t i = 0; i < BLOCKS; i++) free(blocks[i]);
    EXPECT_EQ(rdmalloc_pool_trim(pool), 4 * MIB);
    EXPECT_EQ(peer_does(nic, IBV_WR_RDMA_WRITE, &keys, keys.addr, 512), IBV_WC_REM_ACCESS_ERR);
}
