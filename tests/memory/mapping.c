/* Threads that find the heap full at the same time. */
#include "kernel.h"
#include "rig.h"

#include <pthread.h>

static void *allocate_until_held(void *unused) {
    while (kernel.awaits_long_mapping) EXPECT(malloc(MIB));
    return unused;
}

CASE(the_heap_grows_once_for_threads_that_find_it_full_together) {
    pthread_t thread;
    for (int i = 0; i < 64; i++) EXPECT(malloc(MIB));
    kernel.awaits_long_mapping = kernel.holds_after_mapping = true;
    EXPECT_EQ(pthread_create(&thread, NULL, allocate_until_held, NULL), 0);
    EXPECT_SOON(!kernel.awaits_long_mapping);

    size_t when_full = heap_stats().mapped_bytes;
    EXPECT(malloc(MIB));
    size_t after_growth = heap_stats().mapped_bytes;
    EXPECT_THAT(after_growth, >, when_full);

    kernel.holds_after_mapping = false;
    EXPECT_EQ(pthread_join(thread, NULL), 0);
    EXPECT_EQ(heap_stats().mapped_bytes, after_growth);
}
