/* A lease's clone has its keys, and a life of its own. */
#include "rig.h"

static rdmalloc_lease clone_of(const rdmalloc_lease *lease) {
    rdmalloc_lease clone;
    EXPECT_OK(rdmalloc_lease_clone(lease, &clone));
    EXPECT(!memcmp(&clone.keys, &lease->keys, sizeof clone.keys));
    return clone;
}

static void *release_it(void *lease) {
    rdmalloc_release(lease);
    return NULL;
}

static void *replace_by_its_clone(void *lease) {
    rdmalloc_lease original = *(rdmalloc_lease *)lease;
    EXPECT_OK(rdmalloc_lease_clone(lease, lease));
    return release_it(&original);
}

static void expect_clones_to_last(struct rig rig, void *addr, size_t length, unsigned flags) {
    mark(addr, length, 5);
    /* The second lease is a hit, wherever there can be one. */
    for (int round = 0; round < 2; round++) {
        rdmalloc_lease lease = lease_with(rig, addr, length, LOCAL, flags);
        rdmalloc_domain_stats before = stats_of(rig);
        rdmalloc_lease clone = clone_of(&lease), third = clone_of(&clone);
        rdmalloc_release(&lease);
        on_another_thread(release_it, &third);
        on_another_thread(replace_by_its_clone, &clone);
        EXPECT(device_sees(rig, &clone.keys, addr, length, 5));
        EXPECT(stats_of(rig).registrations == before.registrations);
        EXPECT_EQ(rdmalloc_domain_close(rig.domain), EBUSY);
        rdmalloc_release(&clone);
    }
}

POLICY_CASE(any_memory_can_be_cloned) {
    static char data[5000];
    char stack[100];
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rdmalloc_pool *pool;
    void *pooled;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.access = LOCAL), &pool));
    EXPECT_OK(rdmalloc_pool_alloc(pool, 100, 0, &pooled, NULL));
    expect_clones_to_last(rig, pooled, 100, 0);
    free(pooled);
    EXPECT_OK(rdmalloc_pool_close(pool));
    char *adopted = map_pages(NULL, LARGE);
    EXPECT_OK(rdmalloc_adopt(adopted, LARGE, NULL));
    for (unsigned flags = 0; flags <= RDMALLOC_ACQUIRE_EXACT; flags++) {
        expect_clones_to_last(rig, adopted, LARGE, flags);
        expect_clones_to_last(rig, stack, sizeof stack, flags);
        expect_clones_to_last(rig, data, sizeof data, flags);
        expect_clones_to_last(rig, map_pages(NULL, LARGE), LARGE, flags);
        FOR_EACH_SIZE(size) expect_clones_to_last(rig, malloc(size), size, flags);
    }
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

POLICY_CASE(a_clone_of_freed_memory_holds_it_back) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = marked_block(size, 6);
        keys_of(rig, block, size, REMOTE);
        rdmalloc_lease hit = lease_of(rig, block, size, REMOTE);
        free(block);
        rdmalloc_lease clone = clone_of(&hit);
        rdmalloc_release(&hit);
        EXPECT_OK(rdmalloc_domain_flush(rig.domain));
        rdmalloc_trim();
        expect_withheld(block, size);
        EXPECT(device_sees(rig, &clone.keys, block, size, 6));
        rdmalloc_release(&clone);
        EXPECT_OK(rdmalloc_domain_flush(rig.domain));
        EXPECT(!stats_of(rig).regions && !heap_stats().waiting_bytes);
    }
}

CASE(a_key_is_revoked_by_its_last_clone) {
    struct rig rig = open_rig(NULL);
    char stack[100] = {0};
    rdmalloc_lease lease = lease_with(rig, stack, sizeof stack, REMOTE, RDMALLOC_ACQUIRE_EXACT);
    rdmalloc_lease clone = clone_of(&lease);
    EXPECT_ERROR(rdmalloc_release_revoke(&lease), EBUSY, "clone");
    rdmalloc_release(&lease);
    EXPECT(key_opens(rig, &clone.keys, stack));
    EXPECT_OK(rdmalloc_release_revoke(&clone));
    EXPECT_EQ(stats_of(rig).regions, 0);
}

