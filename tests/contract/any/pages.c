/* Guarantee 1: pages under a live region never change. */
#include "rig.h"

#include <sys/mman.h>

POLICY_CASE(a_reused_address_carries_new_bytes) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        for (int round = 0; round < 4; round++) {
            char *block = malloc(size);
            expect_transfers(rig, block, size);
            free(block);
            if (round % 2) malloc_trim(0);
        }
    }
}

POLICY_CASE(forty_sends_with_ten_trims) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    for (int round = 0; round < 40; round++) {
        char *block = malloc(40 * MIB);
        expect_transfers(rig, block, LARGE);
        free(block);
        if (round % 4 == 3) malloc_trim(0);
    }
    if (reuse == REVOKE)
        EXPECT_EQ(stats_of(rig).registrations, 40);
    else
        EXPECT_THAT(stats_of(rig).registrations, <=, 11);
}

POLICY_CASE(a_trim_spares_a_block_whose_neighbours_are_freed) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *before = marked_block(size, 1), *block = malloc(size), *after = marked_block(size, 2);
        expect_transfers(rig, block, size);
        free(before);
        free(after);
        malloc_trim(0);
        expect_transfers(rig, block, size);
        /* A region may have covered the neighbours, whose next owners must not meet stale pages. */
        char *next = malloc(size);
        expect_transfers(rig, next, size);
        free(next);
        free(block);
    }
}

POLICY_CASE(realloc_leaves_no_stale_key) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        const size_t sizes[] = {size, size + size / 2 + 1, size / 3 + 1, size};
        for (size_t i = 0; i < COUNT(sizes); i++) {
            block[0] = 77;
            EXPECT(block = realloc(block, sizes[i]));
            EXPECT_EQ(block[0], 77);
            expect_transfers(rig, block, sizes[i]);
        }
        free(block);
    }
}

POLICY_CASE(calloc_zeroes_the_pages_that_the_device_holds) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        expect_transfers(rig, block, size);
        free(block);
        EXPECT(block = calloc(1, size));
        EXPECT(is_marked(block, size, 0));
        rdmalloc_keys keys = keys_of(rig, block, size, LOCAL);
        EXPECT(device_sees(rig, &keys, block, size, 0));
        expect_transfers(rig, block, size);
        free(block);
    }
}

POLICY_CASE(invalidate_lets_the_program_discard_its_pages) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_SIZES_IN(size, page_size(), SIZE_MAX) {
        size_t length = size & -page_size();
        char *block = valloc(size);
        rdmalloc_lease lease = lease_of(rig, block, size, LOCAL);
        rdmalloc_keys keys = lease.keys;
        EXPECT_ERROR(rdmalloc_invalidate(block + size / 2, 1), EBUSY, "lease");
        EXPECT(key_opens(rig, &keys, block));
        rdmalloc_release(&lease);
        EXPECT_OK(rdmalloc_invalidate(block, length));
        EXPECT(!key_opens(rig, &keys, block));
        EXPECT_EQ(madvise(block, length, MADV_DONTNEED), 0);
        expect_transfers(rig, block, size);
        free(block);
    }
}

static void use_the_heap_but_not_the_domain(void *domain) {
    rdmalloc_lease lease;
    char *block = marked_block(MIB, 1);
    EXPECT_THAT(rdmalloc_acquire(domain, block, MIB, LOCAL, &lease), >, 0);
    EXPECT(last_error_has("fork"));
    EXPECT_THAT(rdmalloc_domain_flush(domain), >, 0);
    free(block);
    malloc_trim(0);
}

POLICY_CASE(a_child_deregisters_nothing) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = marked_block(MIB, 3);
    rdmalloc_keys keys = keys_of(rig, block, MIB, LOCAL);
    in_a_child(use_the_heap_but_not_the_domain, rig.domain);
    EXPECT(device_sees(rig, &keys, block, MIB, 3));
}
