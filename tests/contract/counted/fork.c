/* Regions that would harm a child, or go stale in the parent, are given up before a fork. */
#include "ledger.h"

#include <sys/mman.h>
#include <sys/personality.h>
#include <unistd.h>

static char greeting[32] = "hello";

static void read_the_byte(void *byte) { EXPECT(*(volatile char *)byte); }

/* Forks a child that reads a byte, and says how many lines the parent printed. */
static size_t warnings_at_a_fork(void *byte) {
    char text[1000];
    int log = memfd_create("errors", 0);
    EXPECT(dup2(log, STDERR_FILENO) >= 0);
    in_a_child(read_the_byte, byte);
    size_t lines = 0;
    for (ssize_t i = pread(log, text, sizeof text, 0); i > 0; i--) lines += text[i - 1] == '\n';
    return lines;
}

static struct rig open_hiding(const rdmalloc_options *options) {
    struct rig rig = open_rig(options);
    rig.device->hides_pages = true;
    return rig;
}

/* The kernel then gives its version as 2.6. */
static void play_an_old_kernel(void) {
    if (personality(UNAME26) < 0) case_skip("personality is forbidden here");
}

POLICY_CASE(a_child_has_the_pages_of_finished_transfers) {
    struct rig rig = open_hiding(OPTIONS(.reuse = reuse));
    char *messages[] = {marked_block(32, 1), marked_block(MIB, 1), greeting};
    for (size_t i = 0; i < COUNT(messages); i++) {
        for (int hits = 0; hits < 3; hits++) keys_of(rig, messages[i], 32, LOCAL);
        EXPECT_EQ(rig.device->regions, 1);
        EXPECT_EQ(warnings_at_a_fork(messages[i]), 0);
    }
}

CASE(so_it_has_the_neighbours_of_a_freed_block_whose_region_waits) {
    struct rig rig = open_hiding(NULL);
    char *block = malloc(32), *neighbour = marked_block(32, 1);
    keys_of(rig, block, 32, LOCAL);
    free(block);
    EXPECT_EQ(warnings_at_a_fork(neighbour), 0);
}

CASE(a_backend_that_hides_nothing_keeps_its_regions) {
    struct rig rig = open_rig(NULL);
    keys_of(rig, malloc(MIB), MIB, LOCAL);
    lease_of(rig, malloc(MIB), MIB, LOCAL);
    EXPECT_EQ(warnings_at_a_fork(greeting), 0);
    EXPECT(rig.device->calls == 2 && !stats_of(rig).waiting_bytes);
}

CASE(a_lease_on_hidden_pages_gets_one_warning) {
    struct rig rig = open_hiding(NULL);
    char *block = malloc(MIB);
    rdmalloc_lease lease = lease_of(rig, block, MIB, LOCAL);
    EXPECT_EQ(warnings_at_a_fork(greeting), 1);
    EXPECT_EQ(warnings_at_a_fork(greeting), 0);
    EXPECT(key_opens(rig, &lease.keys, block));
}

CASE(a_deferring_backend_is_not_called_and_gets_the_warning) {
    struct rig rig = open_hiding(OPTIONS(.flags = RDMALLOC_DEFER));
    keys_of(rig, malloc(MIB), MIB, LOCAL);
    EXPECT_EQ(warnings_at_a_fork(greeting), 1);
    EXPECT_EQ(rig.device->calls, 1);
}

POLICY_CASE(on_an_old_kernel_no_key_from_before_a_fork_serves_after_it) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *idle = malloc(MIB), *leased = malloc(MIB);
    play_an_old_kernel();
    rdmalloc_keys old = keys_of(rig, idle, MIB, LOCAL);
    EXPECT_EQ(warnings_at_a_fork(greeting), 0);
    EXPECT(keys_of(rig, idle, MIB, LOCAL).lkey != old.lkey);
    rdmalloc_lease lease = lease_of(rig, leased, MIB, LOCAL);
    EXPECT_EQ(warnings_at_a_fork(greeting), 1);
    rdmalloc_keys fresh = keys_of(rig, leased, MIB, LOCAL);
    EXPECT(fresh.lkey != lease.keys.lkey && keys_of(rig, leased, MIB, LOCAL).lkey == fresh.lkey);
}

CASE(on_an_old_kernel_a_pool_gets_the_warning) {
    rdmalloc_pool *pool;
    play_an_old_kernel();
    EXPECT_OK(rdmalloc_pool_open(open_rig(NULL).domain, NULL, &pool));
    EXPECT_EQ(warnings_at_a_fork(greeting), 1);
}