static void clone_in_vain(void *lease) {
    rdmalloc_lease clone = {0};
    EXPECT_ERROR(rdmalloc_lease_clone(lease, &clone), EPERM, "fork");
    EXPECT(all_bytes_are(&clone, sizeof clone, 0));
}

CASE(what_is_no_lease_is_cloned_as_nothing_or_refused) {
    struct rig rig = open_rig(NULL);
    rdmalloc_lease zero = {0}, clone;
    memset(&clone, 0xff, sizeof clone);
    EXPECT_OK(rdmalloc_lease_clone(&zero, &clone));
    EXPECT(all_bytes_are(&clone, sizeof clone, 0) && !rdmalloc_lease_data(&zero) && !rdmalloc_lease_data(NULL));
    EXPECT_ERROR(rdmalloc_lease_clone(NULL, &clone), EINVAL, "lease is NULL");
    EXPECT_ERROR(rdmalloc_lease_clone(&zero, NULL), EINVAL, "clone is NULL");
    rdmalloc_lease lease = lease_of(rig, malloc(MIB), MIB, LOCAL);
    in_a_child(clone_in_vain, &lease);
}

POLICY_CASE(a_range_is_retired_under_its_lease) {
    struct rig rig = OPEN_RIG(.reuse = reuse), other = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = marked_block(size, 7);
        keys_of(other, block, size, LOCAL);
        keys_of(rig, block, size, REMOTE);
        rdmalloc_lease old = lease_of(rig, block, size, REMOTE);
        EXPECT_ERROR(rdmalloc_invalidate(block, size), EBUSY, "leased");
        EXPECT_EQ(keys_of(rig, block, size, REMOTE).lkey, old.keys.lkey);

        EXPECT_OK(rdmalloc_retire(block + size - 1, 1));
        EXPECT_SOON(stats_of(other).regions == 0);
        rdmalloc_lease new = lease_of(rig, block, size, REMOTE), clone = clone_of(&old);
        rdmalloc_release(&old);
        EXPECT(new.keys.lkey != clone.keys.lkey &&stats_of(rig).regions == 2);
        EXPECT(device_sees(rig, &clone.keys, block, size, 7) && device_sees(rig, &new.keys, block, size, 7));
        rdmalloc_release(&clone);
        EXPECT_SOON(stats_of(rig).regions == 1);
        EXPECT_OK(rdmalloc_release_revoke(&new));
        free(block);
    }
}

CASE(adopted_memory_is_retired_under_a_lease_and_disowned_after_its_clone) {
    struct rig rig = open_rig(NULL);
    char *pages = map_pages(NULL, LARGE);
    EXPECT_OK(rdmalloc_adopt(pages, LARGE, NULL));
    expect_transfers(rig, pages, LARGE);
    rdmalloc_lease old = lease_of(rig, pages, LARGE, LOCAL), clone = clone_of(&old);
    rdmalloc_release(&old);
    EXPECT_OK(rdmalloc_retire(pages, LARGE));
    map_pages(pages, LARGE);
    expect_transfers(rig, pages, LARGE);
    EXPECT_ERROR(rdmalloc_disown(pages), EBUSY, "leased");
    rdmalloc_release(&clone);
    EXPECT_OK(rdmalloc_disown(pages));
    EXPECT_EQ(stats_of(rig).regions, 0);
}

CASE(a_pool_or_a_range_that_wraps_is_not_retired) {
    struct rig rig = open_rig(NULL);
    rdmalloc_pool *pool;
    void *block;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, NULL, &pool));
    EXPECT_OK(rdmalloc_pool_alloc(pool, 100, 0, &block, NULL));
    EXPECT_ERROR(rdmalloc_retire(block, 100), EBUSY, "pool");
    EXPECT_ERROR(rdmalloc_retire(block, SIZE_MAX), EINVAL, "wraps");
    EXPECT_OK(rdmalloc_retire(block, 0));
    EXPECT_EQ(stats_of(rig).regions, 1);
}
