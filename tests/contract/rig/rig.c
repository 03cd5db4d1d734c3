#include "rig.h"

#include <pthread.h>

#include <stdio.h>
#include <sys/mman.h>

size_t next_size(size_t after, size_t below) {
    static const size_t all[] = {1, 24, 1000, 4096, 5000, 70000, LARGE - 1, LARGE, MIB + 17, 5 * MIB, 40 * MIB, 0};
    static const size_t few[] = {24, 5000, LARGE, MIB + 17, 0};
    const size_t *size = getenv("FEW_SIZES") ? few : all;
    while (*size && *size <= after) size++;
    if (!*size || *size >= below) return 0;
    case_context("blocks of %zu bytes", *size);
    return *size;
}

/* There is no call that clears the text, so an unrelated error replaces it. */
static __thread char stale_error[512];

void forget_last_error(void) {
    EXPECT_EQ(rdmalloc_set("RDMALLOC_NO_SUCH_SETTING", "1"), ENOENT);
    snprintf(stale_error, sizeof stale_error, "%s", rdmalloc_last_error());
}

bool last_error_has(const char *word) {
    const char *text = rdmalloc_last_error();
    return *text && strcmp(text, stale_error) && strcasestr(text, word);
}

struct rig open_rig(const rdmalloc_options *options) {
    struct rig rig = {.device = device_create()};
    EXPECT(rdmalloc_is_live());
    EXPECT_OK(device_open_domain(rig.device, options, &rig.domain));
    return rig;
}

rdmalloc_domain_stats stats_of(struct rig rig) {
    rdmalloc_domain_stats stats = {.size = sizeof stats};
    EXPECT_OK(rdmalloc_domain_get_stats(rig.domain, &stats));
    return stats;
}

rdmalloc_stats heap_stats(void) {
    rdmalloc_stats stats = {.size = sizeof stats};
    EXPECT_OK(rdmalloc_get_stats(&stats));
    return stats;
}

rdmalloc_span_info span_of(const void *addr) {
    rdmalloc_span_info info = {.size = sizeof info};
    EXPECT_OK(rdmalloc_query(addr, &info));
    return info;
}

bool covers(const rdmalloc_keys *keys, const void *addr, size_t length) {
    return (uintptr_t)keys->addr <= (uintptr_t)addr && (uintptr_t)addr + length <= (uintptr_t)keys->addr + keys->length;
}

rdmalloc_lease lease_with(struct rig rig, const void *addr, size_t length, unsigned access, unsigned flags) {
    rdmalloc_lease lease;
    EXPECT_OK(flags ? rdmalloc_acquire_with(rig.domain, addr, length, access, flags, &lease)
                    : rdmalloc_acquire(rig.domain, addr, length, access, &lease));
    EXPECT(covers(&lease.keys, addr, length));
    return lease;
}

rdmalloc_lease lease_of(struct rig rig, const void *addr, size_t length, unsigned access) {
    return lease_with(rig, addr, length, access, 0);
}

rdmalloc_keys keys_of(struct rig rig, const void *addr, size_t length, unsigned access) {
    rdmalloc_lease lease = lease_of(rig, addr, length, access);
    rdmalloc_keys keys = lease.keys;
    rdmalloc_release(&lease);
    return keys;
}

bool key_opens(struct rig rig, const rdmalloc_keys *keys, const void *addr) {
    char byte;
    return device_read(rig.device, keys, addr, 1, &byte);
}

static size_t mark_length(size_t length) { return length < TRANSFER_LIMIT ? length : TRANSFER_LIMIT; }

#define FOR_EACH_MARK(at, block, length)                                                                               \
    for (char *start_ = (char *)(block), *at = start_; at; at = next_mark(start_, length, at))

static char *next_mark(char *block, size_t length, const char *after) {
    char *last = block + length - mark_length(length), *middle = block + (last - block) / 2;
    return after < middle ? middle : after < last ? last : NULL;
}

