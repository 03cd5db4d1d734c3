/* Pools at their limits, under a backend that refuses, beside other rights and domains, and across fork. */
#include "ledger.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static rdmalloc_pool *pool;

#define OPEN_POOL(rig, ...) EXPECT_OK(rdmalloc_pool_open((rig).domain, POOL_OPTIONS(__VA_ARGS__), &pool))

static char *block_of(size_t length) {
    void *block;
    EXPECT_OK(rdmalloc_pool_alloc(pool, length, 0, &block, NULL));
    return block;
}

static void *use_every_size(void *unused) {
    for (size_t length = 1; length <= 100 * KIB; length += length / 8 + 1) free(block_of(length));
    return unused;
}

CASE(a_capped_pool_takes_back_what_threads_have_cached) {
    struct rig rig = open_rig(NULL);
    OPEN_POOL(rig, .max_bytes = MIB);
    use_every_size(NULL);
    on_another_thread(use_every_size, NULL);
    free(block_of(MIB));
    EXPECT_EQ(rig.device->calls, 1);
}

CASE(one_mebibyte_serves_many_sizes_at_once) {
    OPEN_POOL(open_rig(NULL), .max_bytes = MIB);
    for (size_t length = 1; length <= 64 * KIB; length += length / 8 + 1) block_of(length);
}

CASE(a_block_that_fits_only_unrounded_is_served) {
    OPEN_POOL(open_rig(NULL), .max_bytes = 68 * KIB);
    EXPECT_EQ(malloc_usable_size(block_of(68 * KIB)), 68 * KIB);
}

CASE(empty_chunks_give_way_to_a_block_that_the_cap_has_room_for) {
    struct rig rig = open_rig(NULL);
    OPEN_POOL(rig, .initial_bytes = MIB, .max_bytes = 8 * MIB);
    char *blocks[8];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = block_of(MIB);
    EXPECT_EQ(rig.device->registrations, 4);
    for (size_t i = 1; i < COUNT(blocks); i++) free(blocks[i]);
    expect_transfers(rig, block_of(7 * MIB), 7 * MIB);
    expect_transfers(rig, blocks[0], MIB);
    EXPECT_EQ(rig.device->most_bytes, 8 * MIB);
}

static size_t fill_with(size_t length) {
    size_t count = 0;
    void *block;
    while (!rdmalloc_pool_alloc(pool, length, 0, &block, NULL)) EXPECT_THAT(++count, <, 1000);
    return count;
}

CASE(growth_uses_all_of_the_domains_budget) {
    OPEN_POOL(OPEN_RIG(.max_bytes = 7 * MIB), .initial_bytes = MIB);
    EXPECT_EQ(fill_with(256 * KIB), 28);
    EXPECT(last_error_has("max_bytes"));
}

CASE(growth_asks_for_less_when_the_device_is_short) {
    struct rig rig = open_rig(NULL);
    rig.device->room_bytes = 5 * MIB;
    OPEN_POOL(rig, .initial_bytes = MIB);
    EXPECT_EQ(fill_with(256 * KIB), 20);
    EXPECT_EQ(heap_stats().waiting_bytes, 0);
}

CASE(no_chunk_is_longer_than_the_domain_takes) {
    struct rig rig = OPEN_RIG(.max_region_length = MIB);
    void *block;
    OPEN_POOL(rig, .initial_bytes = 3 * MIB);
    EXPECT_EQ(rig.device->regions, 3);
    for (int i = 0; i < 5; i++) block_of(MIB);
    EXPECT_EQ(rig.device->bytes, rig.device->regions * MIB);
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, MIB + 1, 0, &block, NULL), EMSGSIZE, "max_region_length");
}

CASE(a_pool_that_fails_to_open_leaves_nothing) {
    struct rig rig = OPEN_RIG(.max_region_length = MIB);
    rig.device->room_regions = 2;
    EXPECT_ERROR(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.initial_bytes = 3 * MIB), &pool), ENOMEM, "limit");
    rig.device->reg_error = EIO;
    EXPECT_ERROR(rdmalloc_pool_open(rig.domain, NULL, &pool), EIO, "refused");
    EXPECT_ERROR(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.initial_bytes = 2 * MIB, .max_bytes = MIB), &pool),
                 EINVAL, "max_bytes");
    EXPECT_ERROR(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.initial_bytes = SIZE_MAX), &pool), ENOMEM, "");
    EXPECT_EQ(rig.device->regions, 0);
    EXPECT_EQ(heap_stats().waiting_bytes, 0);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

