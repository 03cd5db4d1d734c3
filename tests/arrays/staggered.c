/* Equal arrays start at different offsets in a page, so that a loop over many of them uses many cache sets. */
#include "arrays.h"

#include <malloc.h>
#include <string.h>

enum { ARRAYS = 38 };

/* The alignment decides how many offsets there can be. Half of those are used, as by chance, and none is crowded. */
static void expect_spread(char *const arrays[ARRAYS], size_t way) {
    size_t step = way > CACHE_LINE ? way : CACHE_LINE, places = WAY / step;
    size_t sharing[WAY / CACHE_LINE] = {0}, used = 0, most_sharing = 0;
    for (size_t i = 0; i < ARRAYS; i++) {
        size_t count = ++sharing[(uintptr_t)arrays[i] % WAY / step];
        used += count == 1;
        if (count > most_sharing) most_sharing = count;
    }
    EXPECT_THAT(2 * used, >=, places < ARRAYS ? places : ARRAYS);
    EXPECT_THAT(most_sharing, <=, ARRAYS / places + ARRAYS / 8 + 1);
}

/* The second generation is made of the first one's memory. */
static void expect_each_way_to_spread(size_t size) {
    for (size_t i = 0; i < COUNT(ways_to_ask); i++) {
        for (int generation = 0; generation < 2; generation++) {
            char *arrays[ARRAYS];
            for (size_t j = 0; j < ARRAYS; j++) arrays[j] = new_array(size, ways_to_ask[i]);
            expect_spread(arrays, ways_to_ask[i]);
            for (size_t j = 0; j < ARRAYS; j++) free(arrays[j]);
        }
    }
}

CASE(arrays_of_whole_pages_are_spread) {
    for (size_t i = 0; i < COUNT(whole_pages); i++) expect_each_way_to_spread(whole_pages[i]);
}

CASE(arrays_that_would_round_up_to_whole_pages_are_spread) {
    const size_t doubles[] = {510, 1000, 2000, 4000, 8100, 20000, 50000, 1000000, 5000000};
    for (size_t i = 0; i < COUNT(doubles); i++) expect_each_way_to_spread(doubles[i] * sizeof(double));
}

CASE(an_alignment_of_a_page_or_more_is_kept) {
    for (size_t i = 0; i < COUNT(whole_pages); i++)
        for (size_t alignment = WAY; alignment <= 2 * MIB; alignment *= 8)
            for (int count = 0; count < 3; count++) new_array(whole_pages[i], alignment);
}

/* Each generation finds the last one's bytes, at other offsets. */
CASE(every_usable_byte_is_the_arrays_own_and_calloc_clears_what_was_asked) {
    for (size_t i = 0; whole_pages[i] <= 256 * KIB; i++) {
        for (size_t way = COUNT(ways_to_ask); way--;) {
            char *arrays[ARRAYS];
            for (size_t j = 0; j < ARRAYS; j++) {
                arrays[j] = new_array(whole_pages[i], ways_to_ask[way]);
                EXPECT(ways_to_ask[way] != BY_CALLOC || all_bytes_are(arrays[j], whole_pages[i], 0));
                EXPECT_THAT(malloc_usable_size(arrays[j]), >=, whole_pages[i]);
                memset(arrays[j], (int)j + 1, malloc_usable_size(arrays[j]));
            }
            for (size_t j = 0; j < ARRAYS; j++) {
                EXPECT(all_bytes_are(arrays[j], malloc_usable_size(arrays[j]), j + 1));
                free(arrays[j]);
            }
        }
    }
}

CASE(realloc_keeps_the_bytes_of_a_staggered_array) {
    const size_t sizes[] = {8 * KIB, 200 * KIB, 3 * MIB, 70 * MIB, 140 * MIB, MIB, 128 * KIB, 4 * KIB};
    uint64_t *arrays[3] = {NULL};
    size_t old_words = 0;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t words = sizes[i] / sizeof(uint64_t), kept = words < old_words ? words : old_words;
        case_context("%zu bytes", sizes[i]);
        for (size_t j = 0; j < COUNT(arrays); j++) {
            EXPECT(arrays[j] = realloc(arrays[j], sizes[i]));
            for (size_t word = 0; word < kept; word++) EXPECT_EQ(arrays[j][word], word * 3 + j);
            for (size_t word = kept; word < words; word++) arrays[j][word] = word * 3 + j;
        }
        old_words = words;
    }
}
