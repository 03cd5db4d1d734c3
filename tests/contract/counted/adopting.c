/* Adopted memory: what is registered for it, and when. Most of it is PROT_NONE, so a touch would end the case. */
#include "adopting.h"
#include "ledger.h"

#include <stdatomic.h>

static char *adopted(size_t length, const rdmalloc_adopt_options *options) {
    char *start = inaccessible(length);
    EXPECT_OK(rdmalloc_adopt(start, length, options));
    return start;
}

static void expect_key_within(struct rig rig, const char *addr, unsigned access, char *start, size_t length) {
    rdmalloc_keys keys = keys_of(rig, addr, 1, access);
    EXPECT(covers(&(rdmalloc_keys){.addr = start, .length = length}, keys.addr, keys.length));
}

POLICY_CASE(a_long_range_is_registered_in_growing_windows) {
    char *start = adopted(256 * MIB, NULL);
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_bytes = GIB);
    EXPECT_THAT(keys_of(rig, start, 1, REMOTE).length, <=, MIB);
    for (size_t at = 0; at < 256 * MIB; at += 64 * KIB) expect_key_within(rig, start + at, REMOTE, start, 256 * MIB);
    EXPECT_THAT(rig.device->registrations, <=, 16);
}

CASE(disown_deregisters_in_every_domain_but_not_under_a_lease) {
    struct rig rigs[] = {OPEN_RIG(), OPEN_RIG(.reuse = KEEP)};
    char *start = adopted(MIB, NULL);
    /* A miss, a hit, and an exact lease. */
    for (int round = 0; round < 3; round++) {
        keys_of(rigs[0], start, MIB, LOCAL);
        rdmalloc_lease lease = lease_with(rigs[1], start + 9, 9, REMOTE, round == 2 ? RDMALLOC_ACQUIRE_EXACT : 0);
        EXPECT_ERROR(rdmalloc_disown(start), EBUSY, "lease");
        rdmalloc_release(&lease);
    }
    EXPECT(rigs[0].device->registrations == 1 && rigs[1].device->registrations == 2);
    EXPECT_OK(rdmalloc_disown(start));
    EXPECT(!rigs[0].device->regions && !rigs[1].device->regions);
    keys_of(rigs[0], start, MIB, LOCAL);
    EXPECT_EQ(rigs[0].device->regions, 0);
}

CASE(disown_waits_for_a_deferring_domain_and_for_a_failing_backend) {
    struct rig deferring = OPEN_RIG(.flags = RDMALLOC_DEFER), failing = OPEN_RIG();
    char *start = adopted(MIB, NULL);
    keys_of(deferring, start, 1, LOCAL);
    EXPECT_ERROR(rdmalloc_disown(start), EBUSY, "progress");
    EXPECT_EQ(deferring.device->calls, 1);
    EXPECT_OK(rdmalloc_domain_progress(deferring.domain));
    keys_of(failing, start, 1, LOCAL);
    failing.device->dereg_error = EIO;
    EXPECT_ERROR(rdmalloc_disown(start), EIO, "deregister");
    failing.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_disown(start));
    EXPECT_EQ(failing.device->regions, 0);
}

