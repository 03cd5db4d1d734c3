/* A dereg that says "not yet". */
#include "ledger.h"
#include "waiting.h"

#include <time.h>

CASE(it_is_tried_again_by_progress_and_its_memory_waits) {
    struct rig rig = OPEN_RIG(.reuse = REVOKE);
    FOR_EACH_SIZE(size) {
        char *block = registered_block(rig, size);
        rig.device->dereg_error = EAGAIN;
        free(block);
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        EXPECT_ERROR(rdmalloc_domain_flush(rig.domain), EAGAIN, "not deregistered yet");
        rdmalloc_trim();
        expect_withheld(block, size);
        rdmalloc_domain_stats stats = stats_of(rig);
        EXPECT(is_marked(block, size, 1) && stats.waiting_bytes >= size);
        EXPECT(!stats.stranded_bytes && !stats.failed_deregistrations);
        rig.device->dereg_error = 0;
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        EXPECT(!rig.device->regions && !heap_stats().waiting_bytes && !has_work(rig));
    }
}

static int64_t milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* A slow machine only makes the pauses longer. */
CASE(an_event_loop_pauses_for_longer_and_longer) {
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER);
    free(registered_block(rig, MIB));
    rig.device->dereg_error = EAGAIN;
    int64_t began = milliseconds();
    for (int round = 0; round < 9; round++) {
        size_t calls = rig.device->calls;
        EXPECT(is_readable(progress_fd_of(rig), PATIENCE_MS) && has_work(rig));
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        EXPECT_EQ(rig.device->calls, calls + 1);
    }
    EXPECT_THAT(milliseconds() - began, >=, 1 + 2 + 4 + 8 + 16 + 32 + 64 + 128);
}

CASE(our_own_thread_tries_again_for_a_program_that_makes_no_call) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_DECAY", "100ms"));
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_BACKGROUND);
    char *block = registered_block(rig, MIB);
    rig.device->dereg_error = EAGAIN;
    free(block);
    EXPECT_SOON(rig.device->calls >= 3);
    rig.device->dereg_error = 0;
    EXPECT_SOON(!stats_of(rig).regions);
}

CASE(a_call_that_is_not_progress_tries_only_a_few_again) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_DECAY", "10ms"));
    struct rig rig = open_rig(NULL), other = open_rig(NULL);
    char *blocks[2000];
    for (size_t i = 0; i < COUNT(blocks); i++) keys_of(rig, blocks[i] = malloc(LARGE), 1, LOCAL);
    rig.device->dereg_error = EAGAIN;
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    size_t calls = rig.device->calls;
    /* Our own thread may not call this backend, so it leaves the work to any call. */
    EXPECT_SOON((free(registered_block(other, MIB)), rig.device->calls > calls));
    EXPECT_THAT(rig.device->calls - calls, <, COUNT(blocks));
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    rdmalloc_trim();
    EXPECT_SOON(has_work(rig));
    calls = rig.device->calls;
    keys_of(rig, malloc(1), 1, REMOTE);
    EXPECT_THAT(rig.device->calls - calls, <, 100);
    rig.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT_EQ(rig.device->regions, 1);
}

CASE(a_call_that_promises_a_dead_key_says_not_yet) {
    struct rig rig = open_rig(NULL);
    char *block = malloc(MIB);
    rdmalloc_pool *pool;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, NULL, &pool));
    rdmalloc_lease lease = lease_of(rig, block, MIB, REMOTE);
    rig.device->dereg_error = EAGAIN;
    EXPECT_ERROR(rdmalloc_pool_close(pool), EAGAIN, "progress");
    EXPECT_ERROR(rdmalloc_release_revoke(&lease), EAGAIN, "progress");
    EXPECT(key_opens(rig, &lease.keys, block) && !has_work(rig));
    rdmalloc_release(&lease);
    EXPECT_ERROR(rdmalloc_invalidate(block, MIB), EAGAIN, "progress");
    rig.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_invalidate(block, MIB));
    EXPECT_OK(rdmalloc_pool_close(pool));
    EXPECT(!rig.device->regions && !stats_of(rig).failed_deregistrations);
}

static void free_a_block_that_has_its_own_region(struct rig rig, rdmalloc_pool *pool) {
    void *block;
    EXPECT_OK(rdmalloc_pool_alloc(pool, MIB, 0, &block, NULL));
    keys_of(rig, block, MIB, REMOTE);
    free(block);
}

CASE(a_pool_asks_again_for_a_freed_block_and_names_the_delay) {
    struct rig rig = OPEN_RIG(.reuse = REVOKE);
    rdmalloc_pool *pool;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.max_bytes = MIB), &pool));
    rig.device->dereg_error = EAGAIN;
    free_a_block_that_has_its_own_region(rig, pool);
    for (int i = 0; i < 10; i++) EXPECT_ERROR(rdmalloc_pool_close(pool), EAGAIN, "progress");
    rig.device->dereg_error = 0;
    free_a_block_that_has_its_own_region(rig, pool);
    rig.device->dereg_error = EIO;
    free_a_block_that_has_its_own_region(rig, pool);
    EXPECT_ERROR(rdmalloc_pool_close(pool), EBUSY, "failed to deregister");
    rig.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_domain_flush(rig.domain));
    EXPECT_OK(rdmalloc_pool_close(pool));
}

CASE(a_miss_that_lacks_room_asks_again_and_names_the_delay) {
    struct rig rig = OPEN_RIG(.max_regions = 1);
    rdmalloc_lease lease;
    registered_block(rig, 100);
    rig.device->dereg_error = EAGAIN;
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(MIB), MIB, LOCAL, &lease), ENOMEM, "not deregistered yet");
    rig.device->dereg_error = 0;
    expect_transfers(rig, malloc(MIB), MIB);
}

CASE(a_delay_may_end_in_a_failure_and_a_failure_in_a_delay) {
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER);
    free(registered_block(rig, MIB));
    rig.device->dereg_error = EAGAIN;
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    rig.device->dereg_error = EIO;
    EXPECT_ERROR(rdmalloc_domain_progress(rig.domain), EIO, "kept");
    EXPECT(stats_of(rig).stranded_bytes >= MIB && !has_work(rig));
    rig.device->dereg_error = EAGAIN;
    EXPECT_EQ(rdmalloc_domain_flush(rig.domain), EAGAIN);
    EXPECT(!stats_of(rig).stranded_bytes && is_readable(progress_fd_of(rig), PATIENCE_MS));
}
