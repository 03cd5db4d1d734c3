/* Guarantee 8: when the owner of a region is asked to let go, as a memory hook hears it. */
#include "../verbs/fixture.h"
#include "libibverbs.h"

#include <sys/mman.h>

static struct {
    char *start;
    size_t length, count;
} asked;
/* A region that the hook deregisters on the spot. */
static struct ibv_mr *obliging;

void *mremap(void *start, size_t length, size_t new_length, int flags, ...) {
    EXPECT(length == new_length && !flags);
    asked.start = start;
    asked.length = length;
    asked.count++;
    if (obliging) EXPECT_EQ(ibv_dereg_mr(obliging), 0);
    obliging = NULL;
    return start;
}

/* A right that is never served from the cache. */
static struct ibv_mr *region_over(char *start, size_t length) {
    return ibv_reg_mr(ibv_alloc_pd(ibv_open_device(NULL)), start, length, LOCAL | IBV_ACCESS_MW_BIND);
}

CASE(by_default_a_free_asks_nobody_and_the_block_is_reused) {
    char *block = filled(MIB, 1), *small = filled(100, 1);
    region_over(block, MIB);
    region_over(small, 100);
    free(block);
    free(small);
    EXPECT(!asked.count && heap_stats().foreign_reuses == 2 && !heap_stats().waiting_bytes);
    EXPECT(malloc(MIB) == block);
}

static bool lies_within(const char *block, size_t length, const struct ibv_mr *mr) {
    return block >= (char *)mr->addr && block + length <= (char *)mr->addr + mr->length;
}

CASE(shorter_buffers_are_placed_within_the_regions_of_earlier_ones) {
    enum { LONGEST = 2000000 };
    char *first = filled(LONGEST, 1), *second = filled(LONGEST, 1);
    struct ibv_mr *regions[] = {region_over(first, LONGEST), region_over(second, LONGEST)};
    for (size_t length = LONGEST; length > 128 * KIB; length = length * 7 / 8) {
        case_context("%zu bytes", length);
        free(first);
        free(second);
        first = malloc(length), second = malloc(length);
        bool are_swapped = lies_within(first, length, regions[1]);
        EXPECT(lies_within(first, length, regions[are_swapped]) && lies_within(second, length, regions[!are_swapped]));
    }
}

CASE(a_longer_block_reuses_pinned_pages_whatever_was_allocated_meanwhile) {
    region_over(filled(100, 1), 100);
    char *buffers[2];
    for (int i = 0; i < 2; i++) {
        region_over(buffers[i] = filled(12 * MIB, 1), 12 * MIB);
        for (int other = 0; other < 30; other++) filled(other % 2 ? 200 * KIB : 50 * KIB, 1);
    }
    uintptr_t first = (uintptr_t)buffers[0];
    free(buffers[0]);
    free(buffers[1]);
    uintptr_t array = (uintptr_t)malloc(40 * MIB);
    EXPECT(array < first + MIB && first < array + MIB);
}

CASE(under_revoke_a_large_block_waits_until_its_owner_has_let_go) {
    EXPECT_EQ(rdmalloc_set("RDMALLOC_REUSE", "revoke"), 0);
    char *block = filled(MIB, 1), *small = filled(100, 1);
    struct ibv_mr *mr = region_over(block, MIB);
    region_over(small, 100);
    free(small);
    EXPECT_EQ(asked.count, 0);
    free(block);
    EXPECT(asked.start == block && asked.length == MIB);
    EXPECT(heap_stats().waiting_bytes == MIB && heap_stats().foreign_reuses == 1);
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
    EXPECT(malloc(MIB) == block);
}

CASE(a_trim_asks_and_takes_the_pages_only_from_an_owner_that_lets_go) {
    char *block = filled(MIB, 1);
    struct ibv_mr *mr = region_over(block, MIB);
    free(block);
    rdmalloc_trim();
    EXPECT(overlap(asked.start, asked.length, block, MIB) && resident_bytes(block, MIB) == MIB);
    obliging = mr;
    rdmalloc_trim();
    EXPECT(!obliging && resident_bytes(block, MIB) == 0);
}

/* Open MPI exits if a released range starts where a region in use does. */
CASE(the_first_page_of_a_region_that_reaches_further_is_not_named) {
    EXPECT_EQ(rdmalloc_set("RDMALLOC_REUSE", "revoke"), 0);
    char *block = filled(LENGTH, 1), *next = filled(LENGTH, 2);
    EXPECT(next == block + LENGTH);
    region_over(block, 2 * LENGTH);
    free(block);
    EXPECT(asked.start == block + page_size() && asked.length == LENGTH - page_size());
    free(next);
    EXPECT(asked.start == next && asked.length == LENGTH);
}

static int remember(void *found, const rdmalloc_region_info *region) {
    *(rdmalloc_region_info *)found = *region;
    return 0;
}

CASE(a_walk_shows_the_region_as_its_owner_made_it) {
    char *block = filled(LENGTH, 1);
    struct ibv_mr *mr = region_over(block + 5, 100);
    rdmalloc_region_info found = {0};
    rdmalloc_walk_regions(NULL, remember, &found);
    EXPECT(found.state == RDMALLOC_REGION_FOREIGN && found.keys.handle == mr && found.access == LOCAL);
    EXPECT(found.keys.addr == block + 5 && found.keys.length == 100);
}

static void expect_only_the_halos_to_stay(void) {
    char *field = filled(40 * MIB, 1);
    struct ibv_mr *halos[] = {region_over(field, LENGTH), region_over(field + 30 * MIB, LENGTH)};
    size_t before = status_bytes("RssAnon");
    field = freed(field);
    rdmalloc_trim();
    EXPECT_THAT(status_bytes("RssAnon"), <, before - 38 * MIB);
    EXPECT(all_bytes_are(field, LENGTH, 1) && all_bytes_are(field + 30 * MIB, LENGTH, 1));
    rdmalloc_stats stats = heap_stats();
    EXPECT(!stats.kept_bytes && stats.waiting_bytes >= 2 * LENGTH && stats.waiting_bytes <= 3 * LENGTH);
    for (size_t i = 0; i < COUNT(halos); i++) EXPECT_EQ(ibv_dereg_mr(halos[i]), 0);
    rdmalloc_trim();
    EXPECT(!heap_stats().kept_bytes && !heap_stats().waiting_bytes);
}

CASE(a_halo_keeps_only_its_own_pages_of_a_freed_field) { expect_only_the_halos_to_stay(); }

CASE(so_it_does_under_revoke) {
    EXPECT_EQ(rdmalloc_set("RDMALLOC_REUSE", "revoke"), 0);
    expect_only_the_halos_to_stay();
}

/* The owner's cache may use its old region for the new block. */
CASE(a_large_block_waits_for_a_region_that_was_made_for_small_ones_there) {
    static char *small[64];
    EXPECT_EQ(rdmalloc_set("RDMALLOC_REUSE", "revoke"), 0);
    for (size_t i = 0; i < COUNT(small); i++) region_over(small[i] = filled(64 * KIB, 1), 64 * KIB);
    for (size_t i = 0; i < COUNT(small); i++) free(small[i]);
    rdmalloc_trim();
    char *block = malloc(LENGTH);
    EXPECT(foreign_regions_at(block));
    block = freed(block);
    EXPECT(!overlap(malloc(LENGTH), LENGTH, block, LENGTH));
    EXPECT(overlap(asked.start, asked.length, block, LENGTH) && asked.length < 2 * LENGTH);
}
