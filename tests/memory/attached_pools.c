/* A pool with several domains, when one of them refuses. */
#include "ledger.h"

static rdmalloc_pool *pool;
static struct rig first, second;

static char *block_of(size_t length) {
    void *block;
    EXPECT_OK(rdmalloc_pool_alloc(pool, length, 0, &block, NULL));
    return block;
}

static void open_on_first(size_t initial_bytes) {
    first = open_rig(NULL);
    second = open_rig(NULL);
    EXPECT_OK(rdmalloc_pool_open(first.domain, POOL_OPTIONS(.initial_bytes = initial_bytes), &pool));
}

static void open_on_both(void) {
    open_on_first(MIB);
    EXPECT_OK(rdmalloc_pool_attach(pool, second.domain, RDMALLOC_REMOTE_READ));
}

static struct entry *entry_in(struct rig rig, const void *addr) {
    rdmalloc_keys keys;
    EXPECT_OK(rdmalloc_pool_keys_in(pool, rig.domain, addr, &keys));
    EXPECT(covers(&keys, addr, 1) && entry_of(rig, &keys)->live);
    return entry_of(rig, &keys);
}

CASE(each_domain_has_its_own_rights) {
    open_on_both();
    FOR_EACH_SIZE(size) {
        char *block = block_of(size);
        EXPECT_EQ(entry_in(first, block)->access, LOCAL);
        EXPECT_EQ(entry_in(second, block)->access, LOCAL | RDMALLOC_REMOTE_READ);
    }
}

CASE(bad_attachments_are_refused_by_name) {
    rdmalloc_keys keys;
    open_on_both();
    struct rig third = open_rig(NULL);
    EXPECT_ERROR(rdmalloc_pool_attach(pool, first.domain, LOCAL), EEXIST, "already");
    EXPECT_ERROR(rdmalloc_pool_attach(pool, second.domain, REMOTE), EEXIST, "already");
    EXPECT_ERROR(rdmalloc_pool_attach(NULL, third.domain, LOCAL), EINVAL, "pool");
    EXPECT_ERROR(rdmalloc_pool_attach(pool, NULL, LOCAL), EINVAL, "domain");
    EXPECT_ERROR(rdmalloc_pool_attach(pool, third.domain, 1 << 9), EINVAL, "access");
    EXPECT_ERROR(rdmalloc_pool_keys_in(pool, third.domain, block_of(1), &keys), EINVAL, "not attached");
    EXPECT_ERROR(rdmalloc_pool_keys_in(pool, second.domain, &keys, &keys), ENOENT, "no block");
    EXPECT_ERROR(rdmalloc_pool_trim(NULL), 0, "pool");
    EXPECT_OK(rdmalloc_domain_close(third.domain));
    EXPECT_ERROR(rdmalloc_pool_attach(pool, third.domain, LOCAL), EINVAL, "closed");
}

CASE(a_pool_serves_256_domains) {
    open_on_first(64 * KIB);
    for (int count = 1; count < 256; count++)
        EXPECT_OK(rdmalloc_pool_attach(pool, (second = open_rig(NULL)).domain, 0));
    EXPECT_ERROR(rdmalloc_pool_attach(pool, open_rig(NULL).domain, 0), ENOSPC, "256");
    entry_in(second, block_of(128 * KIB));
}

CASE(an_attach_that_fails_leaves_nothing_in_the_domain) {
    open_on_first(MIB);
    char *blocks[] = {block_of(MIB), block_of(MIB), block_of(MIB)};
    second.device->room_regions = 2;
    EXPECT_ERROR(rdmalloc_pool_attach(pool, second.domain, REMOTE), ENOMEM, "limit");
    EXPECT_EQ(second.device->regions, 0);
    EXPECT_OK(rdmalloc_domain_close(second.domain));
    EXPECT_OK(rdmalloc_pool_attach(pool, (second = open_rig(NULL)).domain, LOCAL));
    for (size_t i = 0; i < COUNT(blocks); i++) EXPECT_EQ(entry_in(second, blocks[i])->access, LOCAL);
}

CASE(growth_that_one_domain_refuses_leaves_nothing_in_the_others) {
    void *block;
    open_on_both();
    second.device->reg_error = EIO;
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, 2 * MIB, 0, &block, NULL), EIO, "refused");
    EXPECT(first.device->bytes == MIB && heap_stats().waiting_bytes == 0);
    second.device->reg_error = 0;
    second.device->room_bytes = 5 * MIB;
    for (int i = 0; i < 5; i++) entry_in(second, block_of(MIB));
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, MIB, 0, &block, NULL), ENOMEM, "limit");
    EXPECT_EQ(first.device->bytes, 5 * MIB);
}

