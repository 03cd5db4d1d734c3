/* Results and errno values of the malloc family. These cases also run on glibc's malloc, which is their oracle. */
#include "cases.h"

#include <errno.h>
#include <gnu/libc-version.h>
#include <limits.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT_NULL(call, error)                                                                                       \
    do {                                                                                                               \
        errno = 0;                                                                                                     \
        EXPECT(!(call));                                                                                               \
        EXPECT_EQ(errno, error);                                                                                       \
    } while (0)
#define FOR_EACH_SIZE(size) for (size_t size = 0; case_context("%zu bytes", size), size < 9 * MIB; size += size / 5 + 1)

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), *__libc_valloc(size_t), *__libc_pvalloc(size_t);
void __libc_free(void *);

static void use_and_free(void *block, size_t size, size_t alignment) {
    EXPECT(block);
    EXPECT_EQ((uintptr_t)block % alignment, 0);
    EXPECT_THAT(malloc_usable_size(block), >=, size);
    memset(block, 0xff, size);
    ((char *)block)[malloc_usable_size(block) - 1] = 1;
    free(block);
}

CASE(blocks_are_aligned_distinct_and_usable_to_their_end) {
    FOR_EACH_SIZE(size) {
        char *blocks[3];
        for (size_t i = 0; i < COUNT(blocks); i++) {
            EXPECT(blocks[i] = malloc(size));
            memset(blocks[i], i, malloc_usable_size(blocks[i]));
        }
        EXPECT(blocks[0] != blocks[1] && blocks[1] != blocks[2]);
        for (size_t i = 0; i < COUNT(blocks); i++) {
            EXPECT(all_bytes_are(blocks[i], malloc_usable_size(blocks[i]), i));
            use_and_free(blocks[i], size, 16);
        }
    }
    EXPECT_EQ(malloc_usable_size(NULL), 0);
}

CASE(calloc_zeroes_recycled_memory) {
    FOR_EACH_SIZE(size) {
        use_and_free(malloc(size), size, 16);
        char *block = calloc(size, 1);
        EXPECT(block && all_bytes_are(block, size, 0));
        use_and_free(block, size, 16);
    }
    use_and_free(calloc(PTRDIFF_MAX, 0), 0, 16);
}

CASE(realloc_keeps_the_bytes) {
    uint64_t seed = 1;
    size_t size = 1;
    char *block = memset(realloc(NULL, size), 0, size);
    for (int round = 0; round < 300; round++) {
        size_t limit = (size_t)2 << next_random(&seed) % 23, next = 1 + next_random(&seed) % limit;
        case_context("%zu to %zu bytes", size, next);
        EXPECT(block = realloc(block, next));
        EXPECT(all_bytes_are(block, size < next ? size : next, round));
        size = malloc_usable_size(block);
        EXPECT_THAT(size, >=, next);
        memset(block, round + 1, size);
    }
    EXPECT_NULL(realloc(block, 0), 0);
    use_and_free(realloc(NULL, 0), 0, 16);
}

CASE(an_impossible_size_gives_enomem_and_loses_nothing) {
    static const volatile size_t sizes[] = {SIZE_MAX,    SIZE_MAX - 15,     SIZE_MAX - 4095, SIZE_MAX - 5 * MIB,
                                            PTRDIFF_MAX, PTRDIFF_MAX + 1ul, (size_t)1 << 60, (size_t)1 << 48};
    char *volatile small = memset(malloc(10), 1, 10), *volatile large = memset(malloc(MIB), 2, MIB);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        void *untouched = &i;
        case_context("%#zx bytes", sizes[i]);
        EXPECT_NULL(malloc(sizes[i]), ENOMEM);
        EXPECT_NULL(calloc(1, sizes[i]), ENOMEM);
        EXPECT_NULL(calloc(sizes[i], (size_t)1 << 16), ENOMEM);
        EXPECT_NULL(realloc(NULL, sizes[i]), ENOMEM);
        EXPECT_NULL(realloc(small, sizes[i]), ENOMEM);
        EXPECT_NULL(realloc(large, sizes[i]), ENOMEM);
        EXPECT_NULL(reallocarray(large, sizes[i], 4), ENOMEM);
        EXPECT_NULL(memalign(64, sizes[i]), ENOMEM);
        EXPECT_NULL(aligned_alloc(8 * MIB, sizes[i]), ENOMEM);
        EXPECT_NULL(valloc(sizes[i]), ENOMEM);
        EXPECT_NULL(pvalloc(sizes[i]), ENOMEM);
        EXPECT_EQ(posix_memalign(&untouched, 64, sizes[i]), ENOMEM);
        EXPECT(untouched == &i);
    }
    EXPECT(all_bytes_are(small, 10, 1) && all_bytes_are(large, MIB, 2));
}

CASE(any_power_of_two_aligns) {
    const size_t sizes[] = {0, 1, 48, 100, 4097, 100000, MIB + 1};
    for (size_t alignment = 1; alignment <= GIB; alignment *= 2) {
        for (size_t i = 0; i < COUNT(sizes); i++) {
            void *block = NULL, *held = memalign(alignment, sizes[i]);
            case_context("%zu bytes, aligned to %zu", sizes[i], alignment);
            use_and_free(aligned_alloc(alignment, sizes[i]), sizes[i], alignment);
            EXPECT_EQ(posix_memalign(&block, alignment, sizes[i]), alignment < sizeof block ? EINVAL : 0);
            if (block) use_and_free(realloc(block, sizes[i] + 1), sizes[i] + 1, 16);
            use_and_free(held, sizes[i], alignment < 16 ? 16 : alignment);
        }
    }
}

