/* What is freed for a thread that sleeps, is busy or has exited does not stay with it. */
#include "shapes.h"

#include <malloc.h>
#include <pthread.h>
#include <rdmalloc.h>
#include <semaphore.h>
#include <sys/resource.h>
#include <unistd.h>

#pragma weak rdmalloc_set

#define TASK (48 * MIB)

enum afterwards { SLEEPS, IS_BUSY, EXITS, OWNERS };
static const char *const names[] = {"sleeps", "is busy", "exits"};

static struct {
    size_t size;
    enum afterwards afterwards;
    void *list;
    sem_t is_done;
} task;

static void *produce(void *unused) {
    size_t size = task.size;
    enum afterwards afterwards = task.afterwards;
    task.list = fill(size, TASK);
    sem_post(&task.is_done);
    while (afterwards == SLEEPS) pause();
    for (; afterwards == IS_BUSY; sleep_ms(1)) free(malloc(size));
    return unused;
}

/* Has a new thread allocate, and frees all of it on this one. */
static void free_for_a_thread_that(enum afterwards afterwards, size_t size) {
    pthread_attr_t attributes;
    pthread_t thread;
    case_context("%zu bytes, for a thread that %s", size, names[afterwards]);
    task.size = size, task.afterwards = afterwards;
    EXPECT(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, 256 * KIB));
    EXPECT(!sem_init(&task.is_done, 0, 0) && !pthread_create(&thread, &attributes, produce, NULL));
    EXPECT(!sem_wait(&task.is_done) && (afterwards != EXITS || !pthread_join(thread, NULL)));
    free_all(task.list);
}

static void in_every_way(void (*then)(size_t resident_before)) {
    size_t before = resident();
    for (enum afterwards afterwards = 0; afterwards < OWNERS; afterwards++)
        for (size_t size = 200; size < 4 * MIB; size *= 70) free_for_a_thread_that(afterwards, size), then(before);
}

static void expect_a_trim_to_reach_it(size_t before) {
    malloc_trim(0);
    /* A busy thread may be in the middle of releasing some of it. */
    EXPECT_SOON(resident() < before + 8 * MIB);
}

CASE(it_is_trimmed) {
    EXPECT_EQ(rdmalloc_set("RDMALLOC_DECAY", "never"), 0);
    in_every_way(expect_a_trim_to_reach_it);
}

static void expect_other_sizes_to_reuse_it(size_t before) {
    for (size_t size = 1000; size < 4 * MIB; size *= 2000) free_all(fill(size, TASK));
    EXPECT_THAT(status_bytes("VmHWM"), <, before + 2 * TASK);
}

CASE(it_is_reused) { in_every_way(expect_other_sizes_to_reuse_it); }

static void expect_it_to_decay(size_t before) { EXPECT_SOON((free(malloc(100)), resident() < before + 8 * MIB)); }

CASE(it_decays) {
    EXPECT_EQ(rdmalloc_set("RDMALLOC_DECAY", "50ms"), 0);
    in_every_way(expect_it_to_decay);
}

static void expect_room_for_a_large_block(size_t before) {
    (void)before;
    void *block = malloc(TASK / 2);
    EXPECT(block);
    free(block);
}

CASE(it_does_not_use_up_a_limited_address_space) {
    rlim_t limit = status_bytes("VmSize") + 3 * TASK;
    EXPECT_EQ(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}), 0);
    in_every_way(expect_room_for_a_large_block);
}

static pthread_barrier_t has_worked;

enum { ARRAYS = 4, ARRAY = 6 * MIB };

static void *take_a_turn_with_arrays(void *unused) {
    void *arrays[ARRAYS];
    for (int call = 0; call < 3; call++) {
        for (int i = 0; i < ARRAYS; i++) arrays[i] = written(ARRAY);
        for (int i = 0; i < ARRAYS; i++) free(arrays[i]);
    }
    for (pthread_barrier_wait(&has_worked);; pause()) continue;
    return unused;
}

CASE(threads_that_take_turns_pass_their_work_arrays_on) {
    size_t before = resident();
    pthread_barrier_init(&has_worked, NULL, 2);
    for (int turn = 0; turn < 32; turn++) {
        pthread_t thread;
        EXPECT_EQ(pthread_create(&thread, NULL, take_a_turn_with_arrays, NULL), 0);
        pthread_barrier_wait(&has_worked);
    }
    EXPECT(status_bytes("VmHWM") < before + (ARRAYS + 2) * ARRAY);
}

static void *take_turns_with_arrays(void *turn) {
    for (;; pthread_barrier_wait(&has_worked)) {
        EXPECT(!sem_wait(turn));
        for (int call = 0; call < 50; call++) free_all(fill(MIB, ARRAYS * MIB));
    }
    return NULL;
}

/* Each has lost its arrays and needed them again, which protects them only for a moment. */
CASE(threads_that_take_turns_again_and_again_pass_them_on_too) {
    enum { THREADS = 12 };
    static sem_t turns[THREADS];
    size_t before = resident();
    pthread_t thread;
    EXPECT_EQ(pthread_barrier_init(&has_worked, NULL, 2), 0);
    for (size_t i = 0; i < THREADS; i++)
        EXPECT(!sem_init(&turns[i], 0, 0) && !pthread_create(&thread, NULL, take_turns_with_arrays, &turns[i]));
    for (size_t i = 0; i < 3 * THREADS; i++) {
        EXPECT(!sem_post(&turns[i % THREADS]));
        pthread_barrier_wait(&has_worked);
        sleep_ms(40);
    }
    EXPECT_THAT(status_bytes("VmHWM"), <, before + THREADS / 2 * ARRAYS * MIB);
}

