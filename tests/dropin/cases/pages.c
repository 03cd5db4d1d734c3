/* The state in which the heap leaves its pages: their size, and what a program has set on them. */
#include "shapes.h"

#include <fcntl.h>
#include <liburing.h>
#include <linux/mempolicy.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HUGE_BLOCK (40 * MIB)

/* Whether any mapping that overlaps the range has one of the kernel's two-letter flags. */
static bool has_flag(const void *start, size_t length, const char *flag) {
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[512], word[8];
    bool is_in_range = false, is_found = false;
    snprintf(word, sizeof word, " %s ", flag);
    for (size_t from, to; fgets(line, sizeof line, maps);)
        if (sscanf(line, "%zx-%zx ", &from, &to) == 2)
            is_in_range = overlap(start, length, (void *)from, to - from);
        else
            is_found |= is_in_range && !strncmp(line, "VmFlags:", 8) && strstr(line, word);
    fclose(maps);
    return is_found;
}

static void need_huge_pages(void) {
    FILE *mode = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "r");
    char text[100] = "";
    if (!mode || !fgets(text, sizeof text, mode) || strstr(text, "[never]") || page_size() != 4 * KIB)
        case_skip("the system has no transparent huge pages of 2 MiB");
    char *ample = map_pages(NULL, GIB);
    if (mlock2(ample, GIB, MLOCK_ONFAULT)) case_skip("the memlock limit is too low for huge pages to be asked for");
    munmap(ample, GIB);
}

enum { BLOCKS = 30000, BLOCK = 4000 };
static char *blocks[BLOCKS];

static size_t advised_in_hundred(void) {
    size_t advised = 0;
    for (size_t i = 0; i < 100; i++) advised += has_flag(blocks[i * (BLOCKS / 100) + 150], 1, "hg");
    return advised;
}

/* Else khugepaged would fill the gaps in again. */
CASE(a_dense_heap_asks_for_huge_pages_until_its_memory_goes_back) {
    need_huge_pages();
    for (size_t i = 0; i < BLOCKS; i++) blocks[i] = written(BLOCK);
    EXPECT_THAT(advised_in_hundred(), >, 80);
    for (size_t i = 0; i < BLOCKS; i++)
        if (i % 300) free(blocks[i]);
    malloc_trim(0);
    for (size_t i = 0; i < BLOCKS; i += 300) EXPECT(!has_flag(blocks[i], 1, "hg"));
    EXPECT_EQ(advised_in_hundred(), 0);
}

/* The shorter size fits its span badly, but the two together waste little. */
CASE(a_dense_heap_of_mixed_sizes_asks_for_them_too) {
    need_huge_pages();
    size_t advised = 0;
    for (size_t i = 0; i < 200; i++) blocks[i] = written(i % 2 ? 604 * KIB : 1020 * KIB);
    for (size_t i = 100; i < 200; i++) advised += has_flag(blocks[i], 1, "hg");
    EXPECT_THAT(advised, >, 80);
}

static void *cleared(size_t size) { return memset(malloc(size), 0, size); }

CASE(buffers_that_are_filled_with_zeros_earn_them_too) {
    need_huge_pages();
    size_t advised = 0;
    free(malloc(16 * MIB));
    for (size_t i = 0; i < 60; i++) blocks[i] = cleared(5 * MIB);
    for (size_t i = 40; i < 60; i++) advised += has_flag(blocks[i] + 4 * MIB, 1, "hg");
    EXPECT_THAT(advised, >, 15);
}

/* Old programs count on that, though no standard promises it. */
CASE(large_blocks_are_zeros_until_one_has_been_freed) {
    for (size_t i = 0; i < 40; i++) {
        blocks[i] = malloc(5 * MIB);
        EXPECT(i < 30 || all_bytes_are(blocks[i], 5 * MIB, 0));
        memset(blocks[i], 0, 5 * MIB);
    }
}

CASE(pages_that_have_gone_back_ask_for_them_again) {
    need_huge_pages();
    char *earner = written(200 * MIB), *first = written(16 * MIB), *second = written(8 * MIB), *fence = written(MIB);
    free(first);
    malloc_trim(0);
    free(second);
    char *both = malloc(22 * MIB);
    EXPECT(overlap(both, 22 * MIB, first + 8 * MIB, 1) && overlap(both, 22 * MIB, second, 8 * MIB));
    EXPECT(has_flag(first + 8 * MIB, 1, "hg"));
    free(earner), free(fence);
}

CASE(realloc_needs_no_credit_for_what_it_copies) {
    need_huge_pages();
    char *old = written(24 * MIB), *in_the_way = malloc(4 * MIB), *moved = realloc(old, 30 * MIB);
    EXPECT(moved > in_the_way);
    EXPECT(has_flag(moved + 20 * MIB, 1, "hg"));
}

