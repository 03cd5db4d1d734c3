/* With RDMALLOC_STAGGER=off. */
#include "arrays.h"

CASE(arrays_of_whole_pages_start_at_a_page) {
    for (size_t i = 0; i < COUNT(whole_pages); i++) {
        for (size_t way = 0; way < COUNT(ways_to_ask); way++) {
            char *arrays[10];
            for (size_t j = 0; j < COUNT(arrays); j++) arrays[j] = new_array(whole_pages[i], ways_to_ask[way]);
            for (size_t j = 0; j < COUNT(arrays); j++) EXPECT_EQ((uintptr_t)arrays[j] % WAY, 0);
            for (size_t j = 0; j < COUNT(arrays); j++) free(arrays[j]);
        }
    }
}
