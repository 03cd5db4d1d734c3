/* What the C benchmarks share: a check, a clock, random numbers and threads. */
#ifndef BENCH_H
#define BENCH_H

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define NEED(condition) ((condition) ? (void)0 : fail(#condition, __FILE__, __LINE__))

__attribute__((cold, noreturn)) static inline void fail(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: failed: %s (errno: %s)\n", file, line, condition, strerror(errno));
    _exit(1);
}

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Marsaglia's xorshift. The state is never 0. */
static inline uint64_t next_random(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    *state ^= *state << 17;
    return *state;
}

static inline uint64_t seed_for(size_t stream) { return (stream + 1) * UINT64_C(0x9e3779b97f4a7c15); }

/* Below a bound of at most 2^32, with no division. */
static inline size_t random_below(uint64_t *state, size_t bound) { return (next_random(state) >> 32) * bound >> 32; }

/* Runs body on `count` threads, each with its own element of `tasks`, and waits for them. */
static inline void run_threads(size_t count, void *(*body)(void *), void *tasks, size_t task_size) {
    pthread_t threads[count];
    for (size_t i = 0; i < count; i++) NEED(!pthread_create(&threads[i], NULL, body, (char *)tasks + i * task_size));
    for (size_t i = 0; i < count; i++) NEED(!pthread_join(threads[i], NULL));
}

#endif
