/* How long an unused region stays, and which thread takes it away. */
#include "ledger.h"

#include <time.h>

#define MILLISECOND UINT64_C(1000000)

POLICY_CASE(at_release_nothing_stays_registered) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .idle_ns = RDMALLOC_AT_RELEASE);
    FOR_EACH_SIZE(size) {
        expect_transfers(rig, malloc(size), size);
        EXPECT_EQ(rig.device->regions, 0);
    }
}

POLICY_CASE(an_idle_region_expires_at_a_call_on_its_domain) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .idle_ns = 20 * MILLISECOND);
    char *leased = malloc(64);
    rdmalloc_lease lease = lease_of(rig, leased, 64, REMOTE);
    keys_of(rig, malloc(MIB), MIB, LOCAL);
    EXPECT_SOON(rdmalloc_domain_needs_progress(rig.domain));
    EXPECT_SOON(!rdmalloc_domain_progress(rig.domain) && rig.device->regions == 1);
    EXPECT(key_opens(rig, &lease.keys, leased));
    EXPECT_EQ(rig.device->calls_elsewhere, 0);
}

POLICY_CASE(an_idle_region_expires_in_the_background) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .flags = RDMALLOC_BACKGROUND, .idle_ns = RDMALLOC_UNTIL_EVICTED);
    keys_of(rig, malloc(MIB), MIB, LOCAL);
    sleep_ms(100);
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT_EQ(rig.device->regions, 1);
    EXPECT_OK(rdmalloc_domain_set_limits(rig.domain, OPTIONS(.idle_ns = 20 * MILLISECOND)));
    keys_of(rig, malloc(64), 64, REMOTE);
    EXPECT_SOON(rig.device->regions == 0);
}

static char *free_registered_memory(struct rig rig) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_DECAY", "30ms"));
    char *small = malloc(64), *block = memset(malloc(16 * MIB), 1, 16 * MIB);
    keys_of(rig, small, 64, REMOTE);
    keys_of(rig, block, 16 * MIB, LOCAL);
    free(small);
    free(block);
    return block;
}

POLICY_CASE(an_idle_process_gives_freed_memory_back) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .flags = RDMALLOC_BACKGROUND);
    size_t before = status_bytes("RssAnon");
    free_registered_memory(rig);
    EXPECT_SOON(rig.device->regions == 0 && status_bytes("RssAnon") < before + 8 * MIB);
}

CASE(an_idle_process_gives_freed_small_blocks_back) {
    static char *blocks[10000];
    struct rig rig = OPEN_RIG(.reuse = KEEP, .flags = RDMALLOC_BACKGROUND);
    size_t before = status_bytes("RssAnon");
    for (size_t i = 0; i < COUNT(blocks); i++) keys_of(rig, blocks[i] = marked_block(4 * KIB, 1), 4 * KIB, LOCAL);
    EXPECT_OK(rdmalloc_set("RDMALLOC_DECAY", "30ms"));
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    EXPECT_SOON(rig.device->regions == 0 && status_bytes("RssAnon") < before + 8 * MIB);
}

CASE(the_background_thread_leaves_other_backends_to_their_owners) {
    struct rig safe = OPEN_RIG(.reuse = KEEP, .flags = RDMALLOC_BACKGROUND), rig = OPEN_RIG(.reuse = KEEP);
    free_registered_memory(safe);
    char *block = free_registered_memory(rig);
    EXPECT_SOON(safe.device->regions == 0);
    sleep_ms(200);
    EXPECT(rig.device->regions && !rig.device->calls_elsewhere && all_bytes_are(block, 16 * MIB, 1));
    EXPECT_EQ(rdmalloc_domain_needs_progress(rig.domain), 1);
    EXPECT_SOON(!rdmalloc_domain_progress(rig.domain) && rig.device->regions == 0);
}

POLICY_CASE(a_trim_leaves_no_freed_memory_registered) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *blocks[16];
    size_t count = 0;
    FOR_EACH_SIZE(size) keys_of(rig, blocks[count++] = marked_block(size, 1), size, size % 2 ? REMOTE : LOCAL);
    while (count) free(blocks[--count]);
    rdmalloc_trim();
    EXPECT_EQ(rig.device->regions, 0);
    EXPECT_EQ(heap_stats().waiting_bytes, 0);
}

CASE(kept_regions_over_freed_blocks_decay_though_their_spans_are_in_use) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_DECAY", "30ms"));
    struct rig rig = OPEN_RIG(.reuse = KEEP);
    char *block = malloc(64), *neighbour = malloc(64);
    EXPECT(span_of(block).span == span_of(neighbour).span);
    keys_of(rig, block, 64, LOCAL);
    keys_of(rig, block, 64, LOCAL | RDMALLOC_RELAXED_ORDERING);
    free(block);
    EXPECT_SOON(!rdmalloc_domain_progress(rig.domain) && rig.device->regions == 0);
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

/* A busy machine may hold the thread up for the idle time, so only the rounds that were quick count. */
CASE(the_idle_time_runs_from_the_last_release) {
    struct rig rig = OPEN_RIG(.idle_ns = 60 * MILLISECOND);
    char *block = malloc(MIB);
    for (int quick_rounds = 0; quick_rounds < 40;) {
        uint64_t began = now();
        keys_of(rig, block, MIB, LOCAL);
        sleep_ms(4);
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        if (now() - began > 30 * MILLISECOND) continue;
        EXPECT_EQ(rig.device->regions, 1);
        quick_rounds++;
    }
    EXPECT_SOON(!rdmalloc_domain_progress(rig.domain) && rig.device->regions == 0);
}

static _Atomic bool is_in_a_slow_call;

static void be_slow(struct device *device) {
    is_in_a_slow_call = device->calls_elsewhere > 0;
    sleep_ms(50);
}

CASE(a_trim_waits_for_the_background_thread_to_finish) {
    struct rig rig = OPEN_RIG(.reuse = KEEP, .flags = RDMALLOC_BACKGROUND);
    char *block = memset(malloc(16 * MIB), 1, 16 * MIB);
    keys_of(rig, block, 16 * MIB, LOCAL);
    size_t resident = status_bytes("RssAnon");
    rig.device->during_call = be_slow;
    EXPECT_OK(rdmalloc_set("RDMALLOC_DECAY", "100ms"));
    free(block);
    EXPECT_SOON(is_in_a_slow_call || !rig.device->regions);
    rdmalloc_trim();
    EXPECT(!rig.device->regions && status_bytes("RssAnon") < resident - 12 * MIB);
}
