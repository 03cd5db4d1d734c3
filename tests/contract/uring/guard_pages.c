/* Adopted memory of which the kernel can pin only a part. */
#include "adopting.h"

CASE(a_buffer_beside_an_inaccessible_page_is_cached) {
    struct rig rig = OPEN_RIG();
    char *start = inaccessible(MIB);
    EXPECT_EQ(mprotect(start, MIB / 2, PROT_READ | PROT_WRITE), 0);
    EXPECT_OK(rdmalloc_adopt(start, MIB, NULL));
    for (int round = 0; round < 10; round++) expect_transfers(rig, start, 4096);
    EXPECT(stats_of(rig).registrations == 1 && stats_of(rig).failed_registrations == 1);
    rdmalloc_lease lease;
    EXPECT_EQ(rdmalloc_acquire(rig.domain, start, MIB, LOCAL, &lease), EFAULT);
}
