/* Real-time priorities and cancellation. */
#include "cases.h"

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "forking.h"

static _Atomic bool stop;

static void take_priority(int priority) {
    if (pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){priority}))
        case_skip("needs the right to real-time priorities");
}

static void *allocate_at_low_priority(void *unused) {
    take_priority(1);
    while (!stop) use_the_heap(), mallinfo2();
    return unused;
}

/* The higher wakes while the lower holds a lock, and the lower runs again only if the higher sleeps. */
CASE(two_real_time_priorities_share_a_core) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    EXPECT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    take_priority(2);
    pthread_t low;
    EXPECT_EQ(pthread_create(&low, NULL, allocate_at_low_priority, NULL), 0);
    for (int i = 0; i < 500; i++) usleep(100), use_the_heap(), mallinfo2();
    stop = true;
    EXPECT_EQ(pthread_join(low, NULL), 0);
}

static void *call_everything_while_cancelled(void *has_returned) {
    pthread_cancel(pthread_self());
    use_the_heap();
    free(realloc(realloc(calloc(1, 40 * MIB), 400 * MIB), 1));
    free(aligned_alloc(MIB, MIB));
    mallopt(M_TRIM_THRESHOLD, MIB);
    malloc_trim(0);
    mallinfo2();
    malloc_stats();
    *(bool *)has_returned = true;
    pthread_testcancel();
    return NULL;
}

CASE(no_call_is_a_cancellation_point) {
    bool has_returned = false;
    EXPECT(freopen("/dev/null", "w", stderr) && !setvbuf(stderr, NULL, _IONBF, 0));
    EXPECT(on_another_thread(call_everything_while_cancelled, &has_returned) == PTHREAD_CANCELED);
    EXPECT(has_returned);
}
