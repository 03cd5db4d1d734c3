/* What transports need: exact keys, fences, calls that do not block, and lists of buffers. */
#include "rig.h"

#include <sys/mman.h>
#include <sys/uio.h>

POLICY_CASE(an_exact_key_covers_only_the_bytes_asked) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_SIZES_IN(size, 24, SIZE_MAX) {
        char *block = malloc(size), *slice = block + 5;
        size_t length = size / 2;
        keys_of(rig, block, size, REMOTE);
        rdmalloc_lease exact = lease_with(rig, slice, length, REMOTE, RDMALLOC_ACQUIRE_EXACT);
        EXPECT(exact.keys.addr == slice && exact.keys.length == length);
        EXPECT(key_opens(rig, &exact.keys, slice) && key_opens(rig, &exact.keys, slice + length - 1));
        EXPECT(!key_opens(rig, &exact.keys, slice - 1) && !key_opens(rig, &exact.keys, slice + length));
        rdmalloc_release(&exact);
        free(block);
    }
}

POLICY_CASE(revoking_an_exact_key_spares_other_leases_of_the_same_bytes) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = marked_block(size, 6);
        rdmalloc_lease exact = lease_with(rig, block, size, REMOTE, RDMALLOC_ACQUIRE_EXACT);
        rdmalloc_lease twin = lease_with(rig, block, size, REMOTE, RDMALLOC_ACQUIRE_EXACT);
        rdmalloc_lease plain = lease_of(rig, block, size, REMOTE);
        rdmalloc_keys keys = exact.keys;
        EXPECT_OK(rdmalloc_release_revoke(&exact));
        EXPECT(!key_opens(rig, &keys, block));
        EXPECT(device_sees(rig, &twin.keys, block, size, 6) && device_sees(rig, &plain.keys, block, size, 6));
        EXPECT_OK(rdmalloc_release_revoke(&twin));
        rdmalloc_release(&plain);
        free(block);
    }
}

POLICY_CASE(a_shared_key_cannot_be_revoked) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        rdmalloc_lease first = lease_of(rig, block, size, REMOTE), second = lease_of(rig, block, size, REMOTE);
        rdmalloc_keys keys = first.keys;
        EXPECT_ERROR(rdmalloc_release_revoke(&first), EBUSY, "lease");
        rdmalloc_release(&second);
        EXPECT_OK(rdmalloc_domain_flush(rig.domain));
        EXPECT(key_opens(rig, &keys, block));
        EXPECT_OK(rdmalloc_release_revoke(&first));
        EXPECT(!key_opens(rig, &keys, block));
        free(block);
    }
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

POLICY_CASE(a_try_is_a_hit_or_eagain) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rdmalloc_lease lease;
    FOR_EACH_SIZE(size) {
        char *block = marked_block(size, 8);
        EXPECT_OK(rdmalloc_domain_flush(rig.domain));
        uint64_t registrations = stats_of(rig).registrations;
        EXPECT_ERROR(rdmalloc_acquire_with(rig.domain, block, size, LOCAL, RDMALLOC_ACQUIRE_TRY, &lease), EAGAIN, "");
        EXPECT_EQ(stats_of(rig).registrations, registrations);
        keys_of(rig, block, size, LOCAL);
        lease = lease_with(rig, block, size, LOCAL, RDMALLOC_ACQUIRE_TRY);
        EXPECT(device_sees(rig, &lease.keys, block, size, 8));
        rdmalloc_release(&lease);
        EXPECT_EQ(rdmalloc_acquire_with(rig.domain, block, size, REMOTE, RDMALLOC_ACQUIRE_TRY, &lease), EAGAIN);
        free(block);
    }
    EXPECT_EQ(rdmalloc_acquire_with(rig.domain, &rig, 1, LOCAL, RDMALLOC_ACQUIRE_TRY, &lease), EAGAIN);
}

CASE(progress_deregisters_only_what_is_freed) {
    struct rig rig = OPEN_RIG(.reuse = REVOKE, .flags = RDMALLOC_DEFER);
    FOR_EACH_SIZE(size) {
        char *live = malloc(size), *freed = malloc(size);
        rdmalloc_keys live_keys = keys_of(rig, live, size, LOCAL), freed_keys = keys_of(rig, freed, size, LOCAL);
        EXPECT_EQ(rdmalloc_domain_needs_progress(rig.domain), 0);
        free(freed);
        EXPECT_EQ(rdmalloc_domain_needs_progress(rig.domain), 1);
        EXPECT_THAT(stats_of(rig).waiting_bytes, >=, size);
        EXPECT(key_opens(rig, &freed_keys, freed));
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        EXPECT_EQ(rdmalloc_domain_needs_progress(rig.domain), 0);
        EXPECT_EQ(stats_of(rig).waiting_bytes, 0);
        EXPECT(key_opens(rig, &live_keys, live) && !key_opens(rig, &freed_keys, freed));
    }
}

POLICY_CASE(a_list_is_all_or_nothing) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char stack[100], *pages = map_pages(NULL, MIB);
    struct iovec buffers[] = {{malloc(10), 10}, {NULL, 0}, {stack, sizeof stack}, {malloc(MIB), MIB}, {pages, 99}};
    rdmalloc_lease leases[COUNT(buffers)];
    EXPECT_OK(rdmalloc_acquire_iov(rig.domain, buffers, 0, LOCAL, 0, leases));
    EXPECT_OK(rdmalloc_acquire_iov(rig.domain, buffers, COUNT(buffers), LOCAL, 0, leases));
    for (size_t i = 0; i < COUNT(buffers); i++) {
        if (buffers[i].iov_len) device_marks(rig, &leases[i].keys, buffers[i].iov_base, buffers[i].iov_len, i);
        if (buffers[i].iov_len) EXPECT(is_marked(buffers[i].iov_base, buffers[i].iov_len, i));
        rdmalloc_release(&leases[i]);
    }
    munmap(pages, MIB);
    EXPECT_ERROR(rdmalloc_acquire_iov(rig.domain, buffers, COUNT(buffers), LOCAL, 0, leases), EFAULT, "");
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

POLICY_CASE(ten_thousand_little_buffers_in_64_regions) {
    enum { BUFFERS = 10000 };
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_regions = 64);
    struct iovec *buffers = malloc(BUFFERS * sizeof *buffers);
    rdmalloc_lease *leases = malloc(BUFFERS * sizeof *leases);
    for (size_t i = 0; i < BUFFERS; i++) buffers[i] = (struct iovec){marked_block(4096, i), 4096};
    if (reuse == KEEP) {
        EXPECT_OK(rdmalloc_acquire_iov(rig.domain, buffers, BUFFERS, LOCAL, 0, leases));
        EXPECT_THAT(stats_of(rig).regions, <=, 64);
        for (size_t i = 0; i < BUFFERS; i += 97)
            EXPECT(device_sees(rig, &leases[i].keys, buffers[i].iov_base, 4096, i));
        for (size_t i = 0; i < BUFFERS; i++) rdmalloc_release(&leases[i]);
    } else {
        EXPECT_ERROR(rdmalloc_acquire_iov(rig.domain, buffers, BUFFERS, LOCAL, 0, leases), ENOMEM, "64");
    }
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}
