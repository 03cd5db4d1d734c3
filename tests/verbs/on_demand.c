/* On-demand paging: regions that pin nothing.
 *
 * Bytes are checked in whole pages, since Soft-RoCE in Linux 7.3 ignores an offset within a page of such a region. */
#include "nic.h"

/* Each of a block's marks starts on a page. */
static size_t in_pages(size_t size) { return (size / (2 * page_size()) * 2 + 1) * page_size(); }

static struct rig open_on_demand(uint32_t reuse) {
    struct rig rig = {.device = device_create()};
    struct ibv_device_attr_ex attributes;
    EXPECT_EQ(ibv_query_device_ex(rig.device->link.context, NULL, &attributes), 0);
    if (!(attributes.odp_caps.general_caps & IBV_ODP_SUPPORT)) case_skip("the device does not page on demand");
    EXPECT_OK(device_open_domain(rig.device, OPTIONS(.reuse = reuse, .flags = RDMALLOC_ON_DEMAND), &rig.domain));
    return rig;
}

POLICY_CASE(one_region_covers_a_sparse_array_and_pins_nothing) {
    struct rig rig = open_on_demand(reuse);
    size_t pinned = status_bytes("VmPin"), length = 256 * MIB;
    char *array = valloc(length);
    for (size_t at = 0; at < length; at += length / 4) expect_transfers(rig, array + at, page_size());
    EXPECT_EQ(stats_of(rig).registrations, 1);
    EXPECT_EQ(stats_of(rig).pinned_bytes, 0);
    EXPECT_EQ(status_bytes("VmPin"), pinned);
}

POLICY_CASE(transfers_follow_the_pages_through_free_and_trim) {
    struct rig rig = open_on_demand(reuse);
    FOR_EACH_SIZE(size) {
        for (int round = 0; round < 2; round++) {
            char *block = valloc(in_pages(size));
            expect_transfers(rig, block, in_pages(size));
            free(block);
            malloc_trim(0);
        }
    }
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

POLICY_CASE(a_lease_outlives_free) {
    struct rig rig = open_on_demand(reuse);
    FOR_EACH_SIZE(least) {
        size_t size = in_pages(least);
        char *block = valloc(size);
        mark(block, size, 0xa5);
        rdmalloc_lease lease = lease_of(rig, block, size, LOCAL);
        free(block);
        malloc_trim(0);
        expect_withheld(block, size);
        EXPECT(device_sees(rig, &lease.keys, block, size, 0xa5));
        rdmalloc_release(&lease);
    }
}

CASE(a_remote_key_still_dies_before_reuse) {
    struct rig rig = open_on_demand(REVOKE);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        rdmalloc_keys keys = keys_of(rig, block, size, REMOTE);
        EXPECT(keys.addr >= (void *)block && keys.length <= malloc_usable_size(block));
        EXPECT_EQ(peer_does(rig, IBV_WR_RDMA_WRITE, &keys, block, 1), IBV_WC_SUCCESS);
        free(block);
        char *next = allocate_over(block, size, size) ?: reclaim(rig, block, size);
        EXPECT_EQ(peer_does(rig, IBV_WR_RDMA_WRITE, &keys, next > block ? next : block, 1), IBV_WC_REM_ACCESS_ERR);
    }
}