CASE(a_pool_that_fails_to_close_still_serves) {
    struct rig rig = open_rig(NULL);
    OPEN_POOL(rig, .access = LOCAL);
    rig.device->dereg_error = EIO;
    EXPECT_ERROR(rdmalloc_pool_close(pool), EIO, "deregistration");
    char *block = block_of(100);
    expect_transfers(rig, block, 100);
    free(block);
    rig.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_pool_close(pool));
    EXPECT_EQ(rig.device->registrations, 1);
    EXPECT_EQ(rig.device->regions, 0);
}

CASE(pools_come_and_go_without_a_trace) {
    struct rig rig = open_rig(NULL);
    rdmalloc_stats first = {0};
    for (int round = 0; round < 200; round++) {
        OPEN_POOL(rig, .access = REMOTE);
        use_every_size(NULL);
        free(block_of(5 * MIB));
        EXPECT_OK(rdmalloc_pool_close(pool));
        if (round == 1) first = heap_stats();
    }
    EXPECT_EQ(heap_stats().metadata_bytes, first.metadata_bytes);
    EXPECT_EQ(heap_stats().mapped_bytes, first.mapped_bytes);
    EXPECT_EQ(heap_stats().live_bytes, first.live_bytes);
}

CASE(a_peer_cannot_read_what_the_heap_had_there) {
    struct rig rig = open_rig(NULL);
    char *secret = memset(malloc(4 * MIB), 7, 4 * MIB);
    uintptr_t place = (uintptr_t)secret;
    free(secret);
    OPEN_POOL(rig, .access = REMOTE);
    char *all = block_of(2 * MIB);
    EXPECT(overlap(all, 2 * MIB, (void *)place, 4 * MIB) && all_bytes_are(all, 2 * MIB, 0));
}

POLICY_CASE(other_rights_open_one_block_until_its_free) {
    struct rig rig = OPEN_RIG(.reuse = reuse), other = OPEN_RIG(.reuse = reuse);
    OPEN_POOL(rig, .access = LOCAL);
    FOR_EACH_SIZE(size) {
        for (struct rig *by = &rig; by; by = by == &rig ? &other : NULL) {
            char *block = block_of(size);
            rdmalloc_keys keys = keys_of(*by, block, size, REMOTE);
            EXPECT(keys.addr == block && keys.length <= malloc_usable_size(block));
            EXPECT_EQ(entry_of(*by, &keys)->access, REMOTE | LOCAL);
            EXPECT_EQ(keys_of(*by, block, size, REMOTE).lkey, keys.lkey);
            size_t calls = by->device->calls;
            free(block);
            if (size < CERTAINLY_SMALL) EXPECT_EQ(by->device->calls, calls);
            char *next = block_of(size);
            EXPECT(!is_registered(*by, next, size, REMOTE));
            free(next);
        }
    }
    EXPECT_OK(rdmalloc_pool_close(pool));
    EXPECT_EQ(rig.device->regions + other.device->regions, 0);
}

CASE(a_lease_across_blocks_holds_each_back) {
    struct rig rig = open_rig(NULL);
    OPEN_POOL(rig, .max_bytes = 16 * KIB);
    char *blocks[4], *first = NULL;
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = block_of(4 * KIB);
    first = span_of(blocks[0]).span;
    rdmalloc_lease lease = lease_of(rig, first + 4 * KIB - 1, 4 * KIB + 2, LOCAL);
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    EXPECT_EQ(heap_stats().waiting_bytes, 12 * KIB);
    EXPECT_EQ(fill_with(4 * KIB), 1);
    rdmalloc_release(&lease);
    EXPECT_EQ(fill_with(4 * KIB), 3);
}

CASE(the_statistics_count_blocks_and_not_chunks) {
    struct rig rig = open_rig(NULL);
    size_t before = heap_stats().live_bytes;
    OPEN_POOL(rig, .access = LOCAL);
    char *small = block_of(1000), *large = block_of(MIB);
    EXPECT_EQ(heap_stats().live_bytes, before + KIB + MIB);
    EXPECT(span_of(large + MIB - 1).block == large && span_of(small + 999).block_length == KIB);
    keys_of(rig, small, 1000, LOCAL);
    EXPECT(stats_of(rig).hits == 1 && stats_of(rig).misses == 0);
    EXPECT(realloc(large, 1) == large);
    free(small);
    free(large);
    EXPECT_EQ(heap_stats().live_bytes, before);
}

static void try_to_grow(struct device *device) {
    void *block;
    device->during_call = NULL;
    free(block_of(100));
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, 8 * MIB, 0, &block, NULL), EDEADLK, "callback");
}

CASE(a_callback_may_use_a_pool_but_not_grow_it) {
    struct rig rig = open_rig(NULL);
    OPEN_POOL(rig, .access = LOCAL);
    rig.device->during_call = try_to_grow;
    block_of(4 * MIB);
    EXPECT(!rig.device->during_call);
}

