/* MVAPICH2's cache under the preload, in watch and in cache mode. */
#include "../verbs/fixture.h"
#include "stand_in.h"

#include <malloc.h>
#include <sys/mman.h>

static void start(void) { EXPECT(stand_in_init(open_device())); }

/* The stand-in has one region for a buffer of its own. */
static size_t made_for_messages(void) { return made() - 1; }
static size_t standing_for_messages(void) { return standing() - 1; }

static void expect_sent(char *start, unsigned char value) {
    EXPECT(device_sends(memset(start, value, LENGTH), LENGTH, stand_in_key(start, LENGTH), value));
}

static void send_from_a_mapping(unsigned char value) {
    char *mapping = map_pages(NULL, LENGTH);
    expect_sent(mapping, value);
    EXPECT_EQ(munmap(mapping, LENGTH), 0);
}

CASE(its_cache_stays_on_and_warm) {
    start();
    for (int round = 1; round <= 10; round++) {
        char *block = malloc(LENGTH);
        expect_sent(block, round);
        free(block);
    }
    EXPECT_EQ(made_for_messages(), 1);
}

CASE(it_lets_go_for_a_trim) {
    start();
    for (int round = 1; round <= 3; round++) {
        char *block = malloc(LENGTH);
        expect_sent(block, round);
        block = freed(block);
        malloc_trim(0);
        malloc_trim(0);
        EXPECT(!standing_for_messages() && !resident_bytes(block, LENGTH));
    }
}

CASE(a_programs_mappings_are_sent_right_and_do_not_stay_pinned) {
    start();
    for (int round = 1; round <= 10; round++) send_from_a_mapping(round);
    EXPECT_SOON(!standing_for_messages());
}

static void free_and_trim(void *block) {
    free(block);
    free(filled(40 * MIB, 1));
    malloc_trim(0);
}

CASE(a_child_leaves_the_parents_regions_alone) {
    start();
    char *block = malloc(LENGTH);
    expect_sent(block, 1);
    send_from_a_mapping(2);
    in_a_child(free_and_trim, block);
    expect_sent(block, 3);
}

CASE(no_queued_region_outlives_finalize) {
    start();
    send_from_a_mapping(1);
    stand_in_finalize();
    EXPECT_EQ(standing(), 0);
}

CASE(only_cache_mode_serves_its_misses) {
    char mode[16];
    EXPECT_EQ(rdmalloc_get("RDMALLOC_VERBS", mode, sizeof mode), 0);
    start();
    char *block = malloc(16 * LENGTH);
    for (int i = 0; i < 16; i++) expect_sent(block + i * LENGTH, i + 1);
    if (strcmp(mode, "cache"))
        EXPECT_EQ(made_for_messages(), 16);
    else
        EXPECT_THAT(made_for_messages(), <=, 3);
}
