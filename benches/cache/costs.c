/* What one hit, one eviction and one block from a pool cost. */
#include "scenarios.h"

enum { REPEATS = 7, STEPS = 1000000, MOST_THREADS = 2, MESSAGE = 4 << 10 };

/* The best of a few runs of `body` on each of `threads` threads, in nanoseconds a step. */
static double ns_a_step(size_t threads, void *(*body)(void *seed)) {
    uint64_t seeds[MOST_THREADS] = {seed_for(0), seed_for(1)};
    double best = 1e9;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        double start = now();
        run_threads(threads, body, seeds, sizeof *seeds);
        double seconds = now() - start;
        if (seconds < best) best = seconds;
    }
    return best * 1e9 / STEPS;
}

static char **registered_buffers(size_t count, size_t length) {
    char **buffers = calloc(count, sizeof *buffers);
    NEED(buffers);
    for (size_t i = 0; i < count; i++) {
        NEED(buffers[i] = malloc(length));
        acquire_and_release(buffers[i], length);
    }
    return buffers;
}

enum { HOT_BUFFERS = 1024 };
static char *hot[HOT_BUFFERS];

static void *hit_hot_buffers(void *seed) {
    uint64_t random = *(uint64_t *)seed;
    for (int step = 0; step < STEPS; step++) acquire_and_release(hot[next_random(&random) % HOT_BUFFERS], MESSAGE);
    return NULL;
}

static void time_hits(size_t threads) {
    long before = registrations;
    double ns = ns_a_step(threads, hit_hot_buffers);
    NEED(registrations == before);
    printf("ns=%f regions=%ld\n", ns, registrations - deregistrations);
}

/* A warm acquire and release inside one of 1,024 buffers of 256 KiB. */
void hits(size_t threads) {
    char **buffers = registered_buffers(HOT_BUFFERS, 256 * KIB);
    for (size_t i = 0; i < HOT_BUFFERS; i++) hot[i] = buffers[i] + MESSAGE;
    time_hits(threads);
}

/* The same hits in 1,024 adopted ranges, and then in as many heap blocks of that length. */
void adopted_beside_heap(size_t length) {
    char *segment = mmap(NULL, HOT_BUFFERS * length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    NEED(cache.kind == RDMALLOC && segment != MAP_FAILED);
    for (size_t i = 0; i < HOT_BUFFERS; i++) {
        NEED_RDMALLOC(rdmalloc_adopt(hot[i] = segment + i * length, length, NULL));
        acquire_and_release(hot[i], length);
    }
    char **blocks = registered_buffers(HOT_BUFFERS, length);
    long before = registrations;
    double adopted_ns = ns_a_step(1, hit_hot_buffers);
    memcpy(hot, blocks, sizeof hot);
    printf("ns=%f heap_ns=%f\n", adopted_ns, ns_a_step(1, hit_hot_buffers));
    NEED(registrations == before);
}

/* Hits on as many buffers whatever the number of regions, which leaves most cache misses aside. */
void hits_among(size_t regions) {
    char **buffers = registered_buffers(regions, MESSAGE);
    NEED(registrations - deregistrations == (long)regions);
    for (size_t i = 0; i < HOT_BUFFERS; i++) hot[i] = buffers[i * regions / HOT_BUFFERS];
    time_hits(1);
}

/* Goes round twice as many buffers as the cache may hold, so that an acquire misses and evicts. */
void evictions(size_t regions) {
    const size_t count = 2 * regions, steps = 100000;
    char **buffers = registered_buffers(count, MESSAGE);
    long before = deregistrations;
    double start = now();
    for (size_t step = 0; step < steps; step++) acquire_and_release(buffers[step % count], MESSAGE);
    double seconds = now() - start;
    NEED(deregistrations > before);
    printf("ns=%f evictions=%ld\n", seconds * 1e9 / (double)(deregistrations - before), deregistrations - before);
}

static rdmalloc_pool *pool;

/* A window of eager messages, of 64 bytes to 8 KiB, from the pool if there is one. */
static void *replace_messages(void *seed) {
    uint64_t random = *(uint64_t *)seed;
    void *window[64] = {NULL};
    rdmalloc_keys keys;
    for (size_t step = 0; step < STEPS; step++) {
        void **slot = &window[step % COUNT(window)];
        size_t length = (size_t)64 << next_random(&random) % 8;
        free(*slot);
        if (pool) {
            NEED_RDMALLOC(rdmalloc_pool_alloc(pool, length, 0, slot, &keys));
        } else {
            NEED(*slot = malloc(length));
        }
        *(char *)*slot = 1;
    }
    for (size_t i = 0; i < COUNT(window); i++) free(window[i]);
    return NULL;
}

void pool_beside_malloc(size_t threads) {
    rdmalloc_pool_options options = {.size = sizeof options, .access = RDMALLOC_LOCAL_WRITE};
    NEED(cache.kind == RDMALLOC);
    double malloc_ns = ns_a_step(threads, replace_messages);
    NEED_RDMALLOC(rdmalloc_pool_open(cache.domain, &options, &pool));
    printf("ns=%f malloc_ns=%f\n", ns_a_step(threads, replace_messages), malloc_ns);
}