void mark(void *block, size_t length, unsigned char value) {
    FOR_EACH_MARK(at, block, length) memset(at, value, mark_length(length));
}

bool is_marked(const void *block, size_t length, unsigned char value) {
    bool marked = true;
    FOR_EACH_MARK(at, block, length) marked &= all_bytes_are(at, mark_length(length), value);
    return marked;
}

char *marked_block(size_t length, unsigned char value) {
    char *block = malloc(length);
    EXPECT(block);
    mark(block, length, value);
    return block;
}

bool device_sees(struct rig rig, const rdmalloc_keys *keys, const void *block, size_t length, unsigned char value) {
    char seen[TRANSFER_LIMIT];
    bool marked = true;
    FOR_EACH_MARK(at, block, length) {
        EXPECT(device_read(rig.device, keys, at, mark_length(length), seen));
        marked &= all_bytes_are(seen, mark_length(length), value);
    }
    return marked;
}

void device_marks(struct rig rig, const rdmalloc_keys *keys, void *block, size_t length, unsigned char value) {
    char bytes[TRANSFER_LIMIT];
    memset(bytes, value, sizeof bytes);
    FOR_EACH_MARK(at, block, length) EXPECT(device_write(rig.device, keys, at, mark_length(length), bytes));
}

void expect_transfers(struct rig rig, void *block, size_t length) {
    static __thread unsigned char value;
    mark(block, length, ++value);
    rdmalloc_lease lease = lease_of(rig, block, length, LOCAL);
    EXPECT(device_sees(rig, &lease.keys, block, length, value));
    device_marks(rig, &lease.keys, block, length, ++value);
    EXPECT(is_marked(block, length, value));
    rdmalloc_release(&lease);
}

char *allocate_over(const void *start, size_t length, size_t size) {
    /* Enough to use up the free blocks of a span, and the free spans of a small heap. */
    size_t limit = size < CERTAINLY_SMALL ? 8 + MIB / (size + 8) : 8 + 64 * MIB / size, count = 0;
    char **others = (char **)map_pages(NULL, limit * sizeof *others), *found = NULL;
    while (!found && count < limit) {
        char *block = malloc(size);
        EXPECT(block);
        if (overlap(block, size, start, length))
            found = block;
        else
            others[count++] = block;
    }
    while (count) free(others[--count]);
    munmap(others, limit * sizeof *others);
    return found;
}

char *reclaim(struct rig rig, const void *start, size_t size) {
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    char *block = allocate_over(start, size, size);
    if (!block) FAIL("freed memory was never handed out again");
    return block;
}

void expect_withheld(const void *start, size_t length) {
    EXPECT(!allocate_over(start, length, length));
    EXPECT(!allocate_over(start, length, 2000));
    EXPECT(!allocate_over(start, length, 2 * MIB));
}

void *free_it(void *block) {
    free(block);
    return NULL;
}

struct member {
    pthread_t thread;
    pthread_barrier_t *all_are_done;
    void *(*function)(void *), *job;
};

static void *work_and_wait(void *argument) {
    struct member *member = argument;
    member->function(member->job);
    pthread_barrier_wait(member->all_are_done);
    return NULL;
}

void on_threads_at_once(size_t count, void *(*function)(void *), void *jobs, size_t job_size) {
    struct member members[count];
    pthread_barrier_t all_are_done;
    pthread_barrier_init(&all_are_done, NULL, count);
    for (size_t i = 0; i < count; i++) {
        void *job = jobs ? (char *)jobs + i * job_size : NULL;
        members[i] = (struct member){.all_are_done = &all_are_done, .function = function, .job = job};
        EXPECT_EQ(pthread_create(&members[i].thread, NULL, work_and_wait, &members[i]), 0);
    }
    for (size_t i = 0; i < count; i++) pthread_join(members[i].thread, NULL);
    pthread_barrier_destroy(&all_are_done);
}
