/* Adopted memory on the stand-in libibverbs, as no device at hand takes a dma-buf. */
#include "adopting.h"
#include "stand_in.h"

static struct stand_in *verbs;

static struct rig open_verbs(uint32_t flags) {
    struct rig rig = {0};
    verbs = stand_in_open();
    verbs->on_demand_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT;
    EXPECT_OK(rdmalloc_domain_open_verbs(&verbs->pd, OPTIONS(.flags = flags), &rig.domain));
    return rig;
}

static void expect_dmabuf_regions(struct rig rig) {
    const uint64_t offset = 3 * MIB + 64;
    int file = memfd_create("dma-buf", 0);
    char *start = inaccessible(64 * MIB) + 64;
    EXPECT_OK(rdmalloc_adopt(
        start, 32 * MIB, ADOPT_OPTIONS(.flags = RDMALLOC_ADOPT_DMABUF, .dmabuf_fd = file, .dmabuf_offset = offset)));
    for (unsigned step = 0; step < 8; step++) {
        unsigned access = step & 1 ? REMOTE | LOCAL : LOCAL, flags = step & 2 ? RDMALLOC_ACQUIRE_EXACT : 0;
        rdmalloc_lease lease = lease_with(rig, start + step / 4 * 20 * MIB + 9, 100, access, flags);
        size_t key = lease.keys.lkey;
        EXPECT(verbs->regions[key].is_dmabuf && verbs->regions[key].file == file);
        EXPECT(verbs->regions[key].mr.addr == lease.keys.addr && verbs->regions[key].mr.length == lease.keys.length);
        EXPECT_EQ(verbs->regions[key].offset, offset + ((char *)lease.keys.addr - start));
        EXPECT_EQ(verbs->regions[key].access, access);
        rdmalloc_release(&lease);
    }
    EXPECT(!verbs->regions[keys_of(rig, start + 32 * MIB, 1, REMOTE).lkey].is_dmabuf);
    EXPECT_OK(rdmalloc_disown(start));
    EXPECT_EQ(verbs->live, 0);
}

CASE(a_dma_buf_is_registered_by_its_descriptor_and_offset) { expect_dmabuf_regions(open_verbs(0)); }

CASE(a_dma_buf_is_never_registered_on_demand) { expect_dmabuf_regions(open_verbs(RDMALLOC_ON_DEMAND)); }

CASE(the_implicit_region_does_not_serve_adopted_memory) {
    struct rig rig = open_verbs(RDMALLOC_ON_DEMAND);
    char *start = inaccessible(MIB);
    for (int round = 0; round < 2; round++) EXPECT_EQ(keys_of(rig, start, 1, LOCAL).length, SIZE_MAX);
    EXPECT_OK(rdmalloc_adopt(start, MIB, NULL));
    for (int round = 0; round < 3; round++) EXPECT_EQ(keys_of(rig, start, 1, LOCAL).length, MIB);
    EXPECT_OK(rdmalloc_disown(start));
    EXPECT(verbs->registrations == 2 && verbs->live == 1);
}