CASE(advice_on_credit_ends_with_the_memory_that_earned_it) {
    need_huge_pages();
    char *earner = written(400 * MIB), *buffers[100];
    for (size_t i = 0; i < COUNT(buffers); i++) buffers[i] = malloc(3 * MIB);
    free(earner);
    for (size_t i = 0; i < COUNT(buffers); i++) buffers[i][0] = buffers[i][2 * MIB] = 1;
    EXPECT_THAT(resident(), <, 16 * MIB);
}

/* io_uring charges for the whole of a huge page. */
CASE(a_user_registers_small_buffers_under_the_usual_memlock_limit) {
    struct iovec buffers[64];
    struct io_uring ring;
    if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 * MIB, 8 * MIB})) case_skip("the memlock limit is below 8 MiB");
    /* The limit is for all of a user's processes, so root takes an id that has none. */
    EXPECT(geteuid() || !setuid(200000 + getpid()));
    if (io_uring_queue_init(8, &ring, 0)) case_skip("the system allows no io_uring");
    for (size_t i = 0; i < COUNT(buffers); i++) written(MIB), buffers[i] = (struct iovec){written(32 * KIB), 32 * KIB};
    EXPECT_EQ(io_uring_register_buffers(&ring, buffers, COUNT(buffers)), 0);
}

static void protect(char *page) { EXPECT(!mprotect(page, MIB, PROT_NONE)); }
static void lock(char *page) { EXPECT(!mlock(page, 64 * KIB)); }
static void hide_from_children(char *page) { EXPECT(!madvise(page, MIB, MADV_DONTFORK)); }
static void wipe_in_children(char *page) { EXPECT(!madvise(page, MIB, MADV_WIPEONFORK)); }
static void hide_from_dumps(char *page) { EXPECT(!madvise(page, MIB, MADV_DONTDUMP)); }
/* A container may forbid it, and then there is nothing to inherit. */
static void bind_to_a_node(char *page) { syscall(SYS_mbind, page, MIB, MPOL_BIND, &(unsigned long){1}, 64, 0); }

static void expect_like_new(char *block, size_t size) {
    static const char *const flags[] = {"lo", "dc", "wf", "dd"};
    for (size_t i = 0; i < COUNT(flags); i++) EXPECT(!has_flag(block, size, flags[i]));
    for (size_t at = 0; at < size; at += MIB / 2) {
        int policy = MPOL_DEFAULT;
        syscall(SYS_get_mempolicy, &policy, NULL, 0, block + at, MPOL_F_ADDR);
        EXPECT_EQ(policy, MPOL_DEFAULT);
    }
    memset(block, 2, size);
}

static void for_each_attribute(void (*test)(void (*set)(char *page))) {
    void (*setters[])(char *) = {protect, lock, hide_from_children, wipe_in_children, hide_from_dumps, bind_to_a_node};
    for (size_t i = 0; i < COUNT(setters); i++) case_context("attribute %zu", i), test(setters[i]), malloc_trim(0);
}

static char *marked(size_t size, void (*set)(char *page)) {
    char *block = memset(aligned_alloc(page_size(), size), 1, size);
    set(block + size / 2);
    return block;
}

static void from_huge_to_any(void (*set)(char *page)) {
    for (size_t size = HUGE_BLOCK; size > MIB; size /= 8) {
        free(marked(HUGE_BLOCK, set));
        for (size_t i = 0; i < HUGE_BLOCK / size; i++) expect_like_new(blocks[i] = malloc(size), size);
        for (size_t i = 0; i < HUGE_BLOCK / size; i++) free(blocks[i]);
    }
}

CASE(a_huge_block_leaves_nothing_to_its_next_owner) { for_each_attribute(from_huge_to_any); }

static void from_smaller_to_huge(void (*set)(char *page)) {
    for (size_t i = 0; i < 4; i++) blocks[i] = marked(HUGE_BLOCK / 3 / MIB * MIB, set);
    for (size_t i = 0; i < 4; i++) free(blocks[i]);
    char *block = malloc(HUGE_BLOCK);
    expect_like_new(block, HUGE_BLOCK);
    free(block);
}

CASE(a_huge_block_brings_nothing_from_smaller_ones) { for_each_attribute(from_smaller_to_huge); }

/* A read of an untouched page is a fault too. Now and then a sample hits an entry, and the next table is searched. */
CASE(a_sparse_calloc_costs_what_is_touched) {
    uint64_t state = 1;
    for (size_t size = 4 * MIB; size <= 128 * MIB; size *= 5) {
        int costly_rounds = 0;
        case_context("%zu bytes", size);
        for (int round = 0; round < 40; round++) {
            long before = page_faults();
            char *table = calloc(1, size);
            for (int i = 0; i < 4; i++) table[next_random(&state) % size] = 1;
            free(table);
            costly_rounds += page_faults() - before > 50;
        }
        EXPECT_THAT(costly_rounds, <, 20);
        EXPECT_THAT(status_bytes("VmHWM"), <, 16 * MIB);
    }
}
