/* Bad input gives an errno value and a text, and changes nothing. */
#include "rig.h"

#include <sys/mman.h>
#include <sys/uio.h>

POLICY_CASE(a_bad_acquire_changes_nothing) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = marked_block(MIB, 1), *hole = map_pages(NULL, 2 * MIB);
    rdmalloc_keys keys = keys_of(rig, block, MIB, LOCAL);
    rdmalloc_lease lease;
    EXPECT_ERROR(rdmalloc_acquire(NULL, block, 1, LOCAL, &lease), EINVAL, "domain");
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, block, 1, LOCAL, NULL), EINVAL, "lease");
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, block, SIZE_MAX, LOCAL, &lease), EINVAL, "wrap");
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, block + 9, -(size_t)8, LOCAL, &lease), EINVAL, "wrap");
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, (void *)(UINTPTR_MAX - 9), 20, LOCAL, &lease), EINVAL, "wrap");
    for (unsigned bit = 4; bit < 32; bit++)
        if (bit != 20) EXPECT_ERROR(rdmalloc_acquire(rig.domain, block, 1, 1u << bit, &lease), EINVAL, "access");
    EXPECT_ERROR(rdmalloc_acquire_with(rig.domain, block, 1, LOCAL, 8, &lease), EINVAL, "flag");
    EXPECT_ERROR(rdmalloc_acquire_iov(rig.domain, NULL, 1, LOCAL, 0, &lease), EINVAL, "");
    EXPECT_ERROR(rdmalloc_invalidate(block, SIZE_MAX), EINVAL, "wrap");

    munmap(hole + MIB, MIB);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, hole + MIB, 1, LOCAL, &lease), EFAULT, "");
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, hole + MIB - 1, 2, LOCAL, &lease), EFAULT, "");
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, NULL, 1, LOCAL, &lease), EFAULT, "");

    rdmalloc_domain_stats stats = stats_of(rig);
    EXPECT(stats.regions == 1 && stats.registrations == 1 && !stats.deregistrations && !stats.evictions);
    EXPECT_THAT(stats.failed_registrations, <=, 3);
    EXPECT(device_sees(rig, &keys, block, MIB, 1));
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