static void *repeat_a_batch_of_arrays(void *seed) {
    uint64_t state = (uintptr_t)seed;
    char *arrays[100];
    for (int call = 0; call < 60; call++) {
        for (size_t i = 0; i < COUNT(arrays); i++) {
            size_t size = 4 * KIB + next_random(&state) % (96 * KIB);
            arrays[i] = malloc(size);
            for (size_t at = 0; at < size; at += 4 * KIB) arrays[i][at] = 1;
        }
        for (size_t i = 0; i < COUNT(arrays); i++) free(arrays[i]);
    }
    for (pthread_barrier_wait(&has_worked);; pause()) continue;
    return NULL;
}

/* A batch is 5 MiB. An array in a sleeper's bin would keep its whole span, and the heap would grow by a huge page
 * whenever the few threads that still cache spans were not next in turn. */
CASE(many_threads_that_sleep_after_batches_of_arrays_keep_little) {
    size_t before = resident();
    pthread_t thread;
    EXPECT_EQ(pthread_barrier_init(&has_worked, NULL, 2), 0);
    for (size_t turn = 0; turn < 128; turn++) {
        EXPECT(!pthread_create(&thread, NULL, repeat_a_batch_of_arrays, (void *)turn));
        pthread_barrier_wait(&has_worked);
    }
    EXPECT_THAT(status_bytes("VmHWM"), <, before + 60 * MIB);
}

static void *use_one_block_at_a_time(void *seed) {
    uint64_t state = (uintptr_t)seed;
    for (int call = 0; call < 2000; call++) free(written(16 + next_random(&state) % 100000));
    for (pthread_barrier_wait(&has_worked);; pause()) continue;
    return NULL;
}

CASE(a_thread_that_has_used_every_size_keeps_little) {
    enum { THREADS = 64 };
    size_t before = resident();
    pthread_t thread;
    EXPECT_EQ(pthread_barrier_init(&has_worked, NULL, THREADS + 1), 0);
    for (size_t i = 0; i < THREADS; i++) EXPECT(!pthread_create(&thread, NULL, use_one_block_at_a_time, (void *)i));
    pthread_barrier_wait(&has_worked);
    malloc_trim(0);
    EXPECT_THAT(resident(), <, before + 8 * MIB + THREADS * 64 * page_size());
}

static void *use_small_and_large_sizes(void *seed) {
    uint64_t state = (uintptr_t)seed;
    for (int call = 0; call < 200; call++) {
        size_t least = (size_t)64 << next_random(&state) % 10;
        free(written(least + next_random(&state) % least));
    }
    pthread_barrier_wait(&has_worked);
    return NULL;
}

/* A short block must not keep a span whose other pages an array has made resident. */
CASE(generations_of_threads_need_no_more_than_the_first) {
    enum { THREADS = 200 };
    size_t before = resident();
    pthread_t threads[THREADS];
    EXPECT_EQ(pthread_barrier_init(&has_worked, NULL, THREADS), 0);
    for (size_t first = 0; first < 8 * THREADS; first += THREADS) {
        for (size_t i = 0; i < THREADS; i++)
            EXPECT(!pthread_create(&threads[i], NULL, use_small_and_large_sizes, (void *)(first + i)));
        for (size_t i = 0; i < THREADS; i++) EXPECT(!pthread_join(threads[i], NULL));
    }
    EXPECT_THAT(status_bytes("VmHWM"), <, before + THREADS * 128 * page_size());
}

static void *alternate_short_blocks_and_arrays(void *has_moved) {
    for (size_t size = 16; size <= 256; size += 16) free(malloc(size));
    uintptr_t first = 0;
    for (int round = 0; round < 4; round++) {
        char *pair[] = {written(3500), written(3500)};
        if (!first) first = (uintptr_t)pair[0];
        for (size_t i = 0; i < COUNT(pair); i++) {
            *(bool *)has_moved |= (uintptr_t)pair[i] / (64 * KIB) != first / (64 * KIB);
            free(pair[i]);
        }
        EXPECT(written(40 * KIB));
    }
    for (pthread_barrier_wait(&has_worked);; pause()) continue;
    return NULL;
}

/* Later threads have next to no room in their bins. Their first span of a size is all but untouched, and the next one
 * that they got would be resident. */
CASE(a_size_that_is_little_used_stays_on_its_first_span) {
    static bool has_moved;
    pthread_t thread;
    EXPECT_EQ(pthread_barrier_init(&has_worked, NULL, 2), 0);
    for (int turn = 0; turn < 12; turn++) {
        EXPECT(!pthread_create(&thread, NULL, alternate_short_blocks_and_arrays, &has_moved));
        pthread_barrier_wait(&has_worked);
    }
    EXPECT(!has_moved);
}

/* Each size stays in use a little, so its bin never looks idle. */
CASE(a_busy_thread_does_not_hoard_what_comes_home) {
    size_t before = resident();
    for (size_t size = 64; size <= 2 * KIB; size *= 2) {
        void *list = NULL;
        for (size_t i = 0; i < TASK / size; i++) {
            void **block = written(size);
            *block = list, list = block;
            for (size_t old = 64; i % (MIB / size) == 0 && old < size; old *= 2) EXPECT(malloc(old));
        }
        on_another_thread(free_all, list);
    }
    EXPECT_THAT(status_bytes("VmHWM"), <, before + TASK * 3 / 2);
}