CASE(bad_ranges_and_options_are_refused_by_name) {
    char *room = inaccessible(4 * MIB), *start = room + MIB, *small = malloc(100), *large = malloc(MIB);
    EXPECT_ERROR(rdmalloc_adopt(small, 100, NULL), EINVAL, "heap");
    EXPECT_ERROR(rdmalloc_adopt(large + 9, 1, NULL), EINVAL, "heap");
    EXPECT_ERROR(rdmalloc_adopt(large - GIB, 2 * GIB, NULL), EINVAL, "heap");
    EXPECT_ERROR(rdmalloc_adopt(start, 0, NULL), EINVAL, "empty");
    EXPECT_ERROR(rdmalloc_adopt(NULL, 1, NULL), EINVAL, "NULL");
    EXPECT_ERROR(rdmalloc_adopt(start, SIZE_MAX, NULL), EINVAL, "wrap");
    EXPECT_ERROR(rdmalloc_adopt(start, 1, &(rdmalloc_adopt_options){0}), EINVAL, "size");
    EXPECT_ERROR(rdmalloc_adopt(start, 1, ADOPT_OPTIONS(.flags = 1 << 9)), EINVAL, "flags");
    EXPECT_ERROR(rdmalloc_adopt(start, 1, ADOPT_OPTIONS(.dmabuf_fd = 2)), EINVAL, "RDMALLOC_ADOPT_DMABUF");
    EXPECT_ERROR(rdmalloc_adopt(start, 1, ADOPT_OPTIONS(.flags = RDMALLOC_ADOPT_DMABUF, .dmabuf_fd = -1)), EBADF,
                 "dma-buf");
    EXPECT_ERROR(rdmalloc_adopt(start + 1, 1, ADOPT_OPTIONS(.flags = RDMALLOC_ADOPT_DMABUF, .dmabuf_fd = 2)), EINVAL,
                 "offset");
    EXPECT_ERROR(rdmalloc_disown(start), ENOENT, "adopted");
    EXPECT_ERROR(rdmalloc_disown(NULL), ENOENT, "adopted");
    EXPECT_ERROR(rdmalloc_disown((void *)UINTPTR_MAX), ENOENT, "adopted");

    EXPECT_OK(rdmalloc_adopt(start, MIB, ADOPT_OPTIONS(.dmabuf_fd = -1)));
    EXPECT_ERROR(rdmalloc_adopt(start, MIB, NULL), EEXIST, "adopted");
    EXPECT_ERROR(rdmalloc_adopt(room, MIB + 1, NULL), EEXIST, "adopted");
    EXPECT_ERROR(rdmalloc_adopt(start + MIB - 1, 2, NULL), EEXIST, "adopted");
    EXPECT_ERROR(rdmalloc_adopt(room, 4 * MIB, NULL), EEXIST, "adopted");
    EXPECT_ERROR(rdmalloc_disown(start + 1), EINVAL, "start");
    EXPECT_OK(rdmalloc_adopt(room, MIB, NULL));
    EXPECT_OK(rdmalloc_disown(start));
    EXPECT_ERROR(rdmalloc_disown(start), ENOENT, "adopted");
}

CASE(a_pools_own_mapping_is_refused_too) {
    rdmalloc_pool *pool;
    void *block;
    EXPECT_OK(rdmalloc_pool_open(OPEN_RIG().domain, POOL_OPTIONS(.flags = RDMALLOC_POOL_SHARED), &pool));
    EXPECT_OK(rdmalloc_pool_alloc(pool, 9, 0, &block, NULL));
    EXPECT_ERROR(rdmalloc_adopt(block, 9, NULL), EINVAL, "pool");
}

/* Many share a page, and each has a length of its own. */
POLICY_CASE(thousands_of_neighbours_have_a_region_each) {
    enum { RANGES = 5000 };
    static char *starts[RANGES + 1];
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_bytes = GIB);
    uint64_t seed = 1;
    starts[0] = inaccessible(256 * MIB) + 1;
    for (size_t i = 0; i < RANGES; i++) {
        starts[i + 1] = starts[i] + 1 + next_random(&seed) % ((size_t)2 << i % 17);
        EXPECT_OK(rdmalloc_adopt(starts[i], starts[i + 1] - starts[i], NULL));
    }
    for (int round = 0; round < 3; round++)
        for (size_t i = 0; i < RANGES; i++)
            expect_key_within(rig, round ? starts[i + 1] - 1 : starts[i], REMOTE, starts[i], starts[i + 1] - starts[i]);
    EXPECT_EQ(rig.device->registrations, RANGES);
    rdmalloc_lease lease = lease_of(rig, starts[1], 1, REMOTE);
    for (size_t i = 0; i < RANGES; i += 2) EXPECT_OK(rdmalloc_disown(starts[i]));
    rdmalloc_release(&lease);
    for (size_t i = 1; i < RANGES; i += 2) keys_of(rig, starts[i], 1, REMOTE);
    EXPECT(rig.device->registrations == RANGES && rig.device->regions == RANGES / 2);
}

CASE(an_acquire_that_reaches_outside_is_exact_and_not_cached) {
    struct rig rig = OPEN_RIG();
    char *start = inaccessible(2 * MIB);
    EXPECT_OK(rdmalloc_adopt(start, MIB, NULL));
    EXPECT_OK(rdmalloc_adopt(start + MIB, MIB, NULL));
    rdmalloc_lease lease = lease_of(rig, start + MIB - 5, 10, REMOTE);
    EXPECT_EQ(lease.keys.length, 10);
    EXPECT_ERROR(rdmalloc_disown(start + MIB), EBUSY, "lease");
    rdmalloc_release(&lease);
    EXPECT_EQ(rig.device->regions, 0);
}

