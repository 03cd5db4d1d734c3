/* Run with a limit of $LIMIT bytes: on address space, or on what strict overcommit grants. */
#include "cases.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

static size_t limit(void) { return strtoull(getenv("LIMIT"), NULL, 10); }

static void expect_room_for_one_huge_block(void) {
    size_t size = limit() / 100 * 85;
    char *block = malloc(size);
    EXPECT(block);
    block[0] = block[size - 1] = 1;
    free(block);
}

/* Allocates until `total` is reached or memory runs out, and then frees it all. Returns the bytes it got. */
static size_t come_and_go(size_t size, size_t total) {
    size_t got = 0;
    void **list = NULL, **block;
    errno = 0;
    for (; got + size <= total && (block = malloc(size)); got += size) {
        *block = list;
        list = block;
    }
    if (got + size <= total) {
        EXPECT_EQ(errno, ENOMEM);
        EXPECT(!calloc(size, 1) && !memalign(64, size));
    }
    while ((block = list)) {
        list = *block;
        free(block);
    }
    return got;
}

CASE(one_block_takes_85_percent) { expect_room_for_one_huge_block(); }

CASE(also_after_large_blocks_have_come_and_gone) {
    for (size_t size = 256 * KIB; size < limit() / 2; size *= 5) {
        case_context("after blocks of %zu bytes", size);
        EXPECT_THAT(come_and_go(size, limit() / 10 * 7), >, limit() / 10 * 7 - size);
        expect_room_for_one_huge_block();
    }
}

CASE(also_after_small_blocks_and_a_trim) {
    come_and_go(100, 32 * MIB);
    come_and_go(30000, limit() / 10 * 7);
    malloc_trim(0);
    expect_room_for_one_huge_block();
}

CASE(also_by_realloc) {
    char *block = NULL;
    for (size_t percent = 5; percent <= 85; percent += 10) EXPECT(block = realloc(block, limit() / 100 * percent));
}

CASE(exhaustion_gives_enomem_and_the_heap_goes_on) {
    const size_t sizes[] = {32 * KIB, 3 * MIB, 256 * KIB, 64 * KIB};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        case_context("blocks of %zu bytes", sizes[i]);
        EXPECT_THAT(come_and_go(sizes[i], SIZE_MAX), >, limit() / 10 * 8);
    }
    malloc_trim(0);
    expect_room_for_one_huge_block();
}
