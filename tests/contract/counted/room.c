/* An acquire fails only if what is leased leaves no room, and idle regions starve nobody. */
#include "ledger.h"

#include <stdio.h>

enum { ARRAYS = 64 };

static void lease_a_page_of_each(struct rig rig, char **arrays) {
    for (int i = 0; i < ARRAYS; i++) lease_of(rig, arrays[i], 4 * KIB, LOCAL);
}

POLICY_CASE(windows_leave_a_hard_budget_room_for_small_leases) {
    char *arrays[ARRAYS];
    for (int i = 0; i < ARRAYS; i++) arrays[i] = malloc(2 * MIB);
    lease_a_page_of_each(OPEN_RIG(.reuse = reuse, .max_bytes = 16 * MIB), arrays);
    EXPECT_OK(rdmalloc_set("RDMALLOC_TOTAL_BYTES", "24 MiB"));
    lease_a_page_of_each(OPEN_RIG(.reuse = reuse), arrays);
}

POLICY_CASE(so_do_windows_that_are_leased_by_hits) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_bytes = 16 * MIB);
    char *arrays[ARRAYS];
    for (int i = 0; i < ARRAYS; i++) arrays[i] = malloc(2 * MIB);
    for (int round = 0; round < 3; round++)
        for (int i = 0; i < 8; i++) keys_of(rig, arrays[i], 4 * KIB, LOCAL);
    /* They all stay cached, though they fill the budget. */
    EXPECT_EQ(rig.device->registrations, 8);
    lease_a_page_of_each(rig, arrays);
}

CASE(a_window_that_takes_hits_serves_under_the_lock_too) {
    struct rig rig = OPEN_RIG(.max_bytes = 16 * MIB);
    char *warm = malloc(2 * MIB);
    keys_of(rig, warm, 4 * KIB, LOCAL);
    for (int i = 0; i < 8; i++) lease_of(rig, malloc(2 * MIB), 4 * KIB, LOCAL);
    size_t calls = rig.device->calls;
    /* More leases than a thread has slots. */
    for (int i = 0; i < 200; i++) lease_of(rig, warm, 4 * KIB, LOCAL);
    EXPECT_EQ(rig.device->calls, calls);
}

static char *_Atomic handed;

static void *free_what_is_handed_over(void *unused) {
    for (uint64_t seed = 1;; sched_yield()) {
        char *block = __atomic_exchange_n(&handed, NULL, __ATOMIC_SEQ_CST);
        for (volatile int pause = next_random(&seed) % 400; block && pause; pause--) continue;
        free(block);
    }
    return unused;
}

CASE(a_free_on_another_thread_never_makes_an_acquire_fail) {
    struct rig rig = OPEN_RIG(.max_bytes = MIB);
    pthread_t thread;
    EXPECT_EQ(pthread_create(&thread, NULL, free_what_is_handed_over, NULL), 0);
    for (int i = 0; i < 20000; i++) {
        char *block = malloc(MIB);
        keys_of(rig, block, MIB, LOCAL);
        free(__atomic_exchange_n(&handed, block, __ATOMIC_SEQ_CST));
        for (int spins = 0; handed && spins < 2000; spins++) continue;
    }
}

static void cache_small_blocks(struct rig rig, size_t count) {
    for (size_t i = 0; i < count; i++) keys_of(rig, malloc(64), 64, REMOTE);
}

CASE(a_refusal_that_eviction_does_not_cure_costs_one_region_and_blames_no_limit) {
    struct rig rig = open_rig(NULL), other = open_rig(NULL);
    rdmalloc_lease lease;
    cache_small_blocks(rig, 100);
    cache_small_blocks(other, 100);
    rig.device->reg_error = EPERM;
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(MIB), MIB, LOCAL, &lease), EPERM, "refused the range");
    EXPECT_EQ(rig.device->regions, 100);
    rig.device->reg_error = EINVAL;
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(MIB), MIB, LOCAL, &lease), EINVAL, "refused the range");
    EXPECT(!last_error_has("limit") && rig.device->regions == 99 && other.device->regions == 100);
}

