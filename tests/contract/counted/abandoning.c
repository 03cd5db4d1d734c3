/* The calls for destructors, which end an adoption or a domain whatever holds it up. */
#include "adopting.h"
#include "ledger.h"

static void expect_not_adopted(struct rig rig, char *start) {
    EXPECT_ERROR(rdmalloc_query_adopted(start, 1, ADOPT_OPTIONS()), ENOENT, "adopted");
    EXPECT(keys_of(rig, start, 1, LOCAL).lkey != keys_of(rig, start, 1, LOCAL).lkey);
}

CASE(a_range_is_abandoned_whatever_holds_its_regions_up) {
    enum { DEFERRED, DELAYED, FAILED, LEASED, NOTHING };
    char *start = inaccessible(MIB);
    for (int obstacle = DEFERRED; obstacle <= NOTHING; obstacle++) {
        case_context("obstacle %d", obstacle);
        struct rig rig = OPEN_RIG(.flags = obstacle == DEFERRED ? RDMALLOC_DEFER : 0);
        EXPECT_OK(rdmalloc_adopt(start, MIB, NULL));
        rdmalloc_keys old = keys_of(rig, start, 1, LOCAL);
        rdmalloc_lease lease = obstacle == LEASED ? lease_of(rig, start, 1, LOCAL) : (rdmalloc_lease){0};
        rig.device->dereg_error = obstacle == DELAYED ? EAGAIN : obstacle == FAILED ? EIO : 0;
        EXPECT_OK(rdmalloc_abandon(start));
        EXPECT_EQ(entry_of(rig, &old)->live, obstacle != NOTHING);
        rig.device->dereg_error = 0;
        expect_not_adopted(rig, start);
        rdmalloc_release(&lease);
        EXPECT_OK(rdmalloc_domain_close(rig.domain));
        EXPECT_EQ(rig.device->regions, 0);
    }
    EXPECT_ERROR(rdmalloc_abandon(start), ENOENT, "adopted");
}

CASE(a_range_that_is_abandoned_under_its_pool_ends_with_that) {
    struct rig rig = OPEN_RIG();
    char *start = inaccessible(MIB);
    rdmalloc_pool *pool;
    EXPECT_OK(rdmalloc_adopt(start, MIB, NULL));
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.adopted = start), &pool));
    EXPECT_OK(rdmalloc_abandon(start));
    EXPECT_OK(rdmalloc_query_adopted(start, 1, ADOPT_OPTIONS()));
    EXPECT_OK(rdmalloc_pool_close(pool));
    expect_not_adopted(rig, start);
}

static int count_retirement(void *count, const rdmalloc_keys *keys, void *data) {
    (void)keys, (void)data;
    ++*(_Atomic int *)count;
    return 0;
}

CASE(an_abandoned_domain_calls_neither_its_backend_nor_its_hooks) {
    static _Atomic int retirements;
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_BACKGROUND);
    rdmalloc_hooks hooks = {.size = sizeof hooks, .on_retire = count_retirement};
    EXPECT_OK(rdmalloc_domain_set_hooks(rig.domain, &hooks, &retirements));
    char *delayed = malloc(MIB), *leased = malloc(MIB);
    keys_of(rig, delayed, MIB, REMOTE);
    rdmalloc_lease lease = lease_of(rig, leased, MIB, REMOTE);
    rig.device->dereg_error = EAGAIN;
    EXPECT_ERROR(rdmalloc_domain_abandon(rig.domain), EBUSY, "lease");

    size_t calls = rig.device->calls + retirements;
    rdmalloc_release(&lease);
    free(delayed);
    free(leased);
    rdmalloc_trim();
    EXPECT_EQ(rig.device->calls + retirements, calls);
    EXPECT_THAT(heap_stats().waiting_bytes, >, 0);
}
