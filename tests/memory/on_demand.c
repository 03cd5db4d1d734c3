/* On-demand paging against a stand-in libibverbs, as no device at hand has the implicit region. */
#include "rig.h"
#include "stand_in.h"

#include <sys/mman.h>

enum { EXPLICIT = IBV_ODP_SUPPORT, IMPLICIT = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT };

static struct stand_in *verbs;

struct device *device_create(void) {
    return (struct device *)verbs;
}

int device_open_domain(struct device *device, const rdmalloc_options *options, rdmalloc_domain **domain) {
    return rdmalloc_domain_open_verbs(&((struct stand_in *)device)->pd, options, domain);
}

static bool is_open(const rdmalloc_keys *keys, const void *addr, size_t length) {
    return verbs->regions[keys->lkey].mr.pd && covers(keys, addr, length);
}

bool device_read(struct device *device, const rdmalloc_keys *keys, const void *addr, size_t length, void *into) {
    return device && is_open(keys, addr, length) && memcpy(into, addr, length);
}

bool device_write(struct device *device, const rdmalloc_keys *keys, void *addr, size_t length, const void *from) {
    return device && is_open(keys, addr, length) && memcpy(addr, from, length);
}

static void offer(uint64_t caps) {
    verbs = stand_in_open();
    verbs->on_demand_caps = caps;
}

static struct rig open_with(uint64_t caps, uint32_t reuse) {
    offer(caps);
    return OPEN_RIG(.reuse = reuse, .flags = RDMALLOC_ON_DEMAND, .max_bytes = 4 * KIB);
}

static char in_bss[100];

POLICY_CASE(one_implicit_region_serves_all_local_access) {
    struct rig rig = open_with(IMPLICIT, reuse);
    char on_stack[100];
    FOR_EACH_SIZE(size) {
        char *block = malloc(size), *mapped = map_pages(NULL, size);
        expect_transfers(rig, block, size);
        expect_transfers(rig, mapped, size);
        EXPECT_OK(rdmalloc_invalidate(block, size));
        free(block);
        munmap(mapped, size);
        malloc_trim(0);
    }
    expect_transfers(rig, on_stack, sizeof on_stack);
    expect_transfers(rig, in_bss, sizeof in_bss);
    EXPECT_EQ(verbs->registrations, 1);
    EXPECT(!verbs->regions[1].mr.addr && verbs->regions[1].mr.length == SIZE_MAX);
    EXPECT_EQ(verbs->regions[1].access, IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE);
    EXPECT_EQ(stats_of(rig).pinned_bytes, 0);
    EXPECT_OK(rdmalloc_domain_flush(rig.domain));
    EXPECT_EQ(verbs->live, 0);
    expect_transfers(rig, in_bss, sizeof in_bss);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
    EXPECT_EQ(verbs->live, 0);
}

static void a_lease_holds_its_block_and_no_other(uint64_t caps) {
    struct rig rig = open_with(caps, REVOKE);
    FOR_EACH_SIZE(size) {
        for (int earlier_hits = 0; earlier_hits < 3; earlier_hits++) {
            char *block = marked_block(size, 5);
            for (int i = 0; i < earlier_hits; i++) keys_of(rig, block, size, LOCAL);
            rdmalloc_lease lease = lease_of(rig, block, size, LOCAL);
            free(block);
            malloc_trim(0);
            expect_withheld(block, size);
            EXPECT(device_sees(rig, &lease.keys, block, size, 5));
            rdmalloc_release(&lease);
            EXPECT_EQ(heap_stats().waiting_bytes, 0);
        }
    }
    malloc_trim(0);
    EXPECT_EQ(heap_stats().kept_bytes, 0);
}

CASE(a_lease_on_the_implicit_region_outlives_free) { a_lease_holds_its_block_and_no_other(IMPLICIT); }
CASE(a_lease_on_an_explicit_region_outlives_free) { a_lease_holds_its_block_and_no_other(EXPLICIT); }

CASE(realloc_leaves_a_leased_block_where_it_is) {
    for (int implicit = 0; implicit < 2; implicit++) {
        struct rig rig = open_with(implicit ? IMPLICIT : EXPLICIT, REVOKE);
        char *block = marked_block(40 * MIB, 5), *volatile old = block;
        EXPECT(malloc(40 * MIB));
        rdmalloc_lease lease = lease_of(rig, block, 40 * MIB, LOCAL);
        EXPECT(realloc(block, 400 * MIB) != old);
        expect_withheld(old, 40 * MIB);
        EXPECT(device_sees(rig, &lease.keys, old, 40 * MIB, 5));
    }
}

