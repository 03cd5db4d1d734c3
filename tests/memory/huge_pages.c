/* io_uring charges an ordinary user for whole huge pages, and for all processes together. */
#include "uring.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

static bool has_huge_pages(const char *mode) {
    char text[100] = "";
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "r");
    return file && fgets(text, sizeof text, file) && strstr(text, mode);
}

/* What earlier cases pinned is charged for a moment after their exit. */
static void wait_for_the_whole_limit(struct io_uring *ring) {
    struct iovec most = {map_pages(NULL, 7500 * KIB), 7500 * KIB};
    EXPECT_EQ(madvise(most.iov_base, most.iov_len, MADV_NOHUGEPAGE), 0);
    EXPECT_SOON(!io_uring_register_buffers(ring, &most, 1));
    EXPECT_EQ(io_uring_unregister_buffers(ring), 0);
}

CASE(ranks_share_the_memlock_limit) {
    setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "4", 1);
    open_rig(NULL);
    EXPECT_EQ(stats_of((struct rig){0}).max_bytes, 6 * MIB / 4);
}

CASE(a_huge_page_counts_once_however_many_regions_touch_it) {
    if (!has_huge_pages("[madvise]") && !has_huge_pages("[always]")) case_skip("transparent huge pages are off");
    wait_for_the_whole_limit(&device_create()->ring);
    /* The budget takes two huge pages, and the limit a third while one is evicted. */
    EXPECT_EQ(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){7 * MIB, 7 * MIB}), 0);
    EXPECT_OK(rdmalloc_set("RDMALLOC_HUGE_PAGES", "on"));
    struct rig rig = open_rig(NULL);
    char *block = memset(aligned_alloc(2 * MIB, 32 * MIB), 1, 32 * MIB);
    for (size_t page = 0; page < 16; page++) {
        for (size_t i = 0; i < 2; i++) {
            rdmalloc_lease lease = lease_with(rig, block + page * 2 * MIB + i * MIB, 1, LOCAL, RDMALLOC_ACQUIRE_EXACT);
            rdmalloc_release(&lease);
        }
        EXPECT_EQ(stats_of(rig).regions, 2 * (page ? 2 : 1));
    }
    EXPECT_EQ(stats_of(rig).failed_registrations, 0);
}

CASE(small_leases_on_many_huge_pages_fit_in_the_limit) {
    if (!has_huge_pages("[madvise]") && !has_huge_pages("[always]")) case_skip("transparent huge pages are off");
    wait_for_the_whole_limit(&device_create()->ring);
    EXPECT_OK(rdmalloc_set("RDMALLOC_HUGE_PAGES", "on"));
    char *arrays[64];
    for (size_t i = 0; i < COUNT(arrays); i++) arrays[i] = memset(aligned_alloc(2 * MIB, 2 * MIB), 1, 2 * MIB);
    struct rig rig = open_rig(NULL);
    for (size_t i = 0; i < COUNT(arrays); i++) {
        case_context("array %zu", i);
        rdmalloc_lease lease = lease_of(rig, arrays[i], 4 * KIB, LOCAL);
        EXPECT(device_sees(rig, &lease.keys, arrays[i], 4 * KIB, 1));
    }
}
