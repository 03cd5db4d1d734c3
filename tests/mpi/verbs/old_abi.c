/* A caller of IBVERBS_1.0, whose structs wrap today's. */
#include "fixture.h"

void **old_get_device_list(int *count);
void *old_open_device(void *device);
void *old_alloc_pd(void *context);
void *old_reg_mr(void *pd, void *addr, size_t length, int access);
int old_dereg_mr(void *mr);
int old_dealloc_pd(void *pd);
int old_close_device(void *context);

#define OLD(name) __asm__(".symver old_" #name ",ibv_" #name "@IBVERBS_1.0")
OLD(get_device_list);
OLD(open_device);
OLD(alloc_pd);
OLD(reg_mr);
OLD(dereg_mr);
OLD(dealloc_pd);
OLD(close_device);

CASE(the_old_interface_works_and_is_watched) {
    char *block = filled(LENGTH, 1);
    void *context = old_open_device(old_get_device_list(NULL)[0]), *pd = old_alloc_pd(context);
    void *mr = old_reg_mr(pd, block, LENGTH, LOCAL);
    EXPECT(mr);
    EXPECT_EQ(foreign_regions_at(block), 1);
    EXPECT_EQ(old_dereg_mr(mr), 0);
    EXPECT_EQ(foreign_regions_at(block), 0);
    EXPECT_EQ(old_dealloc_pd(pd), 0);
    EXPECT_EQ(old_close_device(context), 0);
}