CASE(a_vast_block_sheds_all_but_the_pages_under_its_leases) {
    struct rig rig = open_with(IMPLICIT, REVOKE);
    char *block = aligned_alloc(2 * MIB, 200 * MIB), *leased = block + 77 * MIB;
    block[0] = leased[-1] = leased[0] = leased[64 * KIB] = 1;
    lease_of(rig, leased, 64, LOCAL);
    free(block);
    EXPECT(leased[0] == 1 && resident_bytes(block, 200 * MIB) <= 64 * KIB);
    EXPECT_EQ(heap_stats().waiting_bytes, 64 * KIB);
}

/* Its max_mr_size is what all regions on the device may have together. */
CASE(on_efa_idle_regions_keep_to_this_ranks_share_of_the_device) {
    setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "4", 1);
    offer(0);
    verbs->max_mr_size = 64 * MIB;
    struct rig other = open_rig(NULL);
    verbs->vendor_id = 0x1d0f;
    struct rig efa = open_rig(NULL);
    for (int i = 0; i < 40; i++) {
        keys_of(efa, malloc(MIB), MIB, LOCAL);
        keys_of(other, malloc(MIB), MIB, LOCAL);
    }
    EXPECT(stats_of(efa).pinned_bytes == 12 * MIB && stats_of(efa).max_bytes == 12 * MIB);
    EXPECT_EQ(stats_of(other).evictions, 0);
    lease_of(efa, malloc(20 * MIB), 20 * MIB, LOCAL);
}

CASE(remote_rights_and_exact_keys_never_get_the_implicit_region) {
    offer(IMPLICIT);
    struct rig rig = OPEN_RIG(.reuse = REVOKE, .flags = RDMALLOC_ON_DEMAND | RDMALLOC_NOTIFIER);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        keys_of(rig, block, size, LOCAL);
        rdmalloc_lease exact = lease_with(rig, block, size, LOCAL, RDMALLOC_ACQUIRE_EXACT);
        EXPECT(exact.keys.addr == block && exact.keys.length == size);
        EXPECT_OK(rdmalloc_release_revoke(&exact));
        rdmalloc_keys keys = keys_of(rig, block, 1, REMOTE);
        EXPECT(keys.addr == block && keys.length == malloc_usable_size(block));
        EXPECT_EQ(verbs->regions[keys.lkey].access, IBV_ACCESS_ON_DEMAND | LOCAL | REMOTE);
        free(block);
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        EXPECT_EQ(verbs->live, 1);
    }
    /* Such a key would follow the address to its next mapping. */
    keys_of(rig, map_pages(NULL, MIB), MIB, REMOTE);
    EXPECT_EQ(verbs->live, 1);
}

CASE(an_explicit_region_outlives_free_and_goes_with_the_pages) {
    struct rig rig = open_with(EXPLICIT, REVOKE);
    for (int round = 0; round < 10; round++) {
        char *block = malloc(8 * MIB);
        expect_transfers(rig, block + round * MIB / 2, 1);
        free(block);
    }
    EXPECT_EQ(verbs->registrations, 1);
    malloc_trim(0);
    EXPECT_EQ(verbs->live, 0);
}

CASE(an_explicit_region_is_as_long_as_the_device_takes) {
    offer(EXPLICIT);
    verbs->max_mr_size = 16 * MIB;
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_ON_DEMAND);
    char *array = malloc(64 * MIB);
    for (size_t at = 0; at < 64 * MIB; at += 64 * KIB) keys_of(rig, array + at + 1, 100, LOCAL);
    EXPECT_THAT(verbs->registrations, <=, 5);
}

static void allocate_in_the_child(void *block) {
    free(block);
    FOR_EACH_SIZE(size) free(marked_block(size, 1));
    EXPECT_EQ(verbs->live, 1);
}

CASE(a_child_keeps_its_whole_heap_under_the_implicit_region) {
    char *block = malloc(MIB);
    keys_of(open_with(IMPLICIT, REVOKE), block, MIB, LOCAL);
    in_a_child(allocate_in_the_child, block);
}

static void expect_refusal(int error, const char *word) {
    rdmalloc_domain *domain;
    EXPECT_ERROR(rdmalloc_domain_open_verbs(&verbs->pd, OPTIONS(.flags = RDMALLOC_ON_DEMAND), &domain), error, word);
}

CASE(a_device_that_lacks_it_is_refused_with_the_reason) {
    offer(0);
    expect_refusal(ENOTSUP, "on-demand paging");
    offer(IMPLICIT);
    verbs->query_error = EIO;
    expect_refusal(EIO, "ibv_query_device_ex");
    verbs->query_error = 0;
    verbs->context.sz = sizeof verbs->context - offsetof(struct verbs_context, query_device_ex);
    OPEN_RIG(.flags = RDMALLOC_ON_DEMAND);
    verbs->context.sz--;
    expect_refusal(ENOTSUP, "on-demand paging");
    offer(IMPLICIT);
    verbs->context.context.abi_compat = NULL;
    expect_refusal(ENOTSUP, "on-demand paging");
}
