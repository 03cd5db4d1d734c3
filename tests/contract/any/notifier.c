/* The kernel notifier: the program's own mappings are cached, and never go stale. */
#include "rig.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LENGTH (256 * KIB)

static struct rig open_watching(uint32_t reuse) {
    struct rig rig = {.device = device_create()};
    need_userfaultfd();
    EXPECT_OK(device_open_domain(rig.device, OPTIONS(.reuse = reuse, .flags = RDMALLOC_NOTIFIER), &rig.domain));
    return rig;
}

POLICY_CASE(a_private_anonymous_mapping_is_cached) {
    struct rig rig = open_watching(reuse);
    FOR_EACH_SIZE(size) {
        char *pages = map_pages(NULL, size);
        uint64_t registrations = stats_of(rig).registrations;
        for (int round = 0; round < 3; round++) expect_transfers(rig, pages, size);
        EXPECT_EQ(stats_of(rig).registrations, registrations + 1);
    }
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

enum change { UNMAP, RAW_UNMAP, DISCARD, RAW_DISCARD, MAP_OVER, RAW_MAP_OVER, MOVE_AWAY, MOVE_ONTO, SHRINK, CHANGES };

/* Leaves other pages at the same address. Those that unmap first could lose the address to another thread. */
static void replace_pages(char *start, size_t length, enum change change) {
    enum { MOVE = MREMAP_MAYMOVE | MREMAP_FIXED, FIXED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED };
    char *spare = map_pages(NULL, length);
    switch (change) {
    case UNMAP:
        EXPECT_EQ(munmap(start, length), 0);
        break;
    case RAW_UNMAP:
        EXPECT_EQ(syscall(SYS_munmap, start, length), 0);
        break;
    case DISCARD:
        EXPECT_EQ(madvise(start, length, MADV_DONTNEED), 0);
        break;
    case RAW_DISCARD:
        EXPECT_EQ(syscall(SYS_madvise, start, length, MADV_DONTNEED), 0);
        break;
    case MAP_OVER:
        map_pages(start, length);
        break;
    case RAW_MAP_OVER:
        EXPECT_EQ(syscall(SYS_mmap, start, length, PROT_READ | PROT_WRITE, FIXED, -1L, 0L), start);
        break;
    case MOVE_AWAY:
        EXPECT(mremap(start, length, length, MOVE, spare) == spare);
        break;
    case MOVE_ONTO:
        EXPECT(mremap(spare, length, length, MOVE, start) == start);
        return;
    default:
        EXPECT(mremap(start, length, length / 2, 0) == start);
    }
    if (change == UNMAP || change == RAW_UNMAP || change == MOVE_AWAY) map_pages(start, length);
    if (change == SHRINK) map_pages(start + length / 2, length / 2);
    munmap(spare, length);
}

POLICY_CASE(no_change_to_a_mapping_leaves_a_stale_key) {
    struct rig rig = open_watching(reuse);
    for (int change = 0; change < CHANGES; change++) {
        case_context("change %d", change);
        char *pages = map_pages(NULL, LENGTH);
        expect_transfers(rig, pages, LENGTH);
        replace_pages(pages, LENGTH, change);
        expect_transfers(rig, pages, LENGTH);
        replace_pages(pages + LENGTH / 2, LENGTH / 2, change);
        expect_transfers(rig, pages, LENGTH);
    }
}

CASE(all_else_stays_uncached) {
    struct rig rig = open_watching(KEEP);
    int file = memfd_create("mapped", 0);
    EXPECT_EQ(ftruncate(file, LENGTH), 0);
    char *places[] = {mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
                      mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0),
                      mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0)};
    for (size_t i = 0; i < COUNT(places); i++) {
        case_context("mapping %zu", i);
        expect_transfers(rig, places[i], LENGTH);
        EXPECT_EQ(stats_of(rig).regions, 0);
    }
}

CASE(an_unmapped_region_is_deregistered) {
    struct rig rig = open_watching(KEEP);
    char *pages = map_pages(NULL, LENGTH);
    expect_transfers(rig, pages, LENGTH);
    munmap(pages, LENGTH);
    EXPECT_SOON(!rdmalloc_domain_progress(rig.domain) && !stats_of(rig).regions);
}

static struct rig shared;
static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;

/* The kernel gives each thread the address that another has just unmapped, before that one's event is read. */
static void *map_send_and_unmap(void *unused) {
    for (int round = 0; round < 150; round++) {
        char *pages = map_pages(NULL, TRANSFER_LIMIT);
        for (int value = 1; value <= 2; value++) {
            mark(pages, TRANSFER_LIMIT, round + value * 100);
            rdmalloc_lease lease = lease_of(shared, pages, TRANSFER_LIMIT, LOCAL);
            pthread_mutex_lock(&device_lock);
            EXPECT(device_sees(shared, &lease.keys, pages, TRANSFER_LIMIT, round + value * 100));
            pthread_mutex_unlock(&device_lock);
            rdmalloc_release(&lease);
            if (value == 1) madvise(pages, TRANSFER_LIMIT, MADV_DONTNEED);
        }
        munmap(pages, TRANSFER_LIMIT);
    }
    return unused;
}

CASE(threads_that_share_addresses_never_get_a_stale_key) {
    shared = open_watching(KEEP);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++)
        EXPECT_EQ(pthread_create(&threads[i], NULL, map_send_and_unmap, NULL), 0);
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    EXPECT_OK(rdmalloc_domain_close(shared.domain));
}

static _Atomic bool discarding;

static void *discard_once(void *pages) {
    madvise(pages, LENGTH, MADV_DONTNEED);
    discarding = false;
    return NULL;
}

/* The event comes before the pages go, so a region made between the two holds the old ones. */
CASE(an_acquire_during_madvise_leaves_no_stale_key_behind) {
    struct rig rig = open_watching(KEEP);
    char *pages = map_pages(NULL, LENGTH);
    for (int round = 0; round < 60; round++) {
        pthread_t thread;
        expect_transfers(rig, pages, LENGTH);
        discarding = true;
        EXPECT_EQ(pthread_create(&thread, NULL, discard_once, pages), 0);
        while (discarding) keys_of(rig, pages, LENGTH, LOCAL);
        pthread_join(thread, NULL);
    }
    expect_transfers(rig, pages, LENGTH);
}

CASE(progress_is_needed_only_after_an_unmap) {
    struct rig rig = open_watching(KEEP), unwatching = open_rig(NULL);
    char *pages = map_pages(NULL, LENGTH);
    keys_of(rig, pages, LENGTH, LOCAL);
    EXPECT(!rdmalloc_domain_needs_progress(rig.domain));
    munmap(pages, LENGTH);
    EXPECT_SOON(rdmalloc_domain_needs_progress(rig.domain) || !stats_of(rig).regions);
    EXPECT(!rdmalloc_domain_needs_progress(unwatching.domain));
    EXPECT_SOON(!rdmalloc_domain_progress(rig.domain) && !rdmalloc_domain_needs_progress(rig.domain));
}
