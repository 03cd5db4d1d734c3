/* A pool that grows, shrinks and closes on threads that its SINGLE_ISSUER ring refuses. */
#include "rig.h"
#include "uring.h"

#include <poll.h>

enum { BLOCKS = 8, BLOCK = 64 * KIB };

static struct rig rig;
static rdmalloc_pool *pool;
static void *blocks[BLOCKS];

static void open_single_issuer(void) {
    rig.device = uring_create(IORING_SETUP_SINGLE_ISSUER);
    EXPECT_OK(device_open_domain(rig.device, NULL, &rig.domain));
}

static bool is_woken(void) {
    struct pollfd wait = {.events = POLLIN};
    EXPECT_OK(rdmalloc_domain_progress_fd(rig.domain, &wait.fd));
    return poll(&wait, 1, 0) == 1;
}

static void *allocate_all(void *unused) {
    for (size_t i = 0; i < BLOCKS; i++) EXPECT_OK(rdmalloc_pool_alloc(pool, BLOCK, 0, &blocks[i], NULL));
    return unused;
}

static void grow_on_a_worker(void) {
    open_single_issuer();
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.initial_bytes = BLOCK), &pool));
    on_another_thread(allocate_all, NULL);
    EXPECT(stats_of(rig).registrations == 1 && stats_of(rig).failed_registrations == 0);
}

static void expect_keys_that_work(void *block) {
    rdmalloc_keys keys;
    EXPECT_OK(rdmalloc_pool_keys_in(pool, rig.domain, block, &keys));
    device_marks(rig, &keys, block, BLOCK, 9);
    EXPECT(is_marked(block, BLOCK, 9));
}

static void *ask_for_keys(void *status) {
    void *block = NULL;
    rdmalloc_keys keys;
    EXPECT_EQ(rdmalloc_pool_keys(pool, blocks[BLOCKS - 1], &keys), (intptr_t)status);
    EXPECT_EQ(rdmalloc_pool_alloc(pool, BLOCK, 0, &block, &keys), (intptr_t)status);
    EXPECT(status ? !block && last_error_has("progress") : covers(&keys, block, BLOCK));
    return NULL;
}

CASE(the_rings_thread_is_woken_to_register_what_a_worker_added) {
    grow_on_a_worker();
    EXPECT(is_woken());
    for (int i = 0; i < 20; i++) on_another_thread(ask_for_keys, (void *)EAGAIN);
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT(!is_woken() && stats_of(rig).pinned_bytes == 2 * BLOCKS * BLOCK);
    on_another_thread(ask_for_keys, NULL);
    for (size_t i = 0; i < BLOCKS; i++) expect_keys_that_work(blocks[i]);
}

CASE(the_rings_thread_gets_keys_without_a_progress_call) {
    grow_on_a_worker();
    for (size_t i = 0; i < BLOCKS; i++) expect_keys_that_work(blocks[i]);
}

CASE(its_acquires_hit_without_a_progress_call) {
    grow_on_a_worker();
    for (size_t i = 0; i < BLOCKS; i++) expect_transfers(rig, blocks[i], BLOCK);
    EXPECT(stats_of(rig).misses == 0 && !is_woken());
}

static void *attach_the_ring(void *unused) {
    EXPECT_OK(rdmalloc_pool_attach(pool, rig.domain, LOCAL));
    return unused;
}

static void *trim_and_close(void *unused) {
    for (size_t i = 1; i < BLOCKS; i++) free(blocks[i]);
    EXPECT_EQ(rdmalloc_pool_trim(pool), (BLOCKS - 1) * BLOCK);
    free(blocks[0]);
    EXPECT_OK(rdmalloc_pool_close(pool));
    return unused;
}

CASE(a_worker_attaches_trims_and_closes) {
    open_single_issuer();
    EXPECT_OK(rdmalloc_pool_open(open_rig(NULL).domain, POOL_OPTIONS(.initial_bytes = BLOCK), &pool));
    allocate_all(NULL);
    on_another_thread(attach_the_ring, NULL);
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT_EQ(stats_of(rig).pinned_bytes, BLOCKS * BLOCK);
    on_another_thread(trim_and_close, NULL);
    EXPECT(is_woken() && heap_stats().waiting_bytes == BLOCKS * BLOCK);
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT(stats_of(rig).regions == 0 && heap_stats().waiting_bytes == 0);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

static void *free_under_a_lease_in_another_domain(void *unused) {
    rdmalloc_lease lease = lease_of(open_rig(NULL), blocks[BLOCKS - 1], BLOCK, LOCAL);
    for (size_t i = 0; i < BLOCKS; i++) free(blocks[i]);
    EXPECT_ERROR(rdmalloc_pool_close(pool), EBUSY, "lease");
    rdmalloc_release(&lease);
    EXPECT_OK(rdmalloc_pool_close(pool));
    return unused;
}

CASE(a_block_comes_back_to_a_chunk_that_has_no_region_yet) {
    grow_on_a_worker();
    on_another_thread(free_under_a_lease_in_another_domain, NULL);
}

static void *ask_for_the_last_keys(void *status) {
    rdmalloc_keys keys;
    EXPECT_EQ(rdmalloc_pool_keys(pool, blocks[BLOCKS - 1], &keys), (intptr_t)status);
    EXPECT((intptr_t)status != ENOMEM || last_error_has("max_bytes"));
    return NULL;
}

CASE(a_worker_hears_why_the_rings_thread_could_not_register) {
    grow_on_a_worker();
    EXPECT_OK(rdmalloc_domain_set_limits(rig.domain, OPTIONS(.max_bytes = BLOCK)));
    on_another_thread(ask_for_the_last_keys, (void *)EAGAIN);
    EXPECT_EQ(rdmalloc_domain_progress(rig.domain), ENOMEM);
    on_another_thread(ask_for_the_last_keys, (void *)ENOMEM);
    EXPECT_OK(rdmalloc_domain_set_limits(rig.domain, OPTIONS()));
    EXPECT(is_woken());
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    on_another_thread(ask_for_the_last_keys, NULL);
}

static void *close_too_soon(void *unused) {
    free(blocks[0]);
    EXPECT_ERROR(rdmalloc_pool_close(pool), EAGAIN, "progress");
    return unused;
}

CASE(a_workers_close_says_that_a_freed_blocks_own_region_waits_for_the_ring) {
    open_single_issuer();
    EXPECT_OK(rdmalloc_pool_open(rig.domain, NULL, &pool));
    EXPECT_OK(rdmalloc_pool_alloc(pool, BLOCK, 0, &blocks[0], NULL));
    rdmalloc_lease lease = lease_with(rig, blocks[0], BLOCK, LOCAL, RDMALLOC_ACQUIRE_EXACT);
    rdmalloc_release(&lease);
    on_another_thread(close_too_soon, NULL);
    EXPECT(is_woken());
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT_OK(rdmalloc_pool_close(pool));
}
