/* RDMALLOC_NO_OVERLAP, on a ledger that ends the case if two of its regions would share a page. */
#include "adopting.h"
#include "ledger.h"

static int reg_apart(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    uintptr_t start = (uintptr_t)addr & -page_size(), end = ((uintptr_t)addr + length + page_size() - 1) & -page_size();
    EXPECT(!is_registered((struct rig){.device = context}, (void *)start, end - start, 0));
    return ledger_backend.reg(context, addr, length, access, keys);
}

static struct rig open_apart(rdmalloc_options *options) {
    rdmalloc_backend backend = {.size = sizeof backend, .reg = reg_apart, .dereg = ledger_backend.dereg};
    struct rig rig = {.device = device_create()};
    options->flags |= RDMALLOC_NO_OVERLAP;
    EXPECT_OK(rdmalloc_domain_open(&backend, rig.device, options, &rig.domain));
    return rig;
}

#define OPEN_APART(...) open_apart(OPTIONS(__VA_ARGS__))
#define EXPECT_BUSY(rig, addr, length, access, word)                                                                   \
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, addr, length, access, &(rdmalloc_lease){0}), EBUSY, word)

/* Leases and frees blocks of all sizes at random, so that spans are cut anew under old regions. */
static void *churn(void *argument) {
    struct rig rig = *(struct rig *)argument;
    struct {
        char *block;
        rdmalloc_lease leases[2];
    } slots[200] = {0};
    uint64_t seed = 1;
    for (size_t step = 0; step < 3000 + COUNT(slots); step++) {
        size_t index = step < 3000 ? next_random(&seed) % COUNT(slots) : step - 3000;
        /* The usual size changes as time goes by. */
        size_t size = 2 + next_random(&seed) % ((size_t)16 << (step / 100 + step % 3) % 17);
        if (step % 2) free(slots[index].block);
        for (int i = 0; i < 2; i++) rdmalloc_release(&slots[index].leases[i]);
        if (step % 2 == 0) free(slots[index].block);
        if (step >= 3000) continue;
        char *block = slots[index].block = malloc(size);
        size_t cut = 1 + next_random(&seed) % (size - 1);
        slots[index].leases[0] = lease_of(rig, block, cut, 0);
        slots[index].leases[1] = lease_of(rig, block + cut - 1, size - cut + 1, LOCAL);
    }
    return NULL;
}

POLICY_CASE(local_leases_on_the_heap_never_get_in_each_others_way) {
    struct rig rigs[] = {OPEN_APART(.reuse = reuse), OPEN_APART(.reuse = reuse, .flags = RDMALLOC_DEFER),
                         OPEN_APART(.reuse = reuse, .idle_ns = RDMALLOC_AT_RELEASE)};
    for (size_t i = 0; i < COUNT(rigs); i++) {
        churn(&rigs[i]);
        EXPECT_OK(rdmalloc_domain_close(rigs[i].domain));
    }
    malloc_trim(0);
    EXPECT_EQ(heap_stats().waiting_bytes, 0);
}

static char *neighbours[4];

static void *lease_neighbours(void *argument) {
    struct rig rig = *(struct rig *)argument;
    for (size_t step = 0; step < 2000; step++) {
        keys_of(rig, neighbours[step % COUNT(neighbours)], 64, LOCAL);
        if (step % 16 == 0) EXPECT_OK(rdmalloc_domain_flush(rig.domain));
    }
    return NULL;
}

CASE(threads_share_a_span_while_it_is_flushed) {
    struct rig rig = OPEN_APART();
    for (size_t i = 0; i < COUNT(neighbours); i++) neighbours[i] = malloc(64);
    on_threads_at_once(3, lease_neighbours, &rig, 0);
}

CASE(two_hundred_small_blocks_need_a_few_regions) {
    struct rig rig = OPEN_APART();
    for (int i = 0; i < 200; i++) lease_of(rig, malloc(1000), 1000, LOCAL);
    EXPECT_THAT(rig.device->registrations, <=, 8);
}

CASE(a_large_block_is_still_revoked_by_free) {
    struct rig rig = OPEN_APART(.reuse = REVOKE);
    char *block = malloc(5 * MIB);
    EXPECT_THAT(keys_of(rig, block + MIB, 1, LOCAL).length, >=, 5 * MIB);
    free(block);
    EXPECT_EQ(rig.device->regions, 0);
}

