/* Regions that change, fail and end in ways that need the stand-in. */
#include "../verbs/fixture.h"
#include "libibverbs.h"

#include <dlfcn.h>

static struct ibv_pd *pd;
static char *first, *second;

static void start(void) {
    pd = ibv_alloc_pd(ibv_open_device(NULL));
    first = filled(LENGTH, 1);
    second = filled(LENGTH, 2);
}

#define EXPECT_HOLDS(on_first, on_second)                                                                              \
    do {                                                                                                               \
        EXPECT_EQ(foreign_regions_at(first), on_first);                                                                \
        EXPECT_EQ(foreign_regions_at(second), on_second);                                                              \
    } while (0)

static void first_is_held(void) { EXPECT_HOLDS(1, 0); }
static void both_are_held(void) { EXPECT_HOLDS(1, 1); }

CASE(a_hold_begins_before_the_region_and_ends_after_it) {
    start();
    stand_in_during = first_is_held;
    struct ibv_mr *mr = ibv_reg_mr(pd, first, LENGTH, LOCAL | IBV_ACCESS_MW_BIND);
    stand_in_result = EBUSY;
    EXPECT_EQ(ibv_dereg_mr(mr), EBUSY);
    EXPECT_HOLDS(1, 0);
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
    EXPECT_HOLDS(0, 0);
}

CASE(rereg_holds_whatever_may_be_registered) {
    static const struct {
        int result;
        unsigned old_stands, new_stands;
    } outcomes[] = {
        {0, 0, 1},
        {IBV_REREG_MR_ERR_INPUT, 1, 0},
        {IBV_REREG_MR_ERR_DONT_FORK_NEW, 1, 0},
        {IBV_REREG_MR_ERR_DO_FORK_OLD, 0, 1},
        {IBV_REREG_MR_ERR_CMD, 1, 1},
        {IBV_REREG_MR_ERR_CMD_AND_DO_FORK_NEW, 1, 1},
    };
    start();
    for (size_t i = 0; i < COUNT(outcomes); i++) {
        case_context("result %d", outcomes[i].result);
        struct ibv_mr *mr = ibv_reg_mr(pd, first, LENGTH, LOCAL | IBV_ACCESS_MW_BIND);
        stand_in_result = outcomes[i].result;
        stand_in_during = both_are_held;
        EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, second, LENGTH, 0), outcomes[i].result);
        stand_in_during = NULL;
        EXPECT_HOLDS(outcomes[i].old_stands, outcomes[i].new_stands);
        EXPECT_EQ(ibv_dereg_mr(mr), 0);
        EXPECT_HOLDS(0, 0);
    }
}

CASE(rereg_moves_a_region_into_and_out_of_the_heap) {
    static char outside[100];
    start();
    struct ibv_mr *mr = ibv_reg_mr(pd, outside, sizeof outside, LOCAL);
    EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, first, LENGTH, 0), 0);
    EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, second, LENGTH, READABLE), 0);
    EXPECT_HOLDS(1, 0);
    EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, outside, sizeof outside, 0), 0);
    EXPECT_HOLDS(0, 0);
}

CASE(reg_mr_ex_is_watched_unless_it_is_a_dma_buf) {
    start();
    struct ibv_mr *mr = reg_mr_ex(pd, &(struct reg_mr_ex_attr){.length = LENGTH, .comp_mask = EX_ADDR, .addr = first});
    EXPECT(reg_mr_ex(pd, &(struct reg_mr_ex_attr){.length = LENGTH, .comp_mask = EX_FD, .addr = second}));
    EXPECT_HOLDS(1, 0);
    ibv_unimport_mr(mr);
    EXPECT_HOLDS(0, 0);
}

CASE(unimporting_a_pd_leaves_no_region_of_ours) {
    start();
    ibv_unimport_mr(ibv_reg_mr(pd, first, LENGTH, LOCAL));
    ibv_unimport_pd(pd);
    EXPECT_EQ(stand_in_regions, 0);
    EXPECT_EQ(heap_stats().domains, 0);
}

CASE(an_on_demand_region_is_held_only_for_its_remote_key) {
    start();
    EXPECT(ibv_reg_mr(pd, NULL, SIZE_MAX, READABLE | IBV_ACCESS_ON_DEMAND));
    EXPECT(ibv_reg_mr(pd, first, LENGTH, READABLE | IBV_ACCESS_ON_DEMAND));
    EXPECT(ibv_reg_mr(pd, second, LENGTH, LOCAL | IBV_ACCESS_ON_DEMAND));
    EXPECT_HOLDS(1, 0);
}

CASE(a_caller_whose_dereg_would_go_unseen_is_not_watched) {
    void *library = dlopen(getenv("STAND_IN"), RTLD_NOW | RTLD_NOLOAD);
    struct ibv_mr *(*reg_mr)(struct ibv_pd *, void *, size_t, int) = dlsym(library, "ibv_reg_mr");
    int (*dereg_mr)(struct ibv_mr *) = dlsym(library, "ibv_dereg_mr");
    start();
    struct ibv_mr *mr = reg_mr(pd, first, LENGTH, LOCAL);
    EXPECT(ibv_reg_mr_iova2(pd, second, LENGTH, 0, LOCAL));
    EXPECT_HOLDS(0, 1);
    EXPECT_EQ(dereg_mr(mr), 0);
    EXPECT_EQ(stand_in_regions, 1);
}

CASE(a_call_that_the_library_lacks_fails_cleanly) {
    start();
    EXPECT(!(ibv_reg_mr_iova)(pd, first, LENGTH, 0, LOCAL));
    EXPECT_EQ(errno, EOPNOTSUPP);
    EXPECT(!dlerror());
    EXPECT_HOLDS(0, 0);
}

CASE(many_regions_stand_at_once) {
    static struct ibv_mr *regions[20000];
    start();
    for (size_t i = 0; i < COUNT(regions); i++) regions[i] = ibv_reg_mr(pd, malloc(300), 300, IBV_ACCESS_MW_BIND);
    EXPECT_EQ(heap_stats().foreign_regions, COUNT(regions));
    for (size_t i = 0; i < COUNT(regions); i++) EXPECT_EQ(ibv_dereg_mr(regions[i * 7 % COUNT(regions)]), 0);
    EXPECT_EQ(heap_stats().foreign_regions, 0);
}