CASE(adopted_static_data_is_apart_from_the_rest_of_its_page) {
    static _Alignas(4096) char data[4096];
    struct rig rig = OPEN_RIG();
    for (int round = 0; round < 2; round++) keys_of(rig, data + 100, 1, LOCAL);
    EXPECT_OK(rdmalloc_adopt(data + 100, 100, NULL));
    rdmalloc_lease neighbour = lease_of(rig, data, 100, LOCAL);
    for (int round = 0; round < 3; round++) expect_key_within(rig, data + 100, LOCAL, data + 100, 100);
    EXPECT_OK(rdmalloc_disown(data + 100));
    rdmalloc_release(&neighbour);
}

/* A backend for which no address need be mapped. Its rkey is the tag. */
static uint64_t tag_of(const rdmalloc_keys *keys) {
    rdmalloc_adopt_options options = {.size = sizeof options};
    return rdmalloc_query_adopted(keys->addr, keys->length, &options) ? 0 : options.tag;
}

static int reg_by_tag(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    (void)context, (void)addr, (void)length, (void)access;
    keys->rkey = tag_of(keys);
    return 0;
}

static int dereg_by_tag(void *context, const rdmalloc_keys *keys) {
    (void)context;
    EXPECT_EQ(keys->rkey, tag_of(keys));
    return 0;
}

static struct rig open_by_tag(void) {
    static const rdmalloc_backend backend = {.size = sizeof backend, .reg = reg_by_tag, .dereg = dereg_by_tag};
    struct rig rig = {0};
    EXPECT_OK(rdmalloc_domain_open(&backend, NULL, NULL, &rig.domain));
    return rig;
}

CASE(the_backend_sees_the_tag_of_addresses_that_are_not_mapped) {
    struct rig rig = open_by_tag();
    char *hole = inaccessible(GIB), *beyond_the_cpu = (char *)((uintptr_t)1 << 60);
    munmap(hole, GIB);
    char *starts[] = {hole + MIB, beyond_the_cpu};
    for (size_t i = 0; i < COUNT(starts); i++) {
        EXPECT_OK(rdmalloc_adopt(starts[i], i ? GIB << 20 : MIB, ADOPT_OPTIONS(.tag = 70 + i)));
        for (int round = 0; round < 3; round++) EXPECT_EQ(keys_of(rig, starts[i] + 5, 5, REMOTE).rkey, 70 + i);
        EXPECT_EQ(stats_of(rig).regions, 1);
        rdmalloc_lease exact = lease_with(rig, starts[i], 5, REMOTE, RDMALLOC_ACQUIRE_EXACT);
        EXPECT_EQ(exact.keys.rkey, 70 + i);
        EXPECT_OK(rdmalloc_release_revoke(&exact));
        EXPECT_OK(rdmalloc_disown(starts[i]));
    }
    EXPECT_EQ(stats_of(rig).registrations, 4);
    EXPECT_EQ(keys_of(rig, malloc(MIB), MIB, LOCAL).rkey, 0);
    EXPECT_ERROR(rdmalloc_query_adopted(starts[0], 1, ADOPT_OPTIONS()), ENOENT, "adopted");
}

CASE(the_heap_does_not_grow_into_vacant_addresses_that_are_adopted) {
    size_t sizes[] = {MIB, 40 * MIB};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        char *block = malloc(sizes[i]), *end = block;
        while (!rdmalloc_query(end, &(rdmalloc_span_info){.size = sizeof(rdmalloc_span_info)})) end += 4096;
        EXPECT_OK(rdmalloc_adopt(end, GIB, NULL));
        for (size_t length = sizes[i]; length <= 8 * sizes[i]; length += sizes[i]) {
            EXPECT((block = realloc(block, length)) && !overlap(block, length, end, GIB));
            EXPECT(!overlap(malloc(length), length, end, GIB));
        }
    }
}

/* An owner with an allocation in each half of a range, or with one if both have the same number. */
static struct {
    char *start;
    _Atomic uint64_t numbers[2], calls;
} owner;

static int identify(void *context, const void *addr, uint64_t *identity) {
    EXPECT(context == &owner);
    owner.calls++;
    *identity = owner.numbers[((const char *)addr - owner.start) / MIB];
    return *identity ? 0 : ENXIO;
}

static void allocate_as(uint64_t first, uint64_t second) {
    owner.numbers[0] = first;
    owner.numbers[1] = second;
}

