/* RDMALLOC_VERBS=cache, with a memlock limit of 8 MiB. */
#include "fixture.h"

CASE(idle_regions_make_room_for_one_that_passes_through) {
    open_device();
    struct ibv_pd *other_pd = ibv_alloc_pd(loopback.context);
    EXPECT_EQ(ibv_dereg_mr(ibv_reg_mr(other_pd, filled(4 * MIB, 1), 4 * MIB, LOCAL)), 0);
    EXPECT_EQ(standing(), 1);
    EXPECT(ibv_reg_mr(loopback.pd, map_pages(NULL, 6 * MIB), 6 * MIB, LOCAL));
    EXPECT(!ibv_reg_mr(loopback.pd, filled(4 * MIB, 1), 4 * MIB, LOCAL));
    EXPECT_EQ(errno, ENOMEM);
}
