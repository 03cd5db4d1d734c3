/* Guarantee 6, and the half of guarantee 1 that is about failure: a backend that refuses. */
#include "ledger.h"

POLICY_CASE(a_backend_that_always_refuses_fails_acquire_and_not_malloc) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    const int errors[] = {ENOMEM, ENOSPC, EAGAIN, ENOBUFS, EINVAL, EPERM, EIO};
    rdmalloc_lease lease;
    FOR_EACH_SIZE(size) {
        for (size_t i = 0; i < COUNT(errors); i++) {
            char *block = marked_block(size, 1);
            size_t calls = rig.device->calls;
            rig.device->reg_error = errors[i];
            EXPECT_ERROR(rdmalloc_acquire(rig.domain, block, size, LOCAL, &lease), errors[i], "");
            EXPECT_THAT(rig.device->calls - calls, <=, 4);
            free(block);
        }
    }
    EXPECT_EQ(stats_of(rig).failed_registrations, rig.device->calls);
    rig.device->reg_error = 0;
    expect_transfers(rig, malloc(MIB), MIB);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

POLICY_CASE(an_error_that_is_not_about_room_evicts_nothing) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rdmalloc_lease lease;
    keys_of(rig, malloc(100), 100, REMOTE);
    rig.device->reg_error = EIO;
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(MIB), MIB, LOCAL, &lease), EIO, "");
    EXPECT(rig.device->regions == 1 && rig.device->calls <= 3);
}

POLICY_CASE(pages_that_cannot_be_deregistered_are_kept_and_counted) {
    FOR_EACH_SIZE(size) {
        struct rig rig = OPEN_RIG(.reuse = reuse);
        char *block = marked_block(size, 0xa5);
        keys_of(rig, block, size, REMOTE);
        rig.device->dereg_error = EIO;
        free(block);
        EXPECT_ERROR(rdmalloc_domain_flush(rig.domain), EIO, "");
        malloc_trim(0);
        EXPECT_ERROR(rdmalloc_domain_close(rig.domain), EIO, "");
        if (reuse == REVOKE || size < CERTAINLY_SMALL) expect_withheld(block, size);
        EXPECT(is_marked(block, size, 0xa5));
        rdmalloc_domain_stats stats = stats_of(rig);
        EXPECT(stats.failed_deregistrations && stats.regions == 1 && stats.pinned_bytes >= stats.stranded_bytes);
        EXPECT_THAT(stats.stranded_bytes, >=, size);

        rig.device->dereg_error = 0;
        EXPECT_OK(rdmalloc_domain_close(rig.domain));
        EXPECT_EQ(rig.device->regions, 0);
        EXPECT_EQ(heap_stats().waiting_bytes, 0);
    }
}

POLICY_CASE(a_failed_revocation_leaves_the_lease_held) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = malloc(MIB);
    rdmalloc_lease lease = lease_with(rig, block, 100, REMOTE, RDMALLOC_ACQUIRE_EXACT);
    rig.device->dereg_error = EIO;
    EXPECT_ERROR(rdmalloc_release_revoke(&lease), EIO, "");
    rig.device->dereg_error = 0;
    EXPECT_EQ(rdmalloc_domain_close(rig.domain), EBUSY);
    EXPECT_OK(rdmalloc_release_revoke(&lease));
    EXPECT_EQ(rig.device->regions, 0);
}

POLICY_CASE(a_failed_invalidate_says_so) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = malloc(MIB);
    keys_of(rig, block, MIB, LOCAL);
    rig.device->dereg_error = EIO;
    for (int attempt = 0; attempt < 2; attempt++) EXPECT_THAT(rdmalloc_invalidate(block, MIB), >, 0);
    rig.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_invalidate(block, MIB));
    EXPECT_EQ(rig.device->regions, 0);
}

CASE(a_pool_that_cannot_register_or_deregister_says_so) {
    struct rig rig = open_rig(NULL);
    rdmalloc_pool *pool;
    void *block;
    rig.device->reg_error = EIO;
    EXPECT_ERROR(rdmalloc_pool_open(rig.domain, NULL, &pool), EIO, "");
    rig.device->reg_error = 0;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, NULL, &pool));
    rig.device->reg_error = rig.device->dereg_error = EIO;
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, 64 * MIB, 0, &block, NULL), EIO, "");
    EXPECT_ERROR(rdmalloc_pool_close(pool), EIO, "");
    rig.device->reg_error = rig.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_pool_close(pool));
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

CASE(on_demand_paging_needs_verbs) {
    rdmalloc_domain *domain;
    EXPECT_ERROR(device_open_domain(device_create(), OPTIONS(.flags = RDMALLOC_ON_DEMAND), &domain), ENOTSUP, "verbs");
}

static int state_of(void *unused, const rdmalloc_region_info *region) {
    (void)unused;
    return region->state;
}

CASE(a_region_waits_and_is_then_stranded_in_the_walk_and_the_totals) {
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER), all = {0};
    char *block = malloc(MIB);
    keys_of(rig, block, MIB, LOCAL);
    free(block);
    EXPECT(stats_of(all).waiting_bytes == MIB && !stats_of(all).stranded_bytes);
    rig.device->dereg_error = EIO;
    EXPECT_ERROR(rdmalloc_domain_progress(rig.domain), EIO, "");
    EXPECT_EQ(rdmalloc_walk_regions(rig.domain, state_of, NULL), RDMALLOC_REGION_STRANDED);
    EXPECT(!stats_of(all).waiting_bytes && stats_of(all).stranded_bytes == MIB);
    /* A trim only asks for another try, which the domain has yet to make. */
    rdmalloc_trim();
    EXPECT(rdmalloc_domain_needs_progress(rig.domain) && stats_of(all).stranded_bytes == MIB);
    EXPECT(stats_of(all).max_regions == SIZE_MAX && stats_of(all).max_region_length == SIZE_MAX);
}
