/* The executable's writable data and bss are cached. */
#include "rig.h"

#include <locale.h>

static char data[20000] = {1};
static _Alignas(65536) char bss[8 * MIB];

POLICY_CASE(data_and_bss_are_registered_once) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    for (int round = 0; round < 3; round++) {
        expect_transfers(rig, data + 1, sizeof data - 1);
        expect_transfers(rig, bss, sizeof bss);
    }
    EXPECT_EQ(stats_of(rig).registrations, 2);
}

POLICY_CASE(a_remote_key_covers_exactly_the_bytes_asked) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    const size_t lengths[] = {MIB, 5000, 3, 3};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        rdmalloc_keys keys = keys_of(rig, bss + 77, lengths[i], REMOTE);
        EXPECT(keys.addr == bss + 77 && keys.length == lengths[i]);
    }
    EXPECT_EQ(stats_of(rig).hits, 1);
}

POLICY_CASE(invalidate_lets_the_program_remap_them) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    expect_transfers(rig, bss, MIB);
    EXPECT_OK(rdmalloc_invalidate(bss, MIB));
    expect_transfers(rig, map_pages(bss, MIB), MIB);
}

CASE(a_shared_librarys_data_is_not_cached) {
    struct rig rig = open_rig(NULL);
    rdmalloc_keys keys = keys_of(rig, localeconv(), sizeof(struct lconv), 0);
    EXPECT(!key_opens(rig, &keys, localeconv()));
}
