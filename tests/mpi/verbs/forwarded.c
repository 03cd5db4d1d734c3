/* A caller that finds libibverbs's functions as NCCL does, under `rdmalloc run` in watch and in cache mode. */
#include "fixture.h"

#include <dlfcn.h>

CASE(a_caller_of_dlvsym_is_watched_or_served) {
    char mode[16];
    EXPECT_EQ(rdmalloc_get("RDMALLOC_VERBS", mode, sizeof mode), 0);
    void *library = dlopen("libibverbs.so", RTLD_NOW);
    __typeof__(ibv_reg_mr_iova2) *reg_mr = dlvsym(library, "ibv_reg_mr_iova2", "IBVERBS_1.8");
    __typeof__(ibv_dereg_mr) *dereg_mr = dlvsym(library, "ibv_dereg_mr", "IBVERBS_1.1");
    struct ibv_pd *pd = open_device();
    char *block = malloc(LENGTH);
    for (int round = 1; round <= 20; round++) {
        struct ibv_mr *mr = reg_mr(pd, memset(block, round, LENGTH), LENGTH, (uintptr_t)block, READABLE);
        EXPECT(mr && foreign_regions_at(block) == 1 && peer_reads(block, LENGTH, mr->rkey, round));
        EXPECT(!dereg_mr(mr) && foreign_regions_at(block) == 0);
    }
    EXPECT_EQ(made(), strcmp(mode, "cache") ? 20 : 1);
}