static void lease_frames(struct rig rig, int depth) {
    char sent[3000] = "", received[5000] = "";
    rdmalloc_lease leases[] = {lease_of(rig, received, sizeof received, LOCAL), lease_of(rig, sent, sizeof sent, 0)};
    if (depth) lease_frames(rig, depth - 1);
    for (int i = 0; i < 2; i++) rdmalloc_release(&leases[i]);
}

static void *lease_stack(void *argument) {
    struct rig rig = *(struct rig *)argument;
    size_t before = rig.device->registrations;
    lease_frames(rig, 4);
    EXPECT(rig.device->registrations == before + 1 && !rig.device->regions);
    return NULL;
}

CASE(stack_buffers_share_a_region_until_their_last_release) {
    struct rig rig = OPEN_APART();
    lease_stack(&rig);
    on_another_thread(lease_stack, &rig);
}

CASE(static_buffers_share_their_segment) {
    static char buffers[20][3000];
    struct rig rig = OPEN_APART();
    for (size_t i = 0; i < COUNT(buffers); i++) lease_of(rig, buffers[i], sizeof *buffers, LOCAL);
    EXPECT_EQ(rig.device->registrations, 1);
}

CASE(a_mapping_shares_only_the_pages_that_are_leased) {
    struct rig rig = OPEN_APART();
    size_t page = page_size();
    char *pages = map_pages(NULL, 4 * page);
    rdmalloc_lease first = lease_of(rig, pages + 9, page, 0), second = lease_of(rig, pages + page + 99, 9, LOCAL);
    EXPECT_EQ(first.keys.lkey, second.keys.lkey);
    EXPECT_BUSY(rig, pages + 2 * page - 9, 99, LOCAL, "leased");
    rdmalloc_release(&first);
    /* It could have been mapped anew by now. */
    EXPECT_BUSY(rig, pages, 9, LOCAL, "leased");
    rdmalloc_release(&second);
    EXPECT_EQ(rig.device->regions, 0);

    EXPECT_OK(rdmalloc_adopt(pages + 9, 4 * page - 9, NULL));
    for (size_t at = 9; at < 3 * page; at += page / 2) lease_of(rig, pages + at, page, LOCAL);
    EXPECT_EQ(rig.device->regions, 1);
}

static int refuse_writing(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    return access & LOCAL ? EFAULT : reg_apart(context, addr, length, access, keys);
}

CASE(read_only_neighbours_share_their_page) {
    rdmalloc_backend backend = {.size = sizeof backend, .reg = refuse_writing, .dereg = ledger_backend.dereg};
    struct rig rig = {.device = device_create()};
    EXPECT_OK(rdmalloc_domain_open(&backend, rig.device, OPTIONS(.flags = RDMALLOC_NO_OVERLAP), &rig.domain));
    char *page = map_pages(NULL, page_size());
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, page, 9, LOCAL, &(rdmalloc_lease){0}), EFAULT, "refused");
    EXPECT_EQ(lease_of(rig, page, 9, 0).keys.lkey, lease_of(rig, page + 9, 9, 0).keys.lkey);
    EXPECT_BUSY(rig, page + 99, 9, LOCAL, "leased");
}

POLICY_CASE(remote_rights_replace_an_idle_region_and_serve_local_leases) {
    struct rig rig = OPEN_APART(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        rdmalloc_lease local = lease_of(rig, block, size, LOCAL);
        EXPECT_BUSY(rig, block, size, REMOTE, "leased");
        rdmalloc_release(&local);
        rdmalloc_lease remote = lease_of(rig, block, size, REMOTE);
        EXPECT_EQ(entry_of(rig, &remote.keys)->access, REMOTE | LOCAL);
        if (reuse == REVOKE || size < CERTAINLY_SMALL)
            EXPECT(remote.keys.addr == block && remote.keys.length == malloc_usable_size(block));
        EXPECT_EQ(keys_of(rig, block, size, 0).lkey, remote.keys.lkey);
        EXPECT_BUSY(rig, block, size, RDMALLOC_REMOTE_READ, "leased");
        rdmalloc_lease fewer = lease_with(rig, block, size, RDMALLOC_REMOTE_READ, RDMALLOC_ACQUIRE_AT_LEAST);
        rdmalloc_release(&fewer);
        rdmalloc_release(&remote);
        free(block);
    }
}

