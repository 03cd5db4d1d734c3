/* UCX, Open MPI and libfabric hook libc's calls that release pages. These hooks do the same by interposition. */
#include "cases.h"

#include <malloc.h>
#include <rdmalloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma weak rdmalloc_set

static volatile size_t released_bytes;

int munmap(void *start, size_t length) {
    released_bytes += length;
    return syscall(SYS_munmap, start, length);
}

int madvise(void *start, size_t length, int advice) {
    if (advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE) released_bytes += length;
    return syscall(SYS_madvise, start, length, advice);
}

void *mmap(void *start, size_t length, int protection, int flags, int file, off_t offset) {
    if (flags & MAP_FIXED) released_bytes += length;
    return (void *)syscall(SYS_mmap, start, length, protection, flags, file, offset);
}

/* UCX before 1.15 drops the fifth argument, as this does. */
void *mremap(void *start, size_t length, size_t new_length, int flags, ...) {
    EXPECT(!(flags & MREMAP_FIXED));
    released_bytes += length;
    return (void *)syscall(SYS_mremap, start, length, new_length, flags);
}

static void churn(bool free_may_release) {
    char *blocks[64] = {0};
    uint64_t seed = 1;
    EXPECT_EQ(rdmalloc_set("RDMALLOC_DECAY", "1ms"), 0);
    EXPECT_EQ(rdmalloc_set("RDMALLOC_KEEP_BYTES", "1 MiB"), 0);
    for (int round = 0; round < 3000; round++) {
        size_t slot = next_random(&seed) % COUNT(blocks), before = released_bytes;
        size_t size = (size_t)1 << next_random(&seed) % (round % 50 ? 21 : 26);
        bool large = malloc_usable_size(blocks[slot]) > 8 * KIB;
        case_context("round %d", round);
        if (round % 7 == 0) blocks[slot] = realloc(blocks[slot], size);
        free(blocks[slot]);
        if (free_may_release && (large || round % 7 == 0)) before = released_bytes;
        blocks[slot] = round % 3 == 0 ? malloc(size) : round % 3 == 1 ? calloc(1, size) : memalign(size, size);
        EXPECT_EQ(released_bytes, before);
        blocks[slot][0] = 1;
    }
}

CASE(pages_are_never_released_in_malloc_or_a_small_free) {
    churn(true);
    EXPECT(released_bytes);
}

CASE(after_mallopt_pages_are_released_only_in_a_trim) {
    EXPECT_EQ(mallopt(M_TRIM_THRESHOLD, -1), 1);
    churn(false);
    released_bytes = 0;
    free(memset(malloc(64 * MIB), 1, 64 * MIB));
    EXPECT_EQ(released_bytes, 0);
    EXPECT_EQ(malloc_trim(0), 1);
    EXPECT_THAT(released_bytes, >=, 64 * MIB);
}
