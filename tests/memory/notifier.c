/* The notifier, with its reader held up at each point where an event can be late. */
#include "kernel.h"
#include "rig.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LENGTH (64 * KIB)

static struct rig rig;
static char *pages;

static bool is_cached(char *start, size_t length) {
    expect_transfers(rig, start, length);
    uint64_t registrations = stats_of(rig).registrations;
    expect_transfers(rig, start, length);
    return stats_of(rig).registrations == registrations;
}

static void watch_new_pages(void) {
    rig.device = device_create();
    need_userfaultfd();
    EXPECT_OK(device_open_domain(rig.device, OPTIONS(.flags = RDMALLOC_NOTIFIER), &rig.domain));
    EXPECT(is_cached(pages = map_pages(NULL, LENGTH), LENGTH));
}

static void *unmap(void *unused) {
    EXPECT_EQ(munmap(pages, LENGTH), 0);
    return unused;
}

CASE(an_address_is_mapped_again_before_its_event_is_read) {
    enum { FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE };
    pthread_t thread;
    watch_new_pages();
    kernel.holds_before_read = true;
    EXPECT_EQ(pthread_create(&thread, NULL, unmap, NULL), 0);
    EXPECT_SOON(mmap(pages, LENGTH, PROT_READ | PROT_WRITE, FLAGS, -1, 0) == pages);
    expect_transfers(rig, pages, LENGTH);
    kernel.holds_before_read = false;
    pthread_join(thread, NULL);
    EXPECT(is_cached(pages, LENGTH));
}

static void *let_the_reader_go_soon(void *unused) {
    sleep_ms(100);
    kernel.holds_after_read = false;
    return unused;
}

CASE(an_event_is_read_and_not_yet_posted) {
    pthread_t thread;
    watch_new_pages();
    kernel.holds_after_read = true;
    map_pages(pages, LENGTH);
    EXPECT_EQ(pthread_create(&thread, NULL, let_the_reader_go_soon, NULL), 0);
    EXPECT(is_cached(pages, LENGTH));
}

CASE(a_page_fault_does_not_wait_for_the_reader) {
    watch_new_pages();
    char *sparse = map_pages(NULL, 4 * MIB);
    EXPECT(is_cached(sparse, 1));
    kernel.holds_before_read = true;
    memset(sparse + MIB, 1, MIB);
    int zeros = open("/dev/zero", O_RDONLY);
    EXPECT_EQ(read(zeros, sparse + 3 * MIB, MIB), MIB);
}

/* Nothing tells when a discard has ended, so no region may be kept over one. */
CASE(discarded_memory_is_cached_again_only_once_it_is_mapped_anew) {
    watch_new_pages();
    char *both = map_pages(NULL, 2 * LENGTH);
    for (int round = 0; round < 100; round++) {
        EXPECT(is_cached(both, 2 * LENGTH));
        EXPECT_EQ(madvise(both, LENGTH, round % 2 ? MADV_FREE : MADV_DONTNEED), 0);
        EXPECT(!is_cached(both, LENGTH) && is_cached(both + LENGTH, LENGTH));
        map_pages(both, 2 * LENGTH);
    }
}

CASE(pages_that_move_and_leave_their_mapping_behind_are_heard) {
    watch_new_pages();
    EXPECT(mremap(pages, LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL) != MAP_FAILED);
    EXPECT(is_cached(pages, LENGTH));
}

CASE(a_mapping_that_was_acquired_in_part_can_still_be_remapped) {
    watch_new_pages();
    char *whole = map_pages(NULL, 8 * LENGTH);
    EXPECT(is_cached(whole + LENGTH, LENGTH));
    EXPECT((whole = mremap(whole, 8 * LENGTH, 64 * LENGTH, MREMAP_MAYMOVE)) != MAP_FAILED);
    EXPECT(is_cached(whole + LENGTH, LENGTH));
}

static void overflow_the_inbox(bool discards) {
    enum { EVENTS = 2500 };
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    watch_new_pages();
    char *many = map_pages(NULL, EVENTS * page_size());
    EXPECT(is_cached(many, 1));
    for (char *page = many; page < many + EVENTS * page_size(); page += page_size())
        EXPECT_EQ(discards ? madvise(page, page_size(), MADV_DONTNEED) : munmap(page, page_size()), 0);
    EXPECT(discards ? !madvise(pages, LENGTH, MADV_DONTNEED) : map_pages(pages, LENGTH) == pages);
    EXPECT(rdmalloc_domain_needs_progress(rig.domain));
    EXPECT_EQ(is_cached(pages, LENGTH), !discards);
    EXPECT(is_cached(map_pages(NULL, LENGTH), LENGTH));
}

CASE(an_unmap_is_heard_among_more_than_the_inbox_holds) { overflow_the_inbox(false); }
CASE(a_discard_is_heard_among_more_than_the_inbox_holds) { overflow_the_inbox(true); }

