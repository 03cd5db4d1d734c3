/* What threads keep of their work arrays obeys the same bound, decay and trim as all other free memory, also while
 * those threads sleep. */
#include "arrays.h"

#include <malloc.h>
#include <pthread.h>
#include <rdmalloc.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 32, WORK_ARRAYS = 3 };
/* The threads' stacks, the heap's own records, and a huge page or two. */
#define OVERHEAD (8 * MIB)

static pthread_barrier_t all_threads, all_and_main;
static size_t resident_at_start;

static void *work_then_sleep(void *unused) {
    for (int call = 0; call < 5; call++) {
        char *work[WORK_ARRAYS];
        for (size_t i = 0; i < WORK_ARRAYS; i++) {
            size_t size = (i + 1) * 400000;
            EXPECT(work[i] = malloc(size));
            memset(work[i], 1, size);
        }
        /* Or threads that ran one after another could share one set of arrays. */
        pthread_barrier_wait(&all_threads);
        for (size_t i = WORK_ARRAYS; i--;) free(work[i]);
    }
    pthread_barrier_wait(&all_and_main);
    for (;;) pause();
    return unused;
}

static size_t growth(void) {
    size_t resident = status_bytes("VmRSS");
    return resident > resident_at_start ? resident - resident_at_start : 0;
}

static size_t kept_bytes(void) {
    rdmalloc_stats stats = {.size = sizeof stats};
    EXPECT_EQ(rdmalloc_get_stats(&stats), 0);
    return stats.kept_bytes;
}

static void set(const char *name, const char *value) { EXPECT_EQ(rdmalloc_set(name, value), 0); }

/* Returns when the threads have freed 73 MiB between them, and call nothing more. */
static void let_threads_work(const char *keep_bytes) {
    set("RDMALLOC_KEEP_BYTES", keep_bytes);
    set("RDMALLOC_DECAY", "never");
    resident_at_start = status_bytes("VmRSS");
    pthread_barrier_init(&all_threads, NULL, THREADS);
    pthread_barrier_init(&all_and_main, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++) {
        pthread_t thread;
        EXPECT_EQ(pthread_create(&thread, NULL, work_then_sleep, NULL), 0);
    }
    pthread_barrier_wait(&all_and_main);
}

static void let_threads_keep_everything(void) {
    let_threads_work("512 MiB");
    EXPECT_THAT(growth(), >, 70 * MIB);
    EXPECT_THAT(kept_bytes(), >, 70 * MIB);
}

CASE(all_threads_together_stay_within_the_bound) {
    let_threads_work("16 MiB");
    EXPECT_THAT(kept_bytes(), <=, 16 * MIB);
    EXPECT_THAT(growth(), <=, 16 * MIB + OVERHEAD);
}

CASE(a_bound_of_zero_keeps_nothing) {
    let_threads_work("0");
    EXPECT_THAT(growth(), <=, OVERHEAD);
}

CASE(a_trim_reaches_sleeping_threads) {
    let_threads_keep_everything();
    EXPECT_EQ(malloc_trim(0), 1);
    EXPECT_THAT(growth(), <=, OVERHEAD);
}

CASE(the_background_thread_lets_sleeping_threads_arrays_decay) {
    let_threads_keep_everything();
    set("RDMALLOC_DECAY", "100 ms");
    set("RDMALLOC_BACKGROUND", "on");
    EXPECT_SOON(growth() <= OVERHEAD);
}

CASE(a_working_thread_lets_sleeping_threads_arrays_decay) {
    let_threads_keep_everything();
    set("RDMALLOC_BACKGROUND", "off");
    set("RDMALLOC_DECAY", "100 ms");
    for (int tries = 0; growth() > OVERHEAD; sleep_ms(5)) {
        EXPECT_THAT(++tries, <, 4000);
        for (int call = 0; call < 100; call++) free(new_array(200000, BY_MALLOC));
    }
}
