/* fork beside whatever else holds a lock around malloc. glibc passes these too. */
#include "cases.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "forking.h"

static _Atomic bool stop;

static void use_the_heap_there(void *unused) {
    (void)unused;
    use_the_heap();
    malloc_trim(0);
    EXPECT_EQ(fflush(NULL), 0);
}

static void fork_beside(void *(*first)(void *), void *(*second)(void *), void *argument) {
    pthread_t threads[2];
    EXPECT(!pthread_create(&threads[0], NULL, first, argument) && !pthread_create(&threads[1], NULL, second, argument));
    for (int i = 0; i < 100; i++) {
        int status;
        pid_t child = fork();
        if (child == 0) use_the_heap_there(NULL), _exit(0);
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
    }
    stop = true;
    EXPECT(!pthread_join(threads[0], NULL) && !pthread_join(threads[1], NULL));
}

/* getline allocates under the stream's lock, which fflush(NULL) waits for under the lock of the list of streams. */
static void *read_long_lines(void *file) {
    while (!stop) {
        char *line = NULL;
        size_t room = 0;
        rewind(file);
        EXPECT(getline(&line, &room, file) > 0);
        free(line);
        usleep(1);
    }
    return NULL;
}

static void *flush_all_streams(void *unused) {
    for (; !stop; usleep(1)) fflush(NULL);
    return unused;
}

CASE(beside_stdio_on_other_threads) {
    FILE *file = tmpfile();
    EXPECT(file && fprintf(file, "%400000s", "") > 0);
    fork_beside(read_long_lines, flush_all_streams, file);
}

static void *open_another_stream(void *unused) {
    EXPECT_EQ(fclose(fopen("/dev/null", "r")), 0);
    return unused;
}

static void open_streams_on_a_thread(void *unused) { on_another_thread(open_another_stream, unused); }

static void *ask_for_statistics(void *unused) {
    while (!stop) mallinfo2();
    return unused;
}

CASE(beside_statistics_on_other_threads) { fork_beside(ask_for_statistics, ask_for_statistics, NULL); }

CASE(leaves_stdio_unlocked_in_both_processes) {
    for (int has_had_threads = 0; has_had_threads < 2; has_had_threads++) {
        in_a_child(open_streams_on_a_thread, NULL);
        open_streams_on_a_thread(NULL);
    }
}

/* A fork handler that takes a lock, under which other threads allocate and use stdio. */
static void *work_under(void *lock) {
    for (; !stop; usleep(1)) {
        pthread_mutex_lock(lock);
        use_the_heap();
        open_another_stream(NULL);
        pthread_mutex_unlock(lock);
    }
    return NULL;
}

static pthread_mutex_t early_lock = PTHREAD_MUTEX_INITIALIZER;
static void take_early_lock(void) { pthread_mutex_lock(&early_lock); }
static void give_up_early_lock(void) { pthread_mutex_unlock(&early_lock); }
static void install_early(void) { pthread_atfork(take_early_lock, give_up_early_lock, give_up_early_lock); }
__attribute__((section(".preinit_array"), used)) static void (*const preinit)(void) = install_early;

CASE(beside_a_handler_from_before_every_constructor) { fork_beside(work_under, work_under, &early_lock); }

/* In programs/forking_library.c. */
pthread_mutex_t *lock_of_library(void);

CASE(beside_the_handler_of_a_librarys_constructor) { fork_beside(work_under, work_under, lock_of_library()); }

static void use_the_heap_and_stdio(void) {
    use_the_heap();
    open_another_stream(NULL);
}

CASE(in_a_signal_handler_that_has_interrupted_malloc) { fork_in_signal_handlers(use_the_heap, use_the_heap); }
CASE(in_a_signal_handler_that_has_interrupted_stdio) { fork_in_signal_handlers(use_the_heap_and_stdio, use_the_heap); }
