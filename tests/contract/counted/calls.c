/* Guarantee 7: backend calls come at known times. The ledger itself fails if two calls overlap. */
#include "ledger.h"

#include <semaphore.h>

POLICY_CASE(malloc_and_a_small_free_never_call_the_backend) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *small[500];
    FOR_EACH_LARGE_SIZE(size) {
        char *block = malloc(size);
        keys_of(rig, block, size, REMOTE);
        free(block);
    }
    for (size_t i = 0; i < COUNT(small); i++) keys_of(rig, small[i] = malloc(1 + i * 16), 1, i % 2 ? LOCAL : REMOTE);
    size_t calls = rig.device->calls;
    for (size_t i = 0; i < COUNT(small); i++) free(small[i]);
    FOR_EACH_SIZE(size) {
        for (int i = 0; i < 20; i++) EXPECT(malloc(size) && calloc(1, size / 8) && memalign(4096, size));
    }
    EXPECT_EQ(rig.device->calls, calls);
    EXPECT_EQ(rig.device->calls_elsewhere, 0);
}

POLICY_CASE(freeing_unregistered_memory_never_calls_the_backend) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *unregistered = marked_block(512 * MIB, 1), *block = malloc(MIB), *small = malloc(1);
    keys_of(rig, block, MIB, LOCAL);
    keys_of(rig, small, 1, REMOTE);
    free(block);
    free(small);
    size_t calls = rig.device->calls;
    free(unregistered);
    EXPECT_EQ(rig.device->calls, calls);
}

POLICY_CASE(with_defer_only_calls_that_name_the_domain_call_it) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .flags = RDMALLOC_DEFER), other = OPEN_RIG(.max_regions = 1);
    FOR_EACH_SIZE(size) {
        char *block = marked_block(size, 0xa5);
        rdmalloc_lease stack = lease_of(rig, &rig, 1, LOCAL);
        keys_of(rig, block, size, REMOTE);
        keys_of(other, block, size, REMOTE);
        size_t calls = rig.device->calls;
        rdmalloc_release(&stack);
        EXPECT_ERROR(rdmalloc_invalidate(block, size), EBUSY, "");
        free(block);
        malloc_trim(0);
        EXPECT_OK(rdmalloc_domain_flush(other.domain));
        if (reuse == REVOKE) expect_withheld(block, size);
        EXPECT(is_marked(block, size, 0xa5));
        EXPECT_EQ(rig.device->calls, calls);
        EXPECT_EQ(rdmalloc_domain_needs_progress(rig.domain), 1);
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        EXPECT_EQ(rig.device->regions, 0);
    }
}

static void allocate_and_free(struct device *device) {
    free(marked_block(1 + device->calls % 5000, 1));
    free(realloc(marked_block(MIB, 1), 3 * MIB));
}

static void *churn(void *argument) {
    struct rig rig = *(struct rig *)argument;
    uint64_t seed = (uintptr_t)&seed;
    for (int round = 0; round < 500; round++) {
        size_t size = (size_t)1 << next_random(&seed) % 23;
        char *block = malloc(size);
        expect_transfers(rig, block, size);
        free(block);
        if (round % 100 == 0) malloc_trim(0);
    }
    return NULL;
}

POLICY_CASE(calls_come_one_at_a_time_and_may_use_the_heap) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_regions = 16);
    pthread_t threads[4];
    rig.device->during_call = allocate_and_free;
    for (size_t i = 0; i < COUNT(threads); i++) EXPECT_EQ(pthread_create(&threads[i], NULL, churn, &rig), 0);
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    EXPECT_EQ(stats_of(rig).registrations, rig.device->registrations);
    EXPECT_THAT(rig.device->most_regions, <=, 16);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
    EXPECT_EQ(rig.device->regions, 0);
}

static char *doomed;

static void free_the_doomed_block(struct device *device) {
    device->during_call = NULL;
    free(doomed);
}

CASE(a_backend_may_free_a_block_that_it_has_registered) {
    struct rig rig = OPEN_RIG(.reuse = REVOKE);
    FOR_EACH_SIZE(size) {
        keys_of(rig, doomed = malloc(size), size, LOCAL);
        rig.device->during_call = free_the_doomed_block;
        keys_of(rig, &rig, 1, LOCAL);
        free(reclaim(rig, doomed, size));
        EXPECT_EQ(rig.device->regions, 0);
    }
}

static sem_t entered, may_leave;

static void stall(struct device *device) {
    device->during_call = NULL;
    sem_post(&entered);
    sem_wait(&may_leave);
}

static void *miss(void *rig) {
    keys_of(*(struct rig *)rig, malloc(MIB), MIB, REMOTE);
    return NULL;
}

POLICY_CASE(hits_and_malloc_go_on_during_a_slow_registration) {
    struct rig rig = OPEN_RIG(.reuse = reuse), other = open_rig(NULL);
    char *warm[] = {malloc(100), malloc(MIB)};
    pthread_t slow;
    rdmalloc_lease lease;
    for (size_t i = 0; i < COUNT(warm); i++) keys_of(rig, warm[i], 100, LOCAL);
    sem_init(&entered, 0, 0);
    sem_init(&may_leave, 0, 0);
    rig.device->during_call = stall;
    EXPECT_EQ(pthread_create(&slow, NULL, miss, &rig), 0);
    sem_wait(&entered);
    for (size_t i = 0; i < COUNT(warm); i++) expect_transfers(rig, warm[i], 100);
    FOR_EACH_SIZE(size) EXPECT(marked_block(size, 1));
    free(warm[0]);
    EXPECT_EQ(rdmalloc_acquire_with(rig.domain, warm[1], 1, REMOTE, RDMALLOC_ACQUIRE_TRY, &lease), EAGAIN);
    expect_transfers(other, warm[1], MIB);
    sem_post(&may_leave);
    pthread_join(slow, NULL);
}

static void *read_statistics_for_good(void *unused) {
    for (;;) heap_stats();
    return unused;
}

static void expect_no_regions(void *unused) {
    (void)unused;
    EXPECT_EQ(heap_stats().regions, 0);
}

CASE(a_fork_waits_for_a_thread_that_is_in_the_cache) {
    pthread_t thread;
    keys_of(open_rig(NULL), malloc(MIB), MIB, LOCAL);
    EXPECT_EQ(pthread_create(&thread, NULL, read_statistics_for_good, NULL), 0);
    for (int i = 0; i < 200; i++) in_a_child(expect_no_regions, NULL);
}
