/* RDMALLOC_VERBS=off. */
#include "fixture.h"

CASE(calls_only_pass_through) {
    char *block = filled(LENGTH, 1);
    struct ibv_mr *mr = ibv_reg_mr(open_device(), block, LENGTH, LOCAL);
    EXPECT(device_sends(block, LENGTH, mr->lkey, 1));
    EXPECT_EQ(heap_stats().foreign_regions, 0);
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
    EXPECT_EQ(standing(), 0);
}