static char *adopted_with_identity(uint32_t flags) {
    allocate_as(1, 1);
    owner.start = inaccessible(2 * MIB);
    EXPECT_OK(
        rdmalloc_adopt(owner.start, 2 * MIB, ADOPT_OPTIONS(.identity = identify, .context = &owner, .flags = flags)));
    return owner.start;
}

CASE(every_hit_checks_the_identity) {
    struct rig rig = OPEN_RIG(), other = OPEN_RIG();
    char *start = adopted_with_identity(0);
    keys_of(other, start, 1, LOCAL);
    rdmalloc_lease old = lease_of(rig, start, 1, LOCAL);
    for (int round = 0; round < 5; round++) {
        uint64_t calls = owner.calls;
        EXPECT_EQ(keys_of(rig, start + round, 1, LOCAL).lkey, old.keys.lkey);
        EXPECT_EQ(owner.calls, calls + 1);
    }
    allocate_as(2, 2);
    EXPECT_ERROR(rdmalloc_acquire_with(rig.domain, start, 1, LOCAL, RDMALLOC_ACQUIRE_TRY, &old), EAGAIN, "cached");
    EXPECT(keys_of(rig, start, 1, LOCAL).lkey != old.keys.lkey && entry_of(rig, &old.keys)->live);
    rdmalloc_release(&old);
    EXPECT(!entry_of(rig, &old.keys)->live);
    EXPECT_OK(rdmalloc_domain_progress(other.domain));
    EXPECT_EQ(other.device->regions, 0);
}

CASE(an_exact_key_is_not_reused_for_another_allocation) {
    struct rig rig = OPEN_RIG();
    char *start = adopted_with_identity(0);
    for (uint64_t round = 2; round < 8; round++) {
        allocate_as(round / 2, round / 2);
        rdmalloc_lease lease = lease_with(rig, start, 9, REMOTE, RDMALLOC_ACQUIRE_EXACT);
        EXPECT_EQ(lease.keys.lkey, round / 2);
        rdmalloc_release(&lease);
    }
}

CASE(a_key_stays_within_one_of_several_allocations) {
    struct rig rig = OPEN_RIG();
    char *start = adopted_with_identity(0);
    keys_of(rig, start, 1, REMOTE);
    allocate_as(2, 3);
    for (int round = 0; round < 6; round++) {
        char *half = start + round % 2 * MIB;
        expect_key_within(rig, half + 9, REMOTE, half, MIB);
    }
    EXPECT(rig.device->registrations == 3 && rig.device->regions == 2);
}

CASE(an_acquire_fails_while_the_owner_knows_no_allocation) {
    struct rig rig = OPEN_RIG();
    char *start = adopted_with_identity(0);
    rdmalloc_lease lease;
    keys_of(rig, start, 1, LOCAL);
    allocate_as(0, 0);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, start, 1, LOCAL, &lease), ENXIO, "identity");
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT_EQ(rig.device->regions, 0);
    EXPECT_OK(rdmalloc_disown(start));
}

CASE(a_dma_buf_is_not_registered_for_another_allocation) {
    struct rig rig = OPEN_RIG();
    char *start = adopted_with_identity(RDMALLOC_ADOPT_DMABUF);
    rdmalloc_lease lease;
    keys_of(rig, start, 1, LOCAL);
    allocate_as(2, 2);
    for (int round = 0; round < 2; round++)
        EXPECT_ERROR(rdmalloc_acquire(rig.domain, start, 1, LOCAL, &lease), ESTALE, "dma-buf");
    EXPECT_EQ(rig.device->registrations, 1);
    EXPECT_OK(rdmalloc_disown(start));
}

static void use_in_child(void *start) {
    struct rig rig = OPEN_RIG();
    for (int round = 0; round < 3; round++) keys_of(rig, start, MIB, LOCAL);
    EXPECT_EQ(rig.device->registrations, 1);
    EXPECT_OK(rdmalloc_disown(start));
    EXPECT_EQ(rig.device->regions, 0);
}

CASE(a_child_has_the_range_but_not_its_parents_leases) {
    struct rig rig = OPEN_RIG();
    char *start = adopted(MIB, NULL);
    rdmalloc_lease missed = lease_of(rig, start, MIB, LOCAL), hit = lease_of(rig, start, MIB, LOCAL);
    in_a_child(use_in_child, start);
    rdmalloc_release(&missed);
    rdmalloc_release(&hit);
    keys_of(rig, start, MIB, LOCAL);
    EXPECT_EQ(rig.device->calls, 1);
}

static atomic_bool is_over;