static void expect_abort_at_free(char *address) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        close(STDERR_FILENO);
        free(address);
        _exit(0);
    }
    EXPECT(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

CASE(a_second_free_and_one_into_the_middle_stop_the_program) {
    struct rig rig = open_rig(NULL);
    OPEN_POOL(rig, .access = LOCAL);
    FOR_SIZES_IN(size, 100, 2 * MIB) {
        char *volatile block = block_of(size), *volatile leased = block_of(size);
        expect_abort_at_free(block + 1);
        expect_abort_at_free(block + 64);
        lease_of(rig, leased, size, LOCAL);
        free(block);
        free(leased);
        expect_abort_at_free(block);
        expect_abort_at_free(leased);
    }
}

static void use_inherited(void *block) {
    void *another;
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, 100, 0, &another, NULL), EPERM, "fork");
    EXPECT_ERROR(rdmalloc_pool_close(pool), EPERM, "fork");
    EXPECT(all_bytes_are(block = realloc(block, MIB), 100, 9));
    free(block);
    OPEN_POOL(open_rig(NULL), .access = LOCAL);
    use_every_size(NULL);
    EXPECT_OK(rdmalloc_pool_close(pool));
}

static void *use_for_good(void *unused) {
    while (!use_every_size(unused)) continue;
    return NULL;
}

CASE(a_child_frees_inherited_blocks_and_has_pools_of_its_own) {
    pthread_t busy;
    OPEN_POOL(open_rig(NULL), .access = LOCAL);
    EXPECT_EQ(pthread_create(&busy, NULL, use_for_good, NULL), 0);
    for (int round = 0; round < 30; round++) in_a_child(use_inherited, memset(block_of(100), 9, 100));
}

enum { THREADS = 4, HELD = 6, LONGEST = 8 * KIB };

/* At the worst each block keeps a run of 16 KiB, and each gap is too short by a page. */
static void *churn_within_a_share(void *unused) {
    struct {
        char *start;
        size_t length;
    } held[HELD] = {0};
    uint64_t seed = (uintptr_t)&seed;
    for (int round = 0; round < 30000; round++) {
        size_t place = next_random(&seed) % HELD, length = 1 + next_random(&seed) % LONGEST;
        EXPECT(!held[place].start || is_marked(held[place].start, held[place].length, held[place].length));
        free(held[place].start);
        mark(held[place].start = block_of(length), length, held[place].length = length);
    }
    for (size_t place = 0; place < HELD; place++) free(held[place].start);
    return unused;
}

CASE(threads_never_fail_while_the_cap_has_room) {
    pthread_t threads[THREADS];
    OPEN_POOL(open_rig(NULL), .max_bytes = THREADS * HELD * 28 * KIB);
    for (size_t i = 0; i < THREADS; i++) EXPECT_EQ(pthread_create(&threads[i], NULL, churn_within_a_share, NULL), 0);
    for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    EXPECT_OK(rdmalloc_pool_close(pool));
}

CASE(the_least_pool_is_a_page_and_reuses_its_one_free_block) {
    struct rig rig = open_rig(NULL);
    EXPECT_ERROR(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.max_bytes = 4 * KIB - 1), &pool), EINVAL, "max_bytes");
    OPEN_POOL(rig, .max_bytes = 4 * KIB);
    char *block = block_of(64);
    EXPECT_EQ(fill_with(64), 63);
    on_another_thread(free_it, block);
    EXPECT(block_of(64) == block);
}

CASE(more_blocks_are_freed_than_a_threads_cache_takes) {
    static size_t *blocks[500];
    OPEN_POOL(open_rig(NULL), .access = LOCAL);
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT(blocks); i++) *(blocks[i] = (size_t *)block_of(64)) = i;
        for (size_t i = 0; i < COUNT(blocks); i++) EXPECT_EQ(*blocks[i], i);
        for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    }
    EXPECT_OK(rdmalloc_pool_close(pool));
}

static void *take_a_block(void *unused) {
    (void)unused;
    return block_of(64);
}

CASE(each_thread_has_a_cache_of_its_own) {
    OPEN_POOL(open_rig(NULL), .access = LOCAL);
    char *block = block_of(64);
    free(block);
    EXPECT(on_another_thread(take_a_block, NULL) != block && block_of(64) == block);
}

static void expect_no_block(void *block) {
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, 64, 0, &block, NULL), EPERM, "fork");
}

CASE(a_child_gets_no_block_from_its_parents_cache) {
    OPEN_POOL(open_rig(NULL), .access = LOCAL);
    free(block_of(64));
    in_a_child(expect_no_block, NULL);
}
