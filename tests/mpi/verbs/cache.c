/* RDMALLOC_VERBS=cache. */
#include "fixture.h"

static void send_registering(struct ibv_pd *pd, char *addr, size_t length, unsigned char value) {
    memset(addr, value, length);
    struct ibv_mr *mr = ibv_reg_mr(pd, addr, length, READABLE);
    EXPECT(mr && mr->addr == addr && mr->length == length && mr->pd == pd && mr->context == pd->context);
    EXPECT(device_sends(addr, length, mr->lkey, value) && peer_reads(addr, length, mr->rkey, value));
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
}

CASE(registering_around_every_transfer_reaches_the_device_once) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 1), *small = filled(1000, 1);
    send_registering(pd, block, LENGTH, 1);
    for (int i = 0; i < 20; i++) send_registering(pd, block + 1001 * i, 5000 + i, i);
    EXPECT_EQ(made(), 1);
    for (int i = 0; i < 20; i++) send_registering(pd, small, 1000, i);
    EXPECT_EQ(made(), 2);
}

CASE(each_entry_point_is_served) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 1);
    EXPECT(ibv_reg_mr_iova2(pd, block, LENGTH, (uintptr_t)block, LOCAL));
    EXPECT((ibv_reg_mr_iova)(pd, block, LENGTH, (uintptr_t)block, LOCAL));
    EXPECT((ibv_reg_mr)(pd, block, LENGTH, LOCAL));
    EXPECT_EQ(made(), 1);
}

CASE(an_rkey_outlives_dereg_but_not_free) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 1);
    struct ibv_mr *mr = ibv_reg_mr(pd, block, LENGTH, READABLE);
    uint32_t rkey = mr->rkey;
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
    EXPECT(peer_reads(block, LENGTH, rkey, 1));
    block = freed(block);
    EXPECT(!peer_reads(block, LENGTH, rkey, 1));
    EXPECT_EQ(standing(), 0);
}

CASE(a_local_region_gets_no_remote_right) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 1);
    send_registering(pd, block, LENGTH, 1);
    EXPECT(!peer_reads(block, LENGTH, ibv_reg_mr(pd, block, LENGTH, LOCAL)->rkey, 1));
}

CASE(keep_carries_a_region_across_free) {
    EXPECT_EQ(rdmalloc_set("RDMALLOC_REUSE", "keep"), 0);
    struct ibv_pd *pd = open_device();
    for (int i = 0; i < 10; i++) {
        char *block = malloc(LENGTH);
        send_registering(pd, block, LENGTH, i);
        free(block);
    }
    EXPECT_EQ(made(), 1);
}

CASE(what_cannot_be_served_passes_through) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 1), *mapping = map_pages(NULL, LENGTH);
    for (int value = 1; value <= 2; value++) {
        send_registering(pd, map_pages(mapping, LENGTH), LENGTH, value);
        EXPECT_EQ(standing(), 0);
    }
    struct ibv_mr *moved = ibv_reg_mr_iova(pd, block, LENGTH, 0, READABLE);
    EXPECT(peer_reads(NULL, LENGTH, moved->rkey, 1));
    EXPECT_EQ(foreign_regions_at(block), 1);
    EXPECT_EQ(ibv_dereg_mr(moved), 0);
    EXPECT_EQ(standing(), 0);
}

CASE(rereg_changes_a_served_region_and_no_other) {
    struct ibv_pd *pd = open_device(), *other_pd = ibv_alloc_pd(loopback.context);
    char *first = filled(LENGTH, 1), *second = filled(LENGTH, 2);
    struct ibv_mr *mr = ibv_reg_mr(pd, first, LENGTH, LOCAL), *twin = ibv_reg_mr(pd, first, LENGTH, LOCAL);
    EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, READABLE), 0);
    EXPECT(peer_reads(first, LENGTH, mr->rkey, 1) && !peer_reads(first, LENGTH, twin->rkey, 1));
    EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, second, KIB, 0), 0);
    EXPECT(mr->addr == second && mr->length == KIB && peer_reads(second, KIB, mr->rkey, 2));
    EXPECT_EQ(foreign_regions_at(second), 1);

    EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
    EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, pd, NULL, 0, LOCAL), IBV_REREG_MR_ERR_INPUT);
    EXPECT_EQ(ibv_rereg_mr(mr, 1 << 3, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
    EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE),
              IBV_REREG_MR_ERR_CMD);
    EXPECT(peer_reads(second, KIB, mr->rkey, 2));

    EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other_pd, NULL, 0, 0), 0);
    EXPECT(mr->pd == other_pd && ibv_dealloc_pd(other_pd) == EBUSY);
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
    EXPECT_EQ(ibv_dealloc_pd(other_pd), 0);
    EXPECT(device_sends(first, LENGTH, twin->lkey, 1));
    EXPECT_EQ(standing(), 1);
}

CASE(the_real_dereg_refuses_a_served_region) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 1);
    struct ibv_mr *mr = ibv_reg_mr(pd, block, LENGTH, LOCAL);
    EXPECT(freopen("/dev/null", "w", stderr));
    EXPECT_EQ(dlsym_dereg_mr(mr), EINVAL);
    EXPECT(device_sends(block, LENGTH, mr->lkey, 1));
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
}

static void deregister(void *mr) { EXPECT_EQ(ibv_dereg_mr(mr), 0); }

CASE(a_child_cannot_end_its_parents_region) {
    char *block = filled(LENGTH, 1);
    struct ibv_mr *mr = ibv_reg_mr(open_device(), block, LENGTH, LOCAL);
    in_a_child(deregister, mr);
    EXPECT(device_sends(block, LENGTH, mr->lkey, 1));
}

static void expect_nines(void *block) { EXPECT(all_bytes_are(block, LENGTH, 9)); }

CASE(a_child_has_the_pages_that_its_parent_has_deregistered) {
    EXPECT_EQ(ibv_fork_init(), 0);
    char *block = malloc(LENGTH);
    send_registering(open_device(), block, LENGTH, 9);
    in_a_child(expect_nines, block);
}