static void *acquire_until_over(void *argument) {
    struct rig rig = *(struct rig *)argument;
    while (!is_over) {
        rdmalloc_lease lease = lease_of(rig, owner.start, 1, LOCAL);
        EXPECT(entry_of(rig, &lease.keys)->live);
        rdmalloc_release(&lease);
        sched_yield();
    }
    return NULL;
}

static int identify_while_adopted(void *is_adopted, const void *addr, uint64_t *identity) {
    (void)addr;
    EXPECT(*(atomic_bool *)is_adopted);
    *identity = 1;
    return 0;
}

CASE(a_disown_that_races_with_acquires_ends_the_calls_of_the_identity) {
    static atomic_bool is_adopted[2];
    struct rig rig = OPEN_RIG();
    pthread_t thread;
    owner.start = inaccessible(MIB);
    EXPECT_EQ(pthread_create(&thread, NULL, acquire_until_over, &rig), 0);
    for (int round = 0; round < 200; round++) {
        atomic_bool *flag = &is_adopted[round % 2];
        *flag = true;
        EXPECT_OK(rdmalloc_adopt(owner.start, MIB, ADOPT_OPTIONS(.identity = identify_while_adopted, .context = flag)));
        sched_yield();
        for (int error; (error = rdmalloc_disown(owner.start)); sched_yield()) EXPECT_EQ(error, EBUSY);
        *flag = false;
    }
    is_over = true;
    pthread_join(thread, NULL);
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT_EQ(rig.device->regions, 0);
}

CASE(an_acquire_may_not_span_two_allocations) {
    struct rig rig = OPEN_RIG();
    char *start = adopted_with_identity(0);
    rdmalloc_lease lease;
    keys_of(rig, start, 2 * MIB, LOCAL);
    allocate_as(2, 3);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, start + MIB - 1, 2, LOCAL, &lease), EINVAL, "two allocations");
    keys_of(rig, start + MIB - 1, 1, LOCAL);
    allocate_as(2, 0);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, start + MIB - 1, 2, LOCAL, &lease), ENXIO, "identity");
}

CASE(nothing_of_ours_is_mapped_in_adopted_holes) {
    /* One long hole, and many short ones between its owner's mappings. */
    enum { SHORT = 100 };
    char *room = inaccessible(GIB + SHORT * 5 * MIB), *holes[1 + SHORT] = {room};
    size_t lengths[1 + SHORT] = {GIB};
    for (size_t i = 1; i <= SHORT; i++) holes[i] = room + GIB + i * 5 * MIB - (lengths[i] = 4 * MIB);
    free(malloc(1));
    for (size_t i = COUNT(holes); i--;) {
        EXPECT_EQ(munmap(holes[i], lengths[i]), 0);
        EXPECT_OK(rdmalloc_adopt(holes[i], lengths[i], NULL));
    }

    struct rig rig = open_by_tag();
    rdmalloc_pool *pool;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.flags = RDMALLOC_POOL_SHARED), &pool));
    for (size_t i = 0; i < 5000; i++) keys_of(rig, malloc(3000), 3000, REMOTE);
    for (size_t i = 0; i < COUNT(holes); i++) {
        case_context("hole %zu", i);
        EXPECT(mmap(holes[i], lengths[i], PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == holes[i]);
    }
}

CASE(a_pool_grows_around_a_chunk_that_is_not_deregistered_yet) {
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_NO_OVERLAP);
    char *start = adopted(4 * MIB, NULL);
    rdmalloc_pool *pool;
    void *block;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.adopted = start, .initial_bytes = 3 * MIB), &pool));
    rig.device->dereg_error = EAGAIN;
    EXPECT_EQ(rdmalloc_pool_trim(pool), 3 * MIB);
    EXPECT_OK(rdmalloc_pool_alloc(pool, 100, 0, &block, NULL));
    EXPECT(!overlap(block, 100, start, 3 * MIB));
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, 2 * MIB, 0, &block, NULL), EBUSY, "progress");
    rig.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_pool_alloc(pool, 2 * MIB, 0, &block, NULL));
}

CASE(a_pool_that_cannot_register_all_of_its_range_suggests_less) {
    struct rig rig = OPEN_RIG(.max_bytes = MIB);
    rdmalloc_pool *pool;
    char *start = adopted(4 * MIB, NULL);
    EXPECT_ERROR(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.adopted = start), &pool), ENOMEM, "initial_bytes");
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.adopted = start, .initial_bytes = MIB), &pool));
}
