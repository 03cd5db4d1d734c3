/* What regions cost whose deregistration keeps failing. */
#include "ledger.h"

POLICY_CASE(a_stranded_region_keeps_only_its_own_pages_from_a_trim) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = memset(aligned_alloc(2 * MIB, 16 * MIB), 1, 16 * MIB);
    keys_of(rig, block + 8 * MIB, 64, REMOTE);
    rig.device->dereg_error = EIO;
    size_t before = status_bytes("RssAnon");
    free(block);
    rdmalloc_trim();
    EXPECT_THAT(status_bytes("RssAnon"), <, before - 12 * MIB);
    EXPECT(all_bytes_are(block + 8 * MIB, MIB, 1));
    EXPECT_EQ(heap_stats().waiting_bytes, MIB);
    rig.device->dereg_error = 0;
    rdmalloc_trim();
    EXPECT(!heap_stats().waiting_bytes && !heap_stats().kept_bytes);
}

POLICY_CASE(a_trim_tries_only_a_few_of_them_until_one_goes) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *blocks[500];
    for (size_t i = 0; i < COUNT(blocks); i++) keys_of(rig, blocks[i] = malloc(LARGE), 64, REMOTE);
    rig.device->dereg_error = EIO;
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    EXPECT_ERROR(rdmalloc_domain_flush(rig.domain), EIO, "");
    size_t calls = rig.device->calls;
    rdmalloc_trim();
    EXPECT_THAT(rig.device->calls - calls, <=, 8);
    rig.device->dereg_error = 0;
    rdmalloc_trim();
    EXPECT_EQ(rig.device->regions, 0);
}
