/* Guarantee 5: any pointer that the backend accepts works. */
#include "rig.h"

#include <sys/mman.h>

static void expect_exact_and_uncached(struct rig rig, char *start, size_t length) {
    size_t regions = stats_of(rig).regions;
    rdmalloc_keys keys = keys_of(rig, start, length, LOCAL);
    EXPECT(keys.addr == start && keys.length == length);
    /* A release leaves its deregistration to the background thread if that happens to have the backend. */
    EXPECT_SOON(stats_of(rig).regions == regions);
    EXPECT(!key_opens(rig, &keys, start));
    expect_transfers(rig, start, length);
    EXPECT_SOON(stats_of(rig).regions == regions);
}

POLICY_CASE(a_stack) {
    char buffer[9000];
    expect_exact_and_uncached(OPEN_RIG(.reuse = reuse), buffer + 3, sizeof buffer - 3);
}

static void *transfer_thread_storage(void *rig) {
    static __thread char buffer[300];
    expect_exact_and_uncached(*(struct rig *)rig, buffer, sizeof buffer);
    return NULL;
}

POLICY_CASE(thread_local_storage) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    on_another_thread(transfer_thread_storage, &rig);
}

POLICY_CASE(a_mapping_that_is_replaced) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *pages = map_pages(NULL, size + 5);
        expect_exact_and_uncached(rig, pages + 5, size);
        expect_transfers(rig, map_pages(pages, size + 5) + 5, size);
        munmap(pages, size + 5);
    }
}

/* Two blocks of which the second starts where the first ends. */
static char *adjacent_blocks(size_t size, char **second) {
    for (int tries = 0; tries < 1000; tries++) {
        char *a = malloc(size), *b = malloc(size), *first = a < b ? a : b;
        *second = a < b ? b : a;
        if (first + malloc_usable_size(first) == *second) return first;
    }
    FAIL("no two blocks are adjacent");
}

POLICY_CASE(a_range_across_two_blocks) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_SIZES_IN(size, 24, 2 * MIB) {
        char *second, *first = adjacent_blocks(size, &second);
        rdmalloc_lease lease = lease_of(rig, second - 8, 16, REMOTE);
        rdmalloc_keys keys = lease.keys;
        EXPECT(keys.addr == second - 8 && keys.length == 16);
        mark(second - 8, 16, 4);
        free(first);
        free(second);
        malloc_trim(0);
        EXPECT(!allocate_over(second - 8, 16, size));
        EXPECT(device_sees(rig, &keys, second - 8, 16, 4));
        rdmalloc_release(&lease);
        EXPECT(!key_opens(rig, &keys, second));
    }
}

POLICY_CASE(a_zero_length_has_zero_keys) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    const void *addresses[] = {NULL, &rig, malloc(1), malloc(MIB), (void *)UINTPTR_MAX};
    for (size_t i = 0; i < COUNT(addresses); i++) {
        rdmalloc_lease lease;
        memset(&lease, 0xee, sizeof lease);
        EXPECT_OK(rdmalloc_acquire(rig.domain, addresses[i], 0, REMOTE, &lease));
        EXPECT(!lease.keys.lkey && !lease.keys.rkey && !lease.keys.handle && !lease.keys.length);
        rdmalloc_release(&lease);
    }
    EXPECT_EQ(stats_of(rig).registrations, 0);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}
