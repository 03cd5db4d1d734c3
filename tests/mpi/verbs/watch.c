/* RDMALLOC_VERBS=watch. */
#include "fixture.h"

CASE(each_way_of_registering_makes_one_hold) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 1);
    struct ibv_mr *regions[] = {
        (ibv_reg_mr)(pd, block, LENGTH, LOCAL),
        (ibv_reg_mr_iova)(pd, block, LENGTH, (uintptr_t)block % page_size(), LOCAL),
        ibv_reg_mr_iova2(pd, block + 1, 1, (uintptr_t)block + 1, LOCAL | IBV_ACCESS_RELAXED_ORDERING),
    };
    EXPECT_EQ(standing(), COUNT(regions));
    for (size_t left = COUNT(regions); left; left--) {
        EXPECT_EQ(foreign_regions_at(block), left);
        EXPECT_EQ(ibv_dereg_mr(regions[left - 1]), 0);
    }
    EXPECT_EQ(heap_stats().foreign_regions, 0);
}

CASE(a_region_may_end_through_dlsym) {
    struct ibv_pd *pd = open_device();
    EXPECT_EQ(dlsym_dereg_mr(ibv_reg_mr(pd, filled(LENGTH, 1), LENGTH, LOCAL)), 0);
    EXPECT_EQ(heap_stats().foreign_regions, 0);
}

CASE(nothing_is_cached_unasked) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 1);
    struct ibv_mr *mr = ibv_reg_mr(pd, block, LENGTH, READABLE);
    uint32_t rkey = mr->rkey;
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
    EXPECT(!peer_reads(block, LENGTH, rkey, 1));
}

CASE(memory_outside_the_heap_has_no_hold) {
    char on_the_stack[100];
    EXPECT(ibv_reg_mr(open_device(), on_the_stack, sizeof on_the_stack, LOCAL));
    EXPECT_EQ(heap_stats().foreign_regions, 0);
}

CASE(realloc_does_not_move_pages_from_under_a_region) {
    struct ibv_pd *pd = open_device();
    char *block = filled(8 * MIB, 5), *volatile before = block;
    struct ibv_mr *mr = ibv_reg_mr(pd, block, 8 * MIB, LOCAL);
    EXPECT(block = realloc(block, 512 * MIB));
    memset(block, 6, 8 * MIB);
    EXPECT(device_sends(before, LENGTH, mr->lkey, *before));
}
