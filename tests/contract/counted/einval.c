/* EINVAL may mean a bad buffer, or a device that is out of regions or pages. */
#include "ledger.h"

static struct rig rig;
/* The backend refuses what overlaps these bytes, if it asks for these rights, and what is longer than this. */
static char *bad;
static size_t bad_length, longest, most_bytes;
static unsigned bad_rights;

static int fussy_reg(void *device, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    if (bad && overlap(addr, length, bad, bad_length) && (access & bad_rights) == bad_rights) return EINVAL;
    if ((longest && length > longest) || (most_bytes && rig.device->bytes + length > most_bytes)) return EINVAL;
    return ledger_backend.reg(device, addr, length, access, keys);
}

static void cache_pages(size_t count) {
    for (size_t i = 0; i < count; i++) keys_of(rig, valloc(page_size()), page_size(), REMOTE);
}

static void open_with_pages(size_t count) {
    rdmalloc_backend backend = {sizeof backend, fussy_reg, ledger_backend.dereg};
    rig.device = device_create();
    EXPECT_OK(rdmalloc_domain_open(&backend, rig.device, NULL, &rig.domain));
    cache_pages(count);
}

static void expect_refusals_to_cost(size_t regions, char *start, size_t length) {
    size_t before = rig.device->regions;
    rdmalloc_lease lease;
    for (int i = 0; i < 50; i++) {
        EXPECT_ERROR(rdmalloc_acquire(rig.domain, start, length, REMOTE, &lease), EINVAL, "refused the range");
        EXPECT(!last_error_has("limit"));
    }
    EXPECT_THAT(before - rig.device->regions, <=, regions);
}

CASE(a_device_that_is_out_of_pages_gets_as_many_as_the_request_needs) {
    size_t length = 64 * page_size();
    most_bytes = 1024 * page_size();
    open_with_pages(1024);
    for (size_t round = 1; round <= 4; round++) {
        size_t failures = stats_of(rig).failed_registrations;
        lease_of(rig, valloc(length), length, REMOTE);
        EXPECT_EQ(stats_of(rig).evictions, round * 64);
        /* The first time takes a search. */
        EXPECT_THAT(stats_of(rig).failed_registrations - failures, <=, round == 1 ? 8 : 4);
    }
    EXPECT_EQ(stats_of(rig).misses, 1024 + 4);
}

CASE(it_fails_only_once_leases_fill_it_and_then_names_its_limit) {
    size_t length = 64 * page_size();
    rdmalloc_lease lease;
    most_bytes = 4 * length;
    open_with_pages(256);
    for (int i = 0; i < 4; i++) lease_of(rig, valloc(length), length, REMOTE);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, valloc(length), length, REMOTE, &lease), EINVAL, "limit on pages");
}

CASE(so_does_a_pool_get_its_pages) {
    rdmalloc_pool *pool;
    most_bytes = 4 * MIB;
    open_with_pages(most_bytes / page_size());
    EXPECT_OK(rdmalloc_pool_open(rig.domain, NULL, &pool));
    EXPECT_THAT(rig.device->bytes, >, 3 * MIB);
}

CASE(a_bad_buffer_costs_one_region_however_often_it_is_tried) {
    open_with_pages(100);
    bad = malloc(bad_length = MIB);
    expect_refusals_to_cost(1, bad, MIB);
    cache_pages(10);
    expect_refusals_to_cost(0, bad, MIB);
}

CASE(one_that_goes_bad_further_on_costs_two) {
    open_with_pages(100);
    char *block = malloc(8 * MIB);
    bad = block + 5 * MIB + 1, bad_length = 1;
    expect_refusals_to_cost(2, block, 8 * MIB);
}

CASE(and_so_does_one_that_is_too_long) {
    open_with_pages(100);
    longest = 3 * MIB;
    expect_refusals_to_cost(2, malloc(8 * MIB), 8 * MIB);
}

CASE(one_that_is_refused_only_local_write_costs_one) {
    open_with_pages(100);
    bad = malloc(bad_length = MIB), bad_rights = LOCAL;
    for (int i = 0; i < 50; i++) keys_of(rig, bad, MIB, RDMALLOC_REMOTE_READ);
    EXPECT_EQ(rig.device->regions, 99);
}

static void refuse_each_mebibyte(char *start, size_t count) {
    rdmalloc_lease lease;
    for (size_t i = 0; i < 500; i++) {
        EXPECT_ERROR(rdmalloc_acquire(rig.domain, start + i % count * MIB, MIB, REMOTE, &lease), EINVAL, "refused");
        EXPECT(!last_error_has("limit"));
    }
}

CASE(many_bad_buffers_cost_few_regions_and_a_full_device_still_gets_room) {
    open_with_pages(100);
    bad = malloc(bad_length = 40 * MIB);
    refuse_each_mebibyte(bad, 40);
    EXPECT_THAT(rig.device->regions, >=, 100 - 12);
    most_bytes = 100 * page_size();
    lease_of(rig, valloc(50 * page_size()), 50 * page_size(), REMOTE);
    cache_pages(100);
}

CASE(so_do_windows_that_are_too_long) {
    open_with_pages(100);
    longest = LARGE;
    for (int i = 0; i < 200; i++) keys_of(rig, malloc(MIB), 64, REMOTE);
    EXPECT_THAT(stats_of(rig).evictions, <=, 12);
}

CASE(room_that_another_process_has_taken_meanwhile_is_made_in_the_end) {
    rdmalloc_lease lease;
    open_with_pages(100);
    bad = malloc(bad_length = 4 * MIB);
    refuse_each_mebibyte(bad, 4);
    most_bytes = rig.device->bytes;
    char *block = valloc(page_size());
    for (int tries = 1; rdmalloc_acquire(rig.domain, block, page_size(), REMOTE, &lease); tries++)
        EXPECT_THAT(tries, <, 4);
}

CASE(a_device_that_leases_fill_at_once_is_not_called_a_bad_buffer) {
    rdmalloc_lease lease;
    most_bytes = MIB;
    open_with_pages(0);
    lease_of(rig, valloc(MIB), MIB, REMOTE);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, valloc(MIB), MIB, REMOTE, &lease), EINVAL, "limit on pages");
}

CASE(a_buffer_that_is_good_again_has_room_made_for_it) {
    open_with_pages(100);
    char *block = bad = malloc(bad_length = LARGE);
    expect_refusals_to_cost(1, block, LARGE);
    bad = NULL;
    most_bytes = 100 * page_size();
    cache_pages(2);
    keys_of(rig, block, LARGE, REMOTE);
}