CASE(an_unmap_that_is_not_yet_heard_misleads_no_acquire_in_the_heap) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    watch_new_pages();
    char *block = malloc(256 * MIB), *place = (char *)((uintptr_t)block + MIB);
    keys_of(rig, place, LENGTH, LOCAL);
    free(block);
    malloc_trim(0);
    EXPECT(is_cached(map_pages(place, LENGTH), LENGTH));
    EXPECT_EQ(munmap(place, LENGTH), 0);
    EXPECT(overlap(malloc(256 * MIB), 256 * MIB, place, LENGTH));
    expect_transfers(rig, place, LENGTH);
}

CASE(a_remote_key_covers_exactly_the_bytes_asked) {
    watch_new_pages();
    keys_of(rig, pages, LENGTH, REMOTE);
    rdmalloc_keys keys = keys_of(rig, pages + 10, 20, REMOTE);
    EXPECT(keys.addr == pages + 10 && keys.length == 20);
}

CASE(the_main_stack_and_a_range_across_blocks_stay_uncached) {
    char on_stack[100], *block = malloc(100);
    watch_new_pages();
    EXPECT(!is_cached(on_stack, sizeof on_stack));
    rdmalloc_span_info span = span_of(block);
    keys_of(rig, span.span, span.span_length, LOCAL);
    EXPECT_EQ(span_of(block).regions, 0);
}

CASE(a_mapping_that_the_program_watches_itself_stays_uncached) {
    watch_new_pages();
    char *own = map_pages(NULL, LENGTH);
    int descriptor = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    struct uffdio_register request = {.range = {(uintptr_t)own, LENGTH}, .mode = UFFDIO_REGISTER_MODE_WP};
    EXPECT(!ioctl(descriptor, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}));
    EXPECT(!ioctl(descriptor, UFFDIO_REGISTER, &request));
    EXPECT(!is_cached(own, LENGTH));
}

CASE(an_older_kernel_lists_its_mappings_as_text) {
    kernel.lacks_mapping_query = true;
    watch_new_pages();
    map_pages(pages + LENGTH / 2, LENGTH / 2);
    EXPECT(is_cached(pages, LENGTH));
    EXPECT(!is_cached(mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), LENGTH));
}

CASE(a_sandbox_that_forbids_userfaultfd_is_named) {
    rdmalloc_domain *domain;
    kernel.userfaultfd_error = EPERM;
    EXPECT_ERROR(device_open_domain(device_create(), OPTIONS(.flags = RDMALLOC_NOTIFIER), &domain), ENOTSUP, "sandbox");
}

CASE(a_sandbox_that_closes_later_blocks_no_unmap) {
    watch_new_pages();
    char *more = map_pages(NULL, LENGTH);
    EXPECT(is_cached(more, LENGTH));
    kernel.forbids_ioctl_and_fstat = true;
    EXPECT(!is_cached(pages, LENGTH));
    unmap(NULL);
    EXPECT_EQ(munmap(more, LENGTH), 0);
}

static void watch_in_the_child(void *inherited) {
    EXPECT_EQ(fcntl(kernel.descriptor, F_GETFD), -1);
    EXPECT_EQ(munmap(inherited, LENGTH), 0);
    watch_new_pages();
    EXPECT(is_cached(map_pages(pages, LENGTH), LENGTH));
}

CASE(the_descriptor_reaches_no_child) {
    watch_new_pages();
    EXPECT_EQ(fcntl(kernel.descriptor, F_GETFD), FD_CLOEXEC);
    in_a_child(watch_in_the_child, pages);
    uint64_t registrations = stats_of(rig).registrations;
    expect_transfers(rig, pages, LENGTH);
    EXPECT_EQ(stats_of(rig).registrations, registrations);
}

CASE(a_program_that_closes_the_descriptor_loses_only_the_caching) {
    int ends[2];
    char byte;
    watch_new_pages();
    EXPECT(!pipe2(ends, O_NONBLOCK) && dup2(ends[0], kernel.descriptor) >= 0 && write(ends[1], "x", 1) == 1);
    EXPECT(!is_cached(map_pages(pages, LENGTH), LENGTH));
    EXPECT_EQ(read(ends[0], &byte, 1), 1);
}

CASE(an_uncached_region_does_not_vouch_for_its_mapping) {
    watch_new_pages();
    /* A hole on either side keeps it from merging with a mapping that is watched. */
    char *other = map_pages(NULL, 3 * LENGTH) + LENGTH;
    EXPECT(!munmap(other - LENGTH, LENGTH) && !munmap(other + LENGTH, LENGTH));
    rdmalloc_lease exact = lease_with(rig, other, LENGTH, REMOTE, RDMALLOC_ACQUIRE_EXACT);
    expect_transfers(rig, other, LENGTH);
    EXPECT(mmap(other, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == other);
    expect_transfers(rig, other, LENGTH);
    rdmalloc_release(&exact);
}