CASE(chunks_are_cut_to_the_domain_that_takes_the_least) {
    open_on_first(4 * MIB);
    second = OPEN_RIG(.max_region_length = MIB);
    void *block = block_of(100);
    EXPECT_ERROR(rdmalloc_pool_attach(pool, second.domain, LOCAL), EMSGSIZE, "max_region_length");
    free(block);
    EXPECT_OK(rdmalloc_pool_attach(pool, second.domain, LOCAL));
    EXPECT(first.device->regions == 4 && second.device->bytes == 4 * MIB);
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, MIB + 1, 0, &block, NULL), EMSGSIZE, "max_region_length");
}

CASE(a_chunk_that_one_domain_keeps_still_serves_in_all) {
    open_on_both();
    second.device->dereg_error = EIO;
    EXPECT_ERROR(rdmalloc_pool_trim(pool), 0, "deregistration");
    EXPECT_ERROR(rdmalloc_pool_close(pool), EIO, "deregistration");
    char *block = block_of(100);
    size_t calls = first.device->calls + second.device->calls;
    EXPECT(entry_in(first, block) && entry_in(second, block));
    EXPECT_EQ(first.device->calls + second.device->calls, calls);
    free(block);
    second.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_pool_close(pool));
    EXPECT_EQ(first.device->regions + second.device->regions, 0);
}

CASE(a_close_that_hears_not_yet_goes_on_where_it_stopped) {
    open_on_both();
    first.device->dereg_error = EAGAIN;
    EXPECT_EQ(rdmalloc_pool_close(pool), EAGAIN);
    first.device->dereg_error = 0;
    second.device->dereg_error = EAGAIN;
    EXPECT_OK(rdmalloc_pool_close(pool));
    EXPECT_EQ(first.device->regions + second.device->regions, 0);
}

CASE(a_trim_that_hears_not_yet_leaves_the_rest_to_progress) {
    open_on_both();
    first.device->dereg_error = second.device->dereg_error = EAGAIN;
    EXPECT_EQ(rdmalloc_pool_trim(pool), MIB);
    first.device->dereg_error = second.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_domain_progress(first.domain));
    EXPECT(first.device->regions == 0 && heap_stats().waiting_bytes == MIB);
    EXPECT_OK(rdmalloc_domain_progress(second.domain));
    EXPECT(second.device->regions == 0 && heap_stats().waiting_bytes == 0);
}

CASE(a_region_that_could_not_be_restored_is_made_when_its_keys_are_needed) {
    void *block;
    rdmalloc_keys keys;
    open_on_both();
    first.device->reg_error = second.device->dereg_error = EIO;
    EXPECT_EQ(rdmalloc_pool_trim(pool), 0);
    for (int i = 0; i < 2; i++) EXPECT_ERROR(rdmalloc_pool_alloc(pool, 100, 0, &block, &keys), EIO, "refused");
    block = block_of(100);
    rdmalloc_lease lease = lease_of(second, block, 100, RDMALLOC_REMOTE_READ);
    free(block);
    rdmalloc_release(&lease);
    first.device->reg_error = second.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_pool_alloc(pool, 100, 0, &block, &keys));
    EXPECT(entry_of(first, &keys)->live && keys.length == MIB);
    free(block);
    EXPECT_OK(rdmalloc_pool_close(pool));
}

CASE(a_domain_attached_later_cannot_read_what_the_heap_had) {
    char *secret = memset(malloc(4 * MIB), 7, 4 * MIB);
    uintptr_t place = (uintptr_t)secret;
    free(secret);
    open_on_both();
    char *all = block_of(MIB);
    EXPECT(overlap(all, MIB, (void *)place, 4 * MIB) && all_bytes_are(all, MIB, 0));
}

static _Atomic bool is_over;

static void *use_blocks(void *unused) {
    uint64_t seed = (uintptr_t)&seed;
    while (!is_over) {
        size_t length = (size_t)64 << next_random(&seed) % 12;
        char *block = block_of(length);
        mark(block, length, 5);
        rdmalloc_lease lease = lease_of(second, block, length, RDMALLOC_REMOTE_READ);
        EXPECT(is_marked(block, length, 5) && entry_in(first, block) && entry_of(second, &lease.keys)->live);
        free(block);
        rdmalloc_release(&lease);
    }
    return unused;
}

CASE(trims_and_attachments_beside_busy_threads) {
    pthread_t threads[2];
    open_on_both();
    for (size_t i = 0; i < COUNT(threads); i++) EXPECT_EQ(pthread_create(&threads[i], NULL, use_blocks, NULL), 0);
    for (int round = 0; round < 200; round++) {
        if (round % 50 == 0) EXPECT_OK(rdmalloc_pool_attach(pool, open_rig(NULL).domain, LOCAL));
        rdmalloc_pool_trim(pool);
        if (round % 4 == 0) sleep_ms(1);
    }
    is_over = true;
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    EXPECT_EQ(stats_of(second).misses, 0);
    EXPECT_OK(rdmalloc_pool_close(pool));
}
