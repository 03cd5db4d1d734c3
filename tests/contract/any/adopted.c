/* Adopted memory that a device really moves data through. */
#include "adopting.h"

#include <sys/shm.h>
#include <unistd.h>

static char *map_file(int file, void *place, size_t length) {
    char *start = mmap(place, length, PROT_READ | PROT_WRITE, MAP_SHARED | (place ? MAP_FIXED : 0), file, 0);
    EXPECT(start != MAP_FAILED);
    return start;
}

static char *map_memfd(void *place, size_t length) {
    int file = memfd_create("segment", MFD_CLOEXEC);
    EXPECT_EQ(ftruncate(file, length), 0);
    char *start = map_file(file, place, length);
    close(file);
    return start;
}

static void expect_cached_until_disowned(struct rig rig, char *segment, size_t length) {
    uint64_t before = stats_of(rig).registrations;
    EXPECT_OK(rdmalloc_adopt(segment, length, NULL));
    for (size_t at = 0; at < length; at += length / 16) expect_transfers(rig, segment + at, length / 16);
    EXPECT_EQ(stats_of(rig).registrations, before + 1);
    rdmalloc_keys keys = keys_of(rig, segment, 1, LOCAL);
    EXPECT_OK(rdmalloc_disown(segment));
    EXPECT_EQ(stats_of(rig).regions, 0);
    EXPECT(!key_opens(rig, &keys, segment));
}

POLICY_CASE(a_memfd_is_cached_until_it_is_disowned) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    char *segment = map_memfd(NULL, MIB);
    expect_cached_until_disowned(rig, segment, MIB);
    /* Other pages at the same address. */
    expect_cached_until_disowned(rig, map_memfd(segment, MIB), MIB);
}

CASE(a_system_v_segment_is_cached_until_it_is_disowned) {
    int id = shmget(IPC_PRIVATE, MIB, 0600);
    if (id < 0) case_skip("there is no System V shared memory: %s", strerror(errno));
    char *segment = shmat(id, NULL, 0);
    EXPECT(!shmctl(id, IPC_RMID, NULL) && segment != (char *)-1);
    expect_cached_until_disowned(OPEN_RIG(), segment, MIB);
}

static void write_sevens(void *segment) { memset(segment, 7, MIB); }

CASE(the_device_sees_what_another_process_writes_to_a_shared_segment) {
    struct rig rig = OPEN_RIG();
    char *segment = map_memfd(NULL, MIB);
    EXPECT_OK(rdmalloc_adopt(segment, MIB, NULL));
    expect_transfers(rig, segment, MIB);
    in_a_child(write_sevens, segment);
    rdmalloc_keys keys = keys_of(rig, segment, MIB, LOCAL);
    EXPECT(device_sees(rig, &keys, segment, MIB, 7));
}

CASE(no_key_opens_the_bytes_beside_an_adopted_range) {
    struct rig rig = OPEN_RIG();
    char *start = map_memfd(NULL, MIB) + 100, *end = start + 300000;
    EXPECT_OK(rdmalloc_adopt(start, end - start, NULL));
    rdmalloc_lease lease = lease_of(rig, start + 5000, 1, LOCAL);
    EXPECT(key_opens(rig, &lease.keys, start) && key_opens(rig, &lease.keys, end - 1));
    EXPECT(lease.keys.addr == start && lease.keys.length == (size_t)(end - start));
    EXPECT(!key_opens(rig, &lease.keys, end));
}

static int generation_of(void *generation, const void *addr, uint64_t *identity) {
    (void)addr;
    *identity = *(uint64_t *)generation;
    return 0;
}

CASE(new_pages_under_a_new_identity_are_what_the_device_sees) {
    struct rig rig = OPEN_RIG();
    char *segment = map_memfd(NULL, MIB);
    uint64_t generation = 0;
    EXPECT_OK(rdmalloc_adopt(segment, MIB, ADOPT_OPTIONS(.identity = generation_of, .context = &generation)));
    while (generation < 4) {
        for (int again = 0; again < 3; again++) expect_transfers(rig, segment, MIB);
        EXPECT_EQ(stats_of(rig).registrations, ++generation);
        EXPECT_EQ(stats_of(rig).regions, 1);
        map_memfd(segment, MIB);
    }
}

CASE(neighbours_transfer_through_regions_that_do_not_overlap) {
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_NO_OVERLAP);
    static char in_bss[5000];
    char on_stack[5000];
    FOR_EACH_SIZE(size) {
        char *block = malloc(size), *neighbour = malloc(size);
        rdmalloc_lease lease = lease_of(rig, neighbour, size, 0);
        expect_transfers(rig, block, size);
        free(neighbour);
        expect_transfers(rig, block, size);
        rdmalloc_release(&lease);
        free(block);
        malloc_trim(0);
    }
    expect_transfers(rig, in_bss, sizeof in_bss);
    expect_transfers(rig, on_stack, sizeof on_stack);
}
