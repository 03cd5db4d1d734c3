/* io_uring's memlock limit is one for all of a user's processes, and none of them can evict another's regions. */
#include "uring.h"

static void use_and_keep_buffers(struct rig rig) {
    for (int i = 0; i < 8; i++) keys_of(rig, malloc(256 * KIB), 256 * KIB, LOCAL);
    EXPECT_EQ(stats_of(rig).regions, 8);
}

CASE(an_idle_process_unpins_what_it_has_stopped_using) {
    struct rig single = {.device = uring_create(IORING_SETUP_SINGLE_ISSUER)};
    EXPECT_OK(device_open_domain(single.device, NULL, &single.domain));
    struct rig deferring = OPEN_RIG(.flags = RDMALLOC_DEFER), lasting = OPEN_RIG(.idle_ns = RDMALLOC_UNTIL_EVICTED);
    struct rig spared[] = {single, deferring, lasting}, rig = open_rig(NULL);
    for (size_t i = 0; i < COUNT(spared); i++) keys_of(spared[i], malloc(64), 64, LOCAL);
    sleep_ms(600);
    use_and_keep_buffers(rig);
    char *leased = marked_block(LARGE, 7);
    keys_of(rig, leased, LARGE, LOCAL);
    rdmalloc_lease lease = lease_of(rig, leased, LARGE, LOCAL);
    EXPECT_SOON(stats_of(rig).regions == 1);
    EXPECT(device_sees(rig, &lease.keys, leased, LARGE, 7));
    for (size_t i = 0; i < COUNT(spared); i++) {
        rdmalloc_domain_stats stats = stats_of(spared[i]);
        EXPECT(stats.regions == 1 && !stats.waiting_bytes && !stats.failed_deregistrations);
    }
}
