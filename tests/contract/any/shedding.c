/* A freed block that waits keeps its addresses, but only the pages that its regions and leases need. */
#include "rig.h"

/* More than the heap keeps of freed memory, so that it sheds at once. */
#define VAST (200 * MIB)

static char *sparse_block(size_t size) {
    char *block = aligned_alloc(2 * MIB, size);
    for (size_t at = 0; at < size; at += size / 8) block[at] = 1;
    return block;
}

static void expect_only(char *kept, size_t length, char *block, size_t size) {
    EXPECT_EQ(resident_bytes(block, kept - block), 0);
    EXPECT_EQ(resident_bytes(kept + length, block + size - kept - length), 0);
    EXPECT_EQ(heap_stats().waiting_bytes, length);
    EXPECT_EQ(span_of(kept).state, RDMALLOC_SPAN_WAITING);
}

POLICY_CASE(a_small_lease_keeps_only_its_regions_pages_of_a_vast_block) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = sparse_block(VAST), *leased = block + VAST / 2;
    mark(leased, 64, 0xa5);
    rdmalloc_lease lease = lease_of(rig, leased, 64, LOCAL);
    free(block);
    expect_only(leased, MIB, block, VAST);
    expect_withheld(block, VAST);
    EXPECT(device_sees(rig, &lease.keys, leased, 64, 0xa5));
    device_marks(rig, &lease.keys, leased, 64, 0xff);
    EXPECT(is_marked(leased, 64, 0xff));
    rdmalloc_release(&lease);
    EXPECT_EQ(heap_stats().waiting_bytes, 0);
}

POLICY_CASE(so_it_does_of_a_vast_tail_that_realloc_cuts_off) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = sparse_block(2 * MIB + VAST), *tail = block + 2 * MIB, *leased = tail + VAST / 2;
    mark(leased, 64, 0xa5);
    rdmalloc_lease lease = lease_with(rig, leased, 64, LOCAL, RDMALLOC_ACQUIRE_EXACT);
    EXPECT(realloc(block, 2 * MIB) == block);
    expect_only(leased, 64 * KIB, tail, VAST);
    EXPECT(block[0] == 1 && device_sees(rig, &lease.keys, leased, 64, 0xa5) && is_marked(leased, 64, 0xa5));
}

POLICY_CASE(the_pages_of_each_region_go_once_its_own_lease_has_ended) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = sparse_block(VAST), *last = block + VAST / 2;
    rdmalloc_lease first = lease_of(rig, block, 64, LOCAL);
    lease_of(rig, last, 64, LOCAL);
    free(block);
    EXPECT_EQ(heap_stats().waiting_bytes, 2 * MIB);
    rdmalloc_release(&first);
    rdmalloc_trim();
    expect_only(last, MIB, block, VAST);
}

POLICY_CASE(a_shorter_block_sheds_in_a_trim) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *block = sparse_block(8 * MIB), *leased = block + 4 * MIB;
    mark(leased, 64, 0xa5);
    rdmalloc_lease lease = lease_of(rig, leased, 64, LOCAL);
    free(block);
    rdmalloc_trim();
    expect_only(leased, MIB, block, 8 * MIB);
    expect_withheld(block, 8 * MIB);
    EXPECT(device_sees(rig, &lease.keys, leased, 64, 0xa5) && is_marked(leased, 64, 0xa5));
}

CASE(and_many_of_them_keep_no_more_than_free_memory_would) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_KEEP_BYTES", "40 MiB"));
    struct rig rig = open_rig(NULL);
    for (int i = 0; i < 8; i++) {
        char *block = sparse_block(16 * MIB);
        lease_with(rig, block, 64, LOCAL, RDMALLOC_ACQUIRE_EXACT);
        free(block);
    }
    EXPECT_THAT(heap_stats().waiting_bytes, <=, 41 * MIB);
}

static char *free_under_a_deferred_region(struct rig rig) {
    char *block = sparse_block(16 * MIB);
    keys_of(rig, block + 8 * MIB, 64, LOCAL);
    free(block);
    return block;
}

CASE(a_block_that_waits_for_progress_stays_warm_until_a_trim) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_DECAY", "3600s"));
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER);
    char *block = free_under_a_deferred_region(rig);
    EXPECT(block[0] == 1 && heap_stats().waiting_bytes == 16 * MIB);
    EXPECT_THAT(rdmalloc_trim(), >=, 15 * MIB);
    expect_only(block + 8 * MIB, MIB, block, 16 * MIB);
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT_EQ(heap_stats().waiting_bytes, 0);
}

CASE(or_until_it_is_old) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_DECAY", "30ms"));
    char *block = free_under_a_deferred_region(OPEN_RIG(.flags = RDMALLOC_DEFER));
    EXPECT_SOON(heap_stats().waiting_bytes == MIB);
    expect_only(block + 8 * MIB, MIB, block, 16 * MIB);
}

CASE(or_until_too_much_waits) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_KEEP_BYTES", "40 MiB"));
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER);
    char *blocks[4];
    for (size_t i = 0; i < COUNT(blocks); i++) keys_of(rig, blocks[i] = sparse_block(16 * MIB), 64, LOCAL);
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    EXPECT_THAT(heap_stats().waiting_bytes, <=, 2 * 16 * MIB + 2 * MIB);
}
