/* Guarantee 3: a lease outlives free. */
#include "rig.h"

/* The block is gone for the program, but its bytes are still the device's. */
static void expect_held_until_release(struct rig rig, rdmalloc_lease *lease, char *block, size_t size) {
    malloc_trim(0);
    EXPECT_OK(rdmalloc_domain_flush(rig.domain));
    expect_withheld(block, size);
    EXPECT(is_marked(block, size, 0xa5));
    EXPECT(device_sees(rig, &lease->keys, block, size, 0xa5));
    device_marks(rig, &lease->keys, block, size, 0xff);
    EXPECT(is_marked(block, size, 0xff));
    rdmalloc_release(lease);
}

POLICY_CASE(a_freed_block_is_left_alone) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = marked_block(size, 0xa5);
        rdmalloc_lease lease = lease_of(rig, block, size, LOCAL);
        free(block);
        EXPECT_THAT(heap_stats().waiting_bytes, >=, size);
        expect_held_until_release(rig, &lease, block, size);
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        EXPECT_EQ(heap_stats().waiting_bytes, 0);
    }
}

POLICY_CASE(a_freed_block_comes_back_after_its_last_lease) {
    struct rig rig = OPEN_RIG(.reuse = reuse), other = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        rdmalloc_lease leases[] = {lease_of(other, block, 1, LOCAL), lease_of(rig, block, size, REMOTE),
                                   lease_of(rig, block + size - 1, 1, 0)};
        free(block);
        for (size_t i = 0; i < COUNT(leases); i++) {
            EXPECT(!allocate_over(block + size - 1, 1, size));
            rdmalloc_release(&leases[i]);
            EXPECT_OK(rdmalloc_domain_progress(other.domain));
        }
        free(reclaim(rig, block, size));
    }
}

POLICY_CASE(a_block_that_realloc_moves_is_left_alone) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *block = marked_block(size, 0xa5);
        rdmalloc_lease lease = lease_of(rig, block, size, LOCAL);
        char *grown = realloc(block, 3 * size + GIB);
        EXPECT(grown && is_marked(grown, size, 0xa5));
        expect_held_until_release(rig, &lease, block, size);
        free(grown);
    }
}

POLICY_CASE(a_tail_that_realloc_cuts_off_is_left_alone) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_SIZES_IN(size, 24, SIZE_MAX) {
        char *block = malloc(size), *tail = block + size / 2;
        mark(tail, size / 2, 0xa5);
        rdmalloc_lease lease = lease_of(rig, tail, size / 2, LOCAL);
        EXPECT(block = realloc(block, size / 8));
        expect_held_until_release(rig, &lease, tail, size / 2);
        free(block);
    }
}

POLICY_CASE(a_lease_holds_only_its_own_block) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        char *leased = malloc(size), *neighbour = malloc(size);
        keys_of(rig, neighbour, size, LOCAL);
        rdmalloc_lease lease = lease_of(rig, leased, size, LOCAL);
        free(neighbour);
        free(reclaim(rig, neighbour, size));
        rdmalloc_release(&lease);
        free(leased);
    }
}

POLICY_CASE(eviction_never_takes_a_leased_region) {
    struct rig rig = OPEN_RIG(.reuse = reuse, .max_regions = 2);
    FOR_EACH_SIZE(size) {
        char *block = marked_block(size, 5), *others[4];
        rdmalloc_lease lease = lease_of(rig, block, size, LOCAL);
        for (size_t i = 0; i < COUNT(others); i++) keys_of(rig, others[i] = malloc(64), 64, REMOTE);
        EXPECT(device_sees(rig, &lease.keys, block, size, 5));
        rdmalloc_release(&lease);
    }
    EXPECT_THAT(stats_of(rig).evictions, >, 0);
}

POLICY_CASE(a_hundred_thousand_leases_at_once) {
    enum { LEASES = 100000 };
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = marked_block(LARGE, 0xa5);
    rdmalloc_lease *leases = malloc(LEASES * sizeof *leases);
    keys_of(rig, block, LARGE, LOCAL);
    for (size_t i = 0; i < LEASES; i++) leases[i] = lease_of(rig, block, LARGE, LOCAL);
    free(block);
    for (size_t i = 0; i < LEASES; i++)
        if (i != LEASES / 2) rdmalloc_release(&leases[i]);
    EXPECT_ERROR(rdmalloc_domain_close(rig.domain), EBUSY, "lease");
    expect_held_until_release(rig, &leases[LEASES / 2], block, LARGE);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

struct handover {
    struct rig rig;
    size_t size;
    char *block;
    rdmalloc_lease lease;
};

static void *allocate_and_acquire(void *argument) {
    struct handover *job = argument;
    job->block = marked_block(job->size, 0xa5);
    keys_of(job->rig, job->block, job->size, LOCAL);
    job->lease = lease_of(job->rig, job->block, job->size, LOCAL);
    return NULL;
}

static void *release_a_copy(void *lease) {
    rdmalloc_lease copy = *(rdmalloc_lease *)lease;
    rdmalloc_release(&copy);
    return NULL;
}

POLICY_CASE(a_lease_survives_its_thread_and_moves_to_another) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_EACH_SIZE(size) {
        struct handover first = {.rig = rig, .size = size}, second = first;
        on_another_thread(allocate_and_acquire, &first);
        free(first.block);
        /* This thread may inherit whatever the first one left. */
        on_another_thread(allocate_and_acquire, &second);
        EXPECT(!overlap(first.block, size, second.block, size));
        on_another_thread(release_a_copy, &second.lease);
        expect_held_until_release(rig, &first.lease, first.block, size);
        free(second.block);
    }
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

/* More threads than a region has bits to tell apart. */
POLICY_CASE(the_leases_of_seventy_threads_are_all_seen) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    struct handover jobs[70];
    for (size_t i = 0; i < COUNT(jobs); i++) jobs[i] = (struct handover){.rig = rig, .size = 256};
    on_threads_at_once(COUNT(jobs), allocate_and_acquire, jobs, sizeof *jobs);
    for (size_t i = 0; i < COUNT(jobs); i++) free(jobs[i].block);
    for (size_t i = 0; i < COUNT(jobs); i++) {
        EXPECT_OK(rdmalloc_domain_flush(rig.domain));
        EXPECT_EQ(heap_stats().waiting_bytes, (COUNT(jobs) - i) * 256);
        EXPECT(device_sees(rig, &jobs[i].lease.keys, jobs[i].block, 256, 0xa5));
        rdmalloc_release(&jobs[i].lease);
    }
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

CASE(a_hit_holds_a_small_block_in_its_second_life) {
    struct rig rig = OPEN_RIG(.reuse = KEEP);
    char *block = malloc(64);
    for (int i = 0; i < 3; i++) keys_of(rig, block, 64, LOCAL);
    free(block);
    block = reclaim(rig, block, 64);
    mark(block, 64, 0xa5);
    rdmalloc_lease lease = lease_of(rig, block, 64, LOCAL);
    free(block);
    expect_held_until_release(rig, &lease, block, 64);
}