CASE(other_alignments_are_rounded_up_or_refused) {
    void *block;
    volatile size_t odd = 24, none = 0, top = (size_t)1 << 63;
    EXPECT_EQ(posix_memalign(&block, odd, 1), EINVAL);
    EXPECT_EQ(posix_memalign(&block, none, 1), EINVAL);
    EXPECT_EQ(posix_memalign(&block, top, 1), ENOMEM);
    use_and_free(memalign(none, 1), 1, 16);
    use_and_free(memalign(odd * 100, 1), 1, 4096);
    EXPECT_NULL(memalign(top, 1), ENOMEM);
    EXPECT_NULL(memalign(top + 1, 1), EINVAL);
    if (strverscmp(gnu_get_libc_version(), "2.38") < 0)
        use_and_free(aligned_alloc(odd, 1), 1, 32);
    else
        EXPECT_NULL(aligned_alloc(odd, 1), EINVAL);
}

CASE(valloc_and_pvalloc_give_pages) {
    size_t page = page_size();
    for (size_t size = 0; size < 3 * page; size += page / 2 + 1) {
        use_and_free(valloc(size), size, page);
        use_and_free(pvalloc(size), (size + page - 1) & -page, page);
    }
}

CASE(free_keeps_errno) {
    for (size_t size = 1; size <= GIB; size *= 4) {
        void *block = malloc(size);
        errno = EDOM;
        free(block);
        free(NULL);
        EXPECT_EQ(errno, EDOM);
    }
}

CASE(libc_and_its_aliases_share_the_heap) {
    char *text;
    EXPECT_EQ(asprintf(&text, "%9000d", 1), 9000);
    use_and_free(reallocarray(text, 100, 100), 10000, 16);
    use_and_free(__libc_realloc(strdup("x"), 99), 99, 16);
    use_and_free(__libc_malloc(9), 9, 16);
    use_and_free(__libc_calloc(3, 3), 9, 16);
    use_and_free(__libc_memalign(256, 9), 9, 256);
    use_and_free(__libc_valloc(9), 9, page_size());
    use_and_free(__libc_pvalloc(9), page_size(), page_size());
    __libc_free(malloc(1));
}

CASE(mallopt_answers_each_parameter) {
    const struct {
        int parameter, value, answer;
    } calls[] = {
        {M_MXFAST, 0, 1},          {M_MXFAST, 160, 1},         {M_MXFAST, 161, 0},     {M_MXFAST, -1, 0},
        {M_TRIM_THRESHOLD, -1, 1}, {M_TRIM_THRESHOLD, MIB, 1}, {M_TOP_PAD, MIB, 1},    {M_MMAP_THRESHOLD, MIB, 1},
        {M_MMAP_MAX, 0, 1},        {M_MMAP_MAX, 65536, 1},     {M_CHECK_ACTION, 3, 1}, {M_PERTURB, 0, 1},
        {M_ARENA_TEST, 8, 1},      {M_ARENA_MAX, 1, 1},        {M_KEEP, 0, 1},         {12345, 1, 1}};
    for (size_t i = 0; i < COUNT(calls); i++) {
        case_context("mallopt(%d, %d)", calls[i].parameter, calls[i].value);
        EXPECT_EQ(mallopt(calls[i].parameter, calls[i].value), calls[i].answer);
    }
}

static size_t bytes_in_use(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

CASE(mallinfo_follows_what_is_in_use) {
    char *blocks[1000];
    size_t before = bytes_in_use();
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = malloc(i ? 4096 : 40 * MIB);
    size_t grown = bytes_in_use() - before;
    EXPECT(grown >= 40 * MIB + 999 * 4096 && grown < 46 * MIB);
    struct mallinfo2 wide = mallinfo2();
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    struct mallinfo narrow = mallinfo();
    EXPECT_EQ(wide.arena, wide.uordblks + wide.fordblks);
    EXPECT(narrow.arena == (int)wide.arena && narrow.uordblks == (int)wide.uordblks);
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    EXPECT_THAT(bytes_in_use(), <, before + 100 * KIB);
}

CASE(malloc_info_and_malloc_stats_print_the_heaps_size) {
    char text[16384] = "", wanted[100];
    FILE *file = tmpfile();
    EXPECT_EQ(setvbuf(file, NULL, _IONBF, 0), 0);
    EXPECT_EQ(malloc_info(1, file), EINVAL);
    EXPECT_EQ(malloc_info(0, file), 0);
    EXPECT(dup2(fileno(file), STDERR_FILENO) >= 0);
    malloc_stats();
    EXPECT(pread(fileno(file), text, sizeof text - 1, 0) > 0);
    EXPECT(strstr(text, "<malloc version=\"1\">\n<heap nr=\"0\">\n") == text && strstr(text, "</malloc>\nArena 0:\n"));
    snprintf(wanted, sizeof wanted, "<system type=\"current\" size=\"%zu\"/>", mallinfo2().arena);
    EXPECT(strstr(text, wanted));
    snprintf(wanted, sizeof wanted, "in use bytes     = %10zu\n", mallinfo2().uordblks);
    EXPECT(strstr(text, wanted));
}