CASE(a_driver_that_says_einval_when_it_is_full_is_served) {
    struct rig rig = open_rig(NULL);
    rig.device->room_regions = 8;
    rig.device->full_error = EINVAL;
    cache_small_blocks(rig, 100);
    EXPECT_EQ(rig.device->regions, 8);
}

static size_t most_mappings(void) {
    size_t most;
    FILE *file = fopen("/proc/sys/vm/max_map_count", "r");
    EXPECT(file && fscanf(file, "%zu", &most) == 1);
    if (most > 1100000) case_skip("vm.max_map_count is too large to reach");
    return most;
}

/* Every second page is registered, so that no two regions merge into one mapping. */
static void cache_scattered_pages(struct rig rig, size_t count) {
    char *pages = valloc(2 * count * page_size());
    for (size_t i = 0; i < count; i++) {
        rdmalloc_lease lease = lease_with(rig, pages + 2 * i * page_size(), 1, REMOTE, RDMALLOC_ACQUIRE_EXACT);
        rdmalloc_release(&lease);
    }
}

CASE(idle_regions_that_split_mappings_leave_half_of_those) {
    struct rig rig = open_rig(NULL);
    size_t most = most_mappings();
    rig.device->hides_pages = true;
    cache_scattered_pages(rig, most / 3);
    EXPECT_THAT(mapping_count(), <=, most / 2 + 200);
}

CASE(regions_that_split_none_are_not_bounded_so) {
    struct rig rig = open_rig(NULL);
    cache_scattered_pages(rig, most_mappings() / 3);
    EXPECT_EQ(stats_of(rig).evictions, 0);
}

static bool has_nothing_waiting_after_a_hit(struct rig rig, char *warm) {
    keys_of(rig, warm, MIB, LOCAL);
    return !heap_stats().waiting_bytes;
}

static void free_registered_blocks(struct rig rig, size_t count) {
    static char *blocks[1000];
    for (size_t i = 0; i < count; i++) keys_of(rig, blocks[i] = malloc(KIB), KIB, REMOTE);
    for (size_t i = 0; i < count; i++) free(blocks[i]);
}

CASE(freed_small_blocks_are_unpinned_though_the_program_only_hits) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_DECAY", "50ms"));
    struct rig rig = open_rig(NULL), other = open_rig(NULL);
    char *warm = malloc(MIB);
    for (int i = 0; i < 3; i++) keys_of(rig, warm, MIB, LOCAL);
    free_registered_blocks(rig, 10);
    free_registered_blocks(other, 10);
    EXPECT_SOON(has_nothing_waiting_after_a_hit(rig, warm));
    EXPECT(!rig.device->calls_elsewhere && !other.device->calls_elsewhere);
}

CASE(many_of_them_need_no_background_thread_for_that) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    struct rig rig = open_rig(NULL);
    char *warm = malloc(MIB);
    for (int i = 0; i < 3; i++) keys_of(rig, warm, MIB, LOCAL);
    free_registered_blocks(rig, 1000);
    EXPECT(has_nothing_waiting_after_a_hit(rig, warm));
}

CASE(a_small_lease_keeps_only_its_regions_pages_from_a_trim) {
    static char *blocks[128];
    struct rig rig = OPEN_RIG(.reuse = KEEP);
    for (int i = 0; i < 64; i++) EXPECT(malloc(64 * KIB));
    rdmalloc_lease lease = lease_of(rig, malloc(64), 64, LOCAL);
    size_t before = status_bytes("RssAnon");
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = memset(malloc(MIB), 1, MIB);
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    rdmalloc_trim();
    EXPECT_THAT(status_bytes("RssAnon"), <, before + 4 * MIB);
    rdmalloc_stats stats = heap_stats();
    EXPECT(!stats.kept_bytes && stats.waiting_bytes && stats.waiting_bytes < lease.keys.length);
    rdmalloc_release(&lease);
    rdmalloc_trim();
    EXPECT(!heap_stats().kept_bytes && !heap_stats().waiting_bytes);
}
