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

static void lease_a_little_of_each_huge_page(char *memory, bool is_touched) {
    if (!has_huge_pages("[madvise]") && !has_huge_pages("[always]")) case_skip("transparent huge pages are off");
    wait_for_the_whole_limit(&device_create()->ring);
    EXPECT_EQ(madvise(memory, 64 * MIB, MADV_HUGEPAGE), 0);
    if (is_touched) memset(memory, 1, 64 * MIB);
    struct rig rig = open_rig(NULL);
    for (char *at = memory + 4 * KIB; at < memory + 64 * MIB; at += 2 * MIB) {
        case_context("at %td", at - memory);
        rdmalloc_lease lease = lease_of(rig, at, 64, LOCAL);
        EXPECT(device_sees(rig, &lease.keys, at, 64, is_touched));
    }
}

CASE(so_do_those_on_huge_pages_that_the_program_asked_for) {
    lease_a_little_of_each_huge_page(aligned_alloc(2 * MIB, 64 * MIB), true);
}

CASE(even_if_it_has_not_touched_them) { lease_a_little_of_each_huge_page(aligned_alloc(2 * MIB, 64 * MIB), false); }

CASE(or_has_mapped_them_itself) {
    char *mapping = map_pages(NULL, 66 * MIB);
    lease_a_little_of_each_huge_page(mapping + -(uintptr_t)mapping % (2 * MIB), true);
}
