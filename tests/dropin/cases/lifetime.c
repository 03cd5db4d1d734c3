/* Allocation at the odd moments of a process's and a thread's life. */
#include "cases.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Weak, so that one program serves preloaded and linked; glibc lacks the rest or keeps them for old programs. */
__attribute__((weak)) int rdmalloc_is_live(void);
__attribute__((weak)) void cfree(void *), free_sized(void *, size_t), free_aligned_sized(void *, size_t, size_t);

CASE(the_heap_is_rdmallocs) { EXPECT(rdmalloc_is_live && rdmalloc_is_live()); }

CASE(the_newest_and_oldest_frees_free) {
    size_t before = mallinfo2().uordblks;
    cfree(malloc(MIB));
    free_sized(malloc(MIB), MIB);
    free_aligned_sized(aligned_alloc(4096, MIB), 4096, MIB);
    free_sized(NULL, 0);
    EXPECT_EQ(mallinfo2().uordblks, before);
}

static void use_the_heap(void) {
    for (size_t size = 1; size < MIB; size *= 5) {
        char *block = calloc(1, size);
        EXPECT(block && !block[size - 1]);
        block[size - 1] = 1;
        free(block);
    }
}

/* Handlers that were there before rdmalloc's run inside its own, as those of a library that starts earlier do. */
static bool handlers_allocate;

static void early_handler(void) {
    if (handlers_allocate) use_the_heap();
}

static char *earliest;

/* Runs before the constructors of every library. */
static void before_everything(void) {
    pthread_atfork(early_handler, early_handler, early_handler);
    earliest = strcpy(realloc(malloc(1), MIB), "early");
}
__attribute__((section(".preinit_array"), used)) static void (*const preinit)(void) = before_everything;

CASE(a_block_from_before_every_constructor) {
    EXPECT(!strcmp(earliest, "early"));
    free(earliest);
}

static bool allocates_last;

__attribute__((destructor(101))) static void after_everything(void) {
    if (allocates_last) use_the_heap();
}

CASE(exit_handlers_and_destructors_allocate) {
    allocates_last = true;
    atexit(use_the_heap);
}

/* More keys than glibc has room for without malloc, so that it frees after the last destructor has run. */
static pthread_key_t keys[40];

static void allocate_again(void *block) {
    free(block);
    use_the_heap();
    /* glibc gives up after four rounds, and what is set in the last one is lost. */
    static __thread int rounds;
    if (++rounds < 4) pthread_setspecific(keys[COUNT(keys) - 1], malloc(50));
}

static void *live_briefly(void *inherited) {
    free(inherited);
    use_the_heap();
    pthread_setspecific(keys[COUNT(keys) - 1], malloc(50));
    return malloc(700);
}

static void *allocate_only_while_exiting(void *inherited) {
    pthread_setspecific(keys[COUNT(keys) - 1], inherited);
    return NULL;
}

static void run_threads(int count) {
    for (int i = 0; i < count; i += 3) {
        void *handed_on = on_another_thread(live_briefly, on_another_thread(live_briefly, NULL));
        on_another_thread(allocate_only_while_exiting, handed_on);
    }
}

CASE(thousands_of_short_lived_threads_cause_no_growth) {
    for (size_t i = 0; i < COUNT(keys); i++) EXPECT_EQ(pthread_key_create(&keys[i], allocate_again), 0);
    run_threads(300);
    size_t resident = status_bytes("VmRSS"), mapped = status_bytes("VmSize");
    run_threads(3000);
    EXPECT_THAT(status_bytes("VmRSS"), <=, resident + 2 * MIB);
    EXPECT_THAT(status_bytes("VmSize"), <=, mapped + 2 * MIB);
}

static _Atomic bool stop;
static char *_Atomic shared[256];

static void *trade_blocks(void *unused) {
    for (uint64_t seed = (uintptr_t)&seed; !stop;) {
        size_t size = (size_t)1 << next_random(&seed) % 21;
        free(__atomic_exchange_n(&shared[next_random(&seed) % COUNT(shared)], malloc(size), __ATOMIC_ACQ_REL));
    }
    return unused;
}

static void *use_the_heap_there(void *unused) {
    use_the_heap();
    return unused;
}

static void take_over_the_heap(void *unused) {
    for (size_t i = 0; i < COUNT(shared); i++) free(shared[i]);
    use_the_heap();
    malloc_trim(0);
    EXPECT(mallinfo2().arena);
    on_another_thread(use_the_heap_there, unused);
}

CASE(fork_while_other_threads_allocate) {
    pthread_t threads[2];
    pthread_atfork(use_the_heap, use_the_heap, use_the_heap);
    for (size_t i = 0; i < COUNT(threads); i++) EXPECT_EQ(pthread_create(&threads[i], NULL, trade_blocks, NULL), 0);
    for (int i = 0; i < 60; i++) in_a_child(take_over_the_heap, NULL);
    stop = true;
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
}

CASE(fork_handlers_older_than_rdmallocs_allocate) {
    handlers_allocate = true;
    in_a_child(take_over_the_heap, NULL);
}