CASE(a_zeroed_lease_stays_zero_after_a_failed_acquire_and_may_be_released) {
    struct rig rig = OPEN_RIG(.max_bytes = MIB);
    char *block = marked_block(2 * MIB, 1);
    rdmalloc_lease held = lease_of(rig, block, 1, LOCAL), lease = {0};
    EXPECT_EQ(rdmalloc_acquire(NULL, block, 1, LOCAL, &lease), EINVAL);
    EXPECT_EQ(rdmalloc_acquire(rig.domain, NULL, 1, LOCAL, &lease), EFAULT);
    EXPECT_EQ(rdmalloc_acquire(rig.domain, block, 2 * MIB, LOCAL, &lease), ENOMEM);
    EXPECT_EQ(rdmalloc_acquire_with(rig.domain, block, 1, REMOTE, RDMALLOC_ACQUIRE_TRY, &lease), EAGAIN);
    for (int again = 0; again < 2; again++) {
        EXPECT(all_bytes_are(&lease, sizeof lease, 0));
        rdmalloc_release(&lease);
        EXPECT_OK(rdmalloc_release_revoke(&lease));
    }
    EXPECT_EQ(rdmalloc_domain_close(rig.domain), EBUSY);
    rdmalloc_release(&held);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

CASE(every_call_refuses_a_null_handle) {
    rdmalloc_lease lease;
    rdmalloc_domain *domain;
    rdmalloc_pool *pool;
    void *block = &lease;
    EXPECT_ERROR(rdmalloc_domain_open(NULL, NULL, NULL, &domain), EINVAL, "backend");
    EXPECT_ERROR(rdmalloc_domain_open(&(rdmalloc_backend){.size = sizeof(rdmalloc_backend)}, NULL, NULL, &domain),
                 EINVAL, "backend");
    EXPECT_ERROR(rdmalloc_domain_open_verbs(NULL, NULL, &domain), EINVAL, "");
    EXPECT_ERROR(device_open_domain(device_create(), NULL, NULL), EINVAL, "");
    EXPECT_ERROR(rdmalloc_domain_flush(NULL), EINVAL, "domain");
    EXPECT_ERROR(rdmalloc_domain_progress(NULL), EINVAL, "domain");
    EXPECT_ERROR(rdmalloc_domain_close(NULL), EINVAL, "domain");
    EXPECT_ERROR(rdmalloc_domain_set_limits(NULL, OPTIONS()), EINVAL, "domain");
    EXPECT_ERROR(rdmalloc_acquire_iov(NULL, &(struct iovec){block, 1}, 1, 0, 0, &lease), EINVAL, "domain");
    EXPECT_ERROR(rdmalloc_release_revoke(NULL), EINVAL, "lease");
    EXPECT_ERROR(rdmalloc_pool_open(NULL, NULL, &pool), EINVAL, "domain");
    EXPECT_ERROR(rdmalloc_pool_alloc(NULL, 1, 0, &block, NULL), EINVAL, "pool");
    EXPECT_ERROR(rdmalloc_pool_keys(NULL, block, &lease.keys), EINVAL, "pool");
    EXPECT_ERROR(rdmalloc_pool_close(NULL), EINVAL, "pool");
    EXPECT_ERROR(rdmalloc_query(malloc(1), NULL), EINVAL, "");
    EXPECT_ERROR(rdmalloc_walk_spans(NULL, NULL), EINVAL, "");
    EXPECT_ERROR(rdmalloc_walk_regions(NULL, NULL, NULL), EINVAL, "");
    EXPECT_ERROR(rdmalloc_get_stats(NULL), EINVAL, "");
    EXPECT_EQ(rdmalloc_domain_needs_progress(NULL), 0);
    rdmalloc_release(NULL);
    rdmalloc_free(NULL);
}

CASE(unknown_options_are_refused) {
    struct device *device = device_create();
    rdmalloc_domain *domain;
    EXPECT_ERROR(device_open_domain(device, OPTIONS(.reuse = 3), &domain), EINVAL, "reuse");
    EXPECT_ERROR(device_open_domain(device, OPTIONS(.flags = 1 << 9), &domain), EINVAL, "flag");
    EXPECT_OK(device_open_domain(device, NULL, &domain));
}

CASE(options_may_be_older_or_newer_than_the_library) {
    struct device *device = device_create();
    struct {
        rdmalloc_options known;
        uint64_t tail;
    } newer = {{.size = sizeof newer, .max_regions = 5}, 1};
    struct rig rig = {.device = device};
    EXPECT_ERROR(device_open_domain(device, &newer.known, &rig.domain), E2BIG, "");
    newer.tail = 0;
    EXPECT_OK(device_open_domain(device, &newer.known, &rig.domain));
    EXPECT_EQ(stats_of(rig).max_regions, 5);
    rdmalloc_options older = {.size = offsetof(rdmalloc_options, max_regions), .max_bytes = MIB, .max_regions = 5};
    rdmalloc_domain_stats stats = stats_of(open_rig(&older));
    EXPECT(stats.max_bytes == MIB && stats.max_regions != 5);
}

CASE(results_fill_no_more_than_their_size) {
    rdmalloc_span_info info;
    size_t size = offsetof(rdmalloc_span_info, block);
    memset(&info, 0xee, sizeof info);
    info.size = size;
    char *block = malloc(MIB);
    EXPECT_OK(rdmalloc_query(block, &info));
    EXPECT(overlap(info.span, info.span_length, block, 1));
    EXPECT(all_bytes_are((char *)&info + size, sizeof info - size, 0xee));
}

static void *fail_differently(void *unused) {
    EXPECT_EQ(strlen(rdmalloc_last_error()), 0);
    EXPECT_ERROR(rdmalloc_pool_close(NULL), EINVAL, "pool");
    return unused;
}

CASE(the_last_error_belongs_to_its_thread) {
    EXPECT_ERROR(rdmalloc_domain_close(NULL), EINVAL, "domain");
    on_another_thread(fail_differently, NULL);
    EXPECT(last_error_has("domain"));
}

CASE(a_size_that_overflows_gives_null_and_enomem) {
    for (volatile size_t short_by = 0; short_by < 16 * MIB; short_by = short_by * 7 + 1) {
        errno = 0;
        EXPECT(!rdmalloc_alloc(SIZE_MAX - short_by, 0) && errno == ENOMEM);
        errno = 0;
        EXPECT(!rdmalloc_alloc(SIZE_MAX - short_by, 4 * MIB) && errno == ENOMEM);
    }
    EXPECT(!rdmalloc_alloc(1, 48) && errno == EINVAL);
}