CASE(an_exact_lease_has_its_pages_to_itself) {
    struct rig rig = OPEN_APART();
    char *block = malloc(4 * MIB);
    keys_of(rig, block, 1, LOCAL);
    rdmalloc_lease exact = lease_with(rig, block + 2 * MIB, 9, LOCAL, RDMALLOC_ACQUIRE_EXACT);
    EXPECT_BUSY(rig, block + 2 * MIB, 9, LOCAL, "leased");
    lease_of(rig, block, MIB, LOCAL);
    lease_of(rig, block + 3 * MIB, MIB, LOCAL);
    EXPECT_OK(rdmalloc_release_revoke(&exact));
}

CASE(a_retired_region_is_deregistered_before_its_successor_is_made) {
    struct rig rig = OPEN_APART(.flags = RDMALLOC_DEFER);
    char *block = malloc(MIB);
    rdmalloc_lease lease = lease_of(rig, block, MIB, LOCAL);
    EXPECT_OK(rdmalloc_retire(block, MIB));
    EXPECT_BUSY(rig, block, MIB, LOCAL, "leased");
    rdmalloc_release(&lease);
    int errors[] = {EIO, EAGAIN};
    for (size_t i = 0; i < COUNT(errors); i++) {
        rig.device->dereg_error = errors[i];
        EXPECT_BUSY(rig, block, MIB, LOCAL, "deregistered");
        rig.device->dereg_error = 0;
        EXPECT_EQ(keys_of(rig, block, MIB, LOCAL).lkey, 2 + i);
        EXPECT_OK(rdmalloc_retire(block, MIB));
    }
}

CASE(a_budget_cuts_a_region_down_to_its_pages) {
    struct rig rig = OPEN_APART(.max_bytes = MIB);
    char *block = malloc(8 * MIB);
    for (size_t at = 0; at < 8 * MIB; at += 100000) keys_of(rig, block + at, 9, LOCAL);
    EXPECT_THAT(rig.device->most_bytes, <=, MIB);
}

CASE(a_pool_grows_over_old_regions_and_serves_every_local_lease) {
    struct rig rig = OPEN_APART(.reuse = KEEP);
    rdmalloc_pool *pool;
    churn(&rig);
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.access = REMOTE), &pool));
    for (size_t size = 100; size < 4 * MIB; size += size / 4) {
        void *block;
        rdmalloc_keys keys;
        EXPECT_OK(rdmalloc_pool_alloc(pool, size, 0, &block, &keys));
        EXPECT_EQ(lease_of(rig, block, size, LOCAL).keys.lkey, keys.lkey);
        EXPECT_EQ(lease_of(rig, block, size, REMOTE).keys.lkey, keys.lkey);
        EXPECT_BUSY(rig, block, size, RDMALLOC_REMOTE_ATOMIC, "overlap");
    }
}

static void lease_blocks_of_another_domains_pool(const rdmalloc_pool_options *options) {
    struct rig rig = OPEN_APART(), other = OPEN_RIG();
    rdmalloc_pool *pool;
    void *blocks[100];
    rdmalloc_lease leases[COUNT(blocks)];
    EXPECT_OK(rdmalloc_pool_open(other.domain, options, &pool));
    for (size_t i = 0; i < COUNT(blocks); i++) {
        EXPECT_OK(rdmalloc_pool_alloc(pool, 3000, 0, &blocks[i], NULL));
        leases[i] = lease_of(rig, blocks[i], 3000, LOCAL);
        if (i % 2) free(blocks[i - 1]);
    }
    EXPECT_EQ(rig.device->registrations, 1);
    for (size_t i = 0; i < COUNT(blocks); i++) {
        rdmalloc_release(&leases[i]);
        if (i % 2) free(blocks[i]);
    }
    EXPECT_OK(rdmalloc_pool_close(pool));
    malloc_trim(0);
    EXPECT_EQ(rig.device->regions, 0);
}

CASE(the_blocks_of_another_domains_pool_share_their_chunk) {
    char *range = inaccessible(MIB);
    EXPECT_OK(rdmalloc_adopt(range, MIB, NULL));
    lease_blocks_of_another_domains_pool(POOL_OPTIONS());
    lease_blocks_of_another_domains_pool(POOL_OPTIONS(.flags = RDMALLOC_POOL_SHARED));
    lease_blocks_of_another_domains_pool(POOL_OPTIONS(.adopted = range));
}
