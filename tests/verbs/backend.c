/* What is special about verbs as a backend. */
#include "nic.h"

CASE(the_handle_is_the_ibv_mr) {
    struct rig rig = open_rig(NULL);
    rdmalloc_lease lease = lease_of(rig, malloc(MIB), MIB, REMOTE | RDMALLOC_RELAXED_ORDERING);
    const struct ibv_mr *region = lease.keys.handle;
    EXPECT(region->pd == rig.device->link.pd && region->addr == lease.keys.addr && region->length == lease.keys.length);
    EXPECT(region->lkey == lease.keys.lkey && region->rkey == lease.keys.rkey);
    /* The shim also watches other code's calls of ibv_reg_mr, and must not count its own. */
    EXPECT_EQ(span_of(region->addr).foreign_regions, 0);
}

CASE(default_limits_come_from_the_device_and_the_ranks_that_share_it) {
    setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "8", 1);
    struct rig rig = open_rig(NULL);
    struct ibv_device_attr device;
    EXPECT_EQ(ibv_query_device(rig.device->link.context, &device), 0);
    EXPECT(stats_of(rig).max_regions <= (size_t)device.max_mr / 8);
    EXPECT(stats_of(rig).max_region_length <= device.max_mr_size);
}

POLICY_CASE(read_only_pages_can_be_sent_but_not_received_into) {
    static const char text[] = "constant";
    struct rig rig = OPEN_RIG(.reuse = reuse);
    rdmalloc_lease lease;
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, text, sizeof text, LOCAL, &lease), EFAULT, "");
    lease = lease_of(rig, text, sizeof text, 0);
    EXPECT(device_sees(rig, &lease.keys, text, 1, 'c'));
}

POLICY_CASE(a_closed_domain_leaves_its_pd_empty) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) keys_of(rig, malloc(size), size, REMOTE);
    verbs_link_disconnect(&rig.device->link);
    EXPECT_EQ(ibv_dereg_mr(rig.device->peer_region), 0);
    EXPECT_EQ(ibv_dealloc_pd(rig.device->link.pd), EBUSY);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
    EXPECT_EQ(status_bytes("VmPin"), 0);
    EXPECT_EQ(ibv_dealloc_pd(rig.device->link.pd), 0);
}

CASE(an_idle_process_unpins_freed_memory) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_DECAY", "50ms"));
    struct rig rig = OPEN_RIG(.reuse = KEEP);
    size_t pinned = status_bytes("VmPin");
    char *block = malloc(8 * MIB);
    expect_transfers(rig, block, 8 * MIB);
    free(block);
    EXPECT_SOON(status_bytes("VmPin") == pinned);
}

CASE(on_demand_paging_is_offered_only_where_the_device_has_it) {
    struct device *device = device_create();
    struct ibv_device_attr_ex attributes;
    rdmalloc_domain *domain;
    EXPECT_EQ(ibv_query_device_ex(device->link.context, NULL, &attributes), 0);
    if (attributes.odp_caps.general_caps & IBV_ODP_SUPPORT)
        EXPECT_OK(device_open_domain(device, OPTIONS(.flags = RDMALLOC_ON_DEMAND), &domain));
    else
        EXPECT_ERROR(device_open_domain(device, OPTIONS(.flags = RDMALLOC_ON_DEMAND), &domain), ENOTSUP, "demand");
}
