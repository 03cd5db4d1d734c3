/* Huge blocks, huge pages, and the number of mappings. */
#include "shapes.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* The largest mapping, up to 48 GiB, that the kernel's overcommit rule allows. */
static size_t largest_mapping(void) {
    for (size_t length = 48 * GIB;; length -= length / 8) {
        void *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (pages != MAP_FAILED && !munmap(pages, length)) return length;
    }
}

CASE(a_block_as_large_as_the_kernel_allows) {
    size_t size = largest_mapping() - 64 * MIB, before = status_bytes("VmRSS");
    for (int round = 0; round < 2; round++) {
        char *block = round ? calloc(size, 1) : malloc(size);
        EXPECT(block && malloc_usable_size(block) >= size);
        EXPECT(!round || (!block[0] && !block[size - 1]));
        block[0] = block[size - 1] = 1;
        EXPECT_THAT(status_bytes("VmRSS"), <, before + 16 * MIB);
        free(block);
    }
}

CASE(malloc_and_calloc_leave_fresh_pages_untouched) {
    for (size_t size = 8 * MIB; size <= 2 * GIB; size *= 4) {
        case_context("%zu bytes", size);
        EXPECT_THAT(resident_bytes(calloc(1, size), size), <=, 2 * MIB);
        EXPECT_THAT(resident_bytes(malloc(size), size), <=, 2 * MIB);
    }
}

/* A copy would touch the pages in between. */
CASE(realloc_of_a_huge_block_does_not_copy_it) {
    size_t size = 256 * MIB;
    char *block = malloc(size);
    for (; size < 2 * GIB; size *= 2) {
        block[0] = block[size - 1] = 5;
        EXPECT(malloc(64 * MIB));
        long faults = page_faults();
        EXPECT(block = realloc(block, 2 * size));
        EXPECT_THAT(page_faults() - faults, <, 100);
        EXPECT(block[0] == 5 && block[size - 1] == 5);
        EXPECT_THAT(resident_bytes(block, 2 * size), <=, 16 * MIB);
    }
    EXPECT(realloc(block, 300 * MIB) == block);
}

CASE(a_huge_block_that_comes_and_goes_leaves_nothing_mapped) {
    free(malloc(300 * MIB));
    size_t mappings = mapping_count(), mapped = status_bytes("VmSize");
    for (size_t round = 0; round < 500; round++) {
        char *block = round % 2 ? calloc(1, 64000000 + round) : malloc(300000000 + round * 100000);
        block[0] = 1;
        free(block);
    }
    malloc_trim(0);
    EXPECT_THAT(mapping_count(), <, mappings + 10);
    EXPECT_THAT(status_bytes("VmSize"), <, mapped + 16 * MIB);
}

CASE(a_fragmented_heap_has_few_mappings) {
    enum { BLOCKS = 20000 };
    static char *blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++) EXPECT(blocks[i] = malloc(i % 10 ? 140 * KIB : 3 * MIB));
    for (size_t i = 0; i < BLOCKS; i += 2) free(blocks[i + i / 10 % 2]);
    EXPECT_THAT(mapping_count(), <, 2000);
    malloc_trim(0);
    EXPECT_THAT(mapping_count(), <, 2000);
}

CASE(a_small_process_stays_small) {
    size_t before = status_bytes("RssAnon");
    for (size_t size = 8; size < 64 * KIB; size += size / 4) *(char *)malloc(size) = 1;
    EXPECT_THAT(status_bytes("RssAnon"), <, before + MIB + 48 * page_size());
}

CASE(a_sparse_array_stays_sparse) {
    FILE *mode = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "r");
    char text[100] = "";
    /* There the kernel gives glibc's arrays huge pages too, and the program may be counting on them. */
    bool always = mode && fgets(text, sizeof text, mode) && strstr(text, "[always]");
    size_t before = status_bytes("RssAnon"), touches = 64;
    char *array = calloc(touches, 16 * MIB);
    for (size_t i = 0; i < touches; i++) array[i * 16 * MIB] = 1;
    EXPECT_THAT(status_bytes("RssAnon"), <, before + 8 * MIB + (always ? touches * 2 * MIB : 0));
}

CASE(a_freed_mapping_with_no_neighbours_is_unmapped_however_short) {
    char *block = malloc(64 * MIB);
    EXPECT(realloc(block, 4 * MIB) == block);
    malloc_trim(0);
    size_t mapped = status_bytes("VmSize");
    free(block);
    malloc_trim(0);
    EXPECT_THAT(status_bytes("VmSize"), <=, mapped - 4 * MIB);
}
