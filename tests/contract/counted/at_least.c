/* RDMALLOC_ACQUIRE_AT_LEAST: a region with more rights may serve. */
#include "ledger.h"

#include <sys/uio.h>

enum { AT_LEAST = RDMALLOC_ACQUIRE_AT_LEAST, READ = RDMALLOC_REMOTE_READ, RELAXED = RDMALLOC_RELAXED_ORDERING };

static rdmalloc_keys keys_with(struct rig rig, const void *addr, size_t length, unsigned access, unsigned flags) {
    rdmalloc_lease lease = lease_with(rig, addr, length, access, flags);
    rdmalloc_release(&lease);
    return lease.keys;
}

static void expect_only_wider_regions_serve(struct rig rig, const char *memory, size_t length) {
    for (unsigned granted = LOCAL; granted < 16; granted += 2) {
        EXPECT_OK(rdmalloc_domain_flush(rig.domain));
        uint32_t lkey = keys_of(rig, memory, length, granted).lkey;
        /* The second time it is a hit without the lock. */
        for (unsigned step = 0; step < 32; step++) {
            rdmalloc_lease lease = {0};
            unsigned asked = step % 16;
            int error =
                rdmalloc_acquire_with(rig.domain, memory, length, asked, AT_LEAST | RDMALLOC_ACQUIRE_TRY, &lease);
            EXPECT_EQ(error, asked & ~granted ? EAGAIN : 0);
            EXPECT_EQ(lease.keys.lkey, error ? 0 : lkey);
            rdmalloc_release(&lease);
        }
        EXPECT_EQ(entry_of(rig, (rdmalloc_keys[]){keys_of(rig, memory, length, 0)})->access, LOCAL);
    }
}

POLICY_CASE(a_region_serves_every_subset_of_its_rights) {
    static char data[100];
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) expect_only_wider_regions_serve(rig, malloc(size), size);
    expect_only_wider_regions_serve(rig, data, sizeof data);
    char *segment = map_pages(NULL, MIB);
    EXPECT_OK(rdmalloc_adopt(segment, MIB, NULL));
    expect_only_wider_regions_serve(rig, segment, MIB);
}

CASE(a_miss_registers_only_what_was_asked) {
    struct rig rig = OPEN_RIG();
    char *block = malloc(MIB), on_stack[9];
    keys_of(rig, block, MIB, RDMALLOC_REMOTE_WRITE);
    rdmalloc_keys cached = keys_with(rig, block, MIB, READ, AT_LEAST),
                  uncached = keys_with(rig, on_stack, 9, READ, AT_LEAST);
    EXPECT_EQ(entry_of(rig, &cached)->access, READ | LOCAL);
    EXPECT_EQ(entry_of(rig, &uncached)->access, READ);
}

CASE(relaxed_ordering_has_to_match) {
    struct rig rig = OPEN_RIG();
    char *block = malloc(MIB);
    uint32_t relaxed = keys_of(rig, block, MIB, REMOTE | RELAXED).lkey;
    EXPECT(keys_with(rig, block, MIB, READ, AT_LEAST).lkey != relaxed);
    EXPECT_EQ(keys_with(rig, block, MIB, READ | RELAXED, AT_LEAST).lkey, relaxed);
}

CASE(an_exact_lease_takes_only_an_exact_region) {
    struct rig rig = OPEN_RIG();
    char *block = malloc(MIB);
    keys_of(rig, block, MIB, REMOTE);
    rdmalloc_keys exact = keys_with(rig, block, 9, REMOTE, RDMALLOC_ACQUIRE_EXACT | AT_LEAST);
    EXPECT_EQ(exact.length, 9);
    EXPECT_EQ(keys_with(rig, block, 9, READ, RDMALLOC_ACQUIRE_EXACT | AT_LEAST).lkey, exact.lkey);
}

CASE(a_pools_key_serves_a_list_of_its_blocks) {
    struct rig rig = OPEN_RIG();
    rdmalloc_pool *pool;
    struct iovec buffers[] = {{.iov_len = 100}, {.iov_len = 300000}};
    rdmalloc_keys keys[2];
    rdmalloc_lease leases[2];
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.access = REMOTE), &pool));
    for (int i = 0; i < 2; i++)
        EXPECT_OK(rdmalloc_pool_alloc(pool, buffers[i].iov_len, 0, &buffers[i].iov_base, &keys[i]));
    size_t calls = rig.device->calls;
    for (unsigned access = 0; access < 8; access++) {
        EXPECT_OK(rdmalloc_acquire_iov(rig.domain, buffers, 2, access, AT_LEAST, leases));
        for (int i = 0; i < 2; i++) {
            EXPECT_EQ(leases[i].keys.lkey, keys[i].lkey);
            rdmalloc_release(&leases[i]);
        }
    }
    EXPECT_EQ(rig.device->calls, calls);
    /* Such a lease outlives free as any other does. */
    EXPECT_OK(rdmalloc_acquire_iov(rig.domain, buffers, 2, READ, AT_LEAST, leases));
    for (int i = 0; i < 2; i++) free(buffers[i].iov_base);
    EXPECT_ERROR(rdmalloc_pool_close(pool), EBUSY, "lease");
}
