/* What is special about io_uring as a backend. */
#include "uring.h"

#include <sys/mman.h>
#include <unistd.h>

static void *free_and_trim(void *block) {
    free(block);
    malloc_trim(0);
    return NULL;
}

POLICY_CASE(other_threads_free_the_buffers_of_a_single_issuer_ring) {
    struct rig rig = {.device = uring_create(IORING_SETUP_SINGLE_ISSUER)};
    EXPECT_OK(device_open_domain(rig.device, OPTIONS(.reuse = reuse, .flags = RDMALLOC_DEFER), &rig.domain));
    FOR_EACH_SIZE(size) {
        for (int round = 0; round < 3; round++) {
            char *block = malloc(size);
            expect_transfers(rig, block, size);
            on_another_thread(free_and_trim, block);
            if (round) EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        }
    }
    EXPECT_EQ(stats_of(rig).failed_deregistrations, 0);
    EXPECT_THAT(stats_of(rig).pinned_bytes, <=, 4 * MIB);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

static void *use_another_ring(void *unused) {
    keys_of(open_rig(NULL), malloc(64), 64, LOCAL);
    return unused;
}

/* So many regions wait that other threads are asked to help. */
CASE(a_thread_that_has_a_ring_of_its_own_leaves_a_single_issuer_ring_alone) {
    struct rig rig = {.device = uring_create(IORING_SETUP_SINGLE_ISSUER)};
    char *blocks[200];
    EXPECT_OK(device_open_domain(rig.device, NULL, &rig.domain));
    for (size_t i = 0; i < COUNT(blocks); i++) keys_of(rig, blocks[i] = malloc(64), 64, LOCAL);
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    on_another_thread(use_another_ring, NULL);
    EXPECT_EQ(stats_of(rig).failed_deregistrations, 0);
}

POLICY_CASE(a_domain_keeps_to_its_slots_of_the_programs_table) {
    struct rig rig = {.device = device_create()};
    char *own = memset(map_pages(NULL, 4096), 3, 4096);
    EXPECT_EQ(io_uring_register_buffers_sparse(&rig.device->ring, 16), 0);
    EXPECT_EQ(io_uring_register_buffers_update_tag(&rig.device->ring, 3, &(struct iovec){own, 4096}, NULL, 1), 1);
    EXPECT_ERROR(device_open_domain(rig.device, NULL, &rig.domain), EBUSY, "table");
    EXPECT_OK(rdmalloc_domain_open_io_uring(rig.device->ring.ring_fd, 4, 4, OPTIONS(.reuse = reuse), &rig.domain));
    for (int i = 0; i < 50; i++) {
        char *block = marked_block(100, i);
        rdmalloc_keys keys = keys_of(rig, block, 100, REMOTE);
        EXPECT(keys.lkey >= 4 && keys.lkey < 8 && device_sees(rig, &keys, block, 100, i));
    }
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
    EXPECT(device_sees(rig, &(rdmalloc_keys){.lkey = 3}, own, 4096, 3));
}

CASE(closing_removes_the_table) {
    struct rig rig = open_rig(NULL);
    char *block = malloc(MIB);
    rdmalloc_keys keys = keys_of(rig, block, MIB, LOCAL);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
    EXPECT(!key_opens(rig, &keys, block));
    EXPECT_EQ(io_uring_register_buffers_sparse(&rig.device->ring, 1), 0);
}

CASE(the_largest_region_is_what_the_kernel_takes) {
    struct rig rig = open_rig(NULL);
    rdmalloc_lease lease;
    EXPECT_EQ(stats_of(rig).max_region_length, GIB);
    EXPECT_THAT(stats_of(rig).max_regions, <=, 16384);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(GIB + 1), GIB + 1, LOCAL, &lease), EMSGSIZE, "");
}

CASE(what_is_not_a_ring_is_refused) {
    rdmalloc_domain *domain;
    int ring = device_create()->ring.ring_fd;
    EXPECT_ERROR(rdmalloc_domain_open_io_uring(-1, 0, 0, NULL, &domain), EBADF, "");
    EXPECT_THAT(rdmalloc_domain_open_io_uring(STDIN_FILENO, 0, 0, NULL, &domain), >, 0);
    EXPECT_ERROR(rdmalloc_domain_open_io_uring(ring, UINT32_MAX, 2, NULL, &domain), EINVAL, "slot");
    EXPECT_EQ(heap_stats().domains, 0);
}

CASE(a_guard_page_beside_the_range_is_left_out) {
    struct rig rig = open_rig(NULL);
    char *block = aligned_alloc(page_size(), MIB);
    EXPECT_EQ(mprotect(block, page_size(), PROT_NONE), 0);
    expect_transfers(rig, block + MIB / 2, 4 * KIB);
}
