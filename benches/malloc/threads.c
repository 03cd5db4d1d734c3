/* Blocks that one thread allocates and another frees. */
#include "workloads.h"

#include <semaphore.h>
#include <stdatomic.h>

/* A cache line each, so that the workload itself shares only what it means to. */
struct task {
    _Alignas(128) uint64_t random;
    uint64_t sum;
    size_t steps;
    size_t **table;
};

enum { BATCH = 500, QUEUE_DEPTH = 32 };
static size_t **queue[QUEUE_DEPTH];
static sem_t free_places, full_places;

static void *produce(void *argument) {
    struct task *task = argument;
    for (size_t step = 0; step < task->steps; step++) {
        size_t **batch = new_table(BATCH);
        for (size_t i = 0; i < BATCH; i++) batch[i] = new_block(random_size(&task->random, 32, 7));
        NEED(!sem_wait(&free_places));
        queue[step % QUEUE_DEPTH] = batch;
        NEED(!sem_post(&full_places));
    }
    return NULL;
}

/* Messages of 32 bytes to 4 KiB go in batches through a bounded queue, and the receiver frees them. */
uint64_t producer_consumer(double scale) {
    struct task producer = {.random = seed_for(0), .steps = scaled(12000, scale)};
    pthread_t thread;
    uint64_t sum = 0;
    NEED(!sem_init(&free_places, 0, QUEUE_DEPTH) && !sem_init(&full_places, 0, 0));
    NEED(!pthread_create(&thread, NULL, produce, &producer));
    for (size_t step = 0; step < producer.steps; step++) {
        NEED(!sem_wait(&full_places));
        sum += drop_table(queue[step % QUEUE_DEPTH], BATCH);
        NEED(!sem_post(&free_places));
    }
    NEED(!pthread_join(thread, NULL));
    return sum;
}

enum { SESSIONS = 10000, REQUESTS = 20000 };

static void *serve_requests(void *argument) {
    struct task *task = argument;
    for (size_t i = 0; i < REQUESTS; i++) {
        size_t *request = new_block(random_size(&task->random, 64, 7)), session = random_below(&task->random, SESSIONS);
        task->sum += replace_block(&task->table[session], random_size(&task->random, 32, 7));
        task->sum += drop_block(request);
    }
    return NULL;
}

static void *supervise(void *argument) {
    struct task *task = argument;
    task->table = new_table(SESSIONS);
    while (task->steps--) run_threads(1, serve_requests, task, sizeof *task);
    task->sum += drop_table(task->table, SESSIONS);
    return NULL;
}

static uint64_t run_tasks(size_t count, void *(*body)(void *), size_t steps) {
    struct task tasks[count];
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) tasks[i] = (struct task){.random = seed_for(i), .steps = steps};
    run_threads(count, body, tasks, sizeof *tasks);
    for (size_t i = 0; i < count; i++) sum += tasks[i].sum;
    return sum;
}

/* Two shards of sessions. A worker serves some requests and exits, and a new one inherits its blocks. */
uint64_t server(double scale) { return run_tasks(2, supervise, scaled(320, scale)); }

enum { OWN_BLOCKS = 2000, MAILBOXES = 4096, THREADS_A_CORE = 16 };
static _Atomic(size_t *) mailboxes[MAILBOXES];

static void *work_and_share(void *argument) {
    struct task *task = argument;
    size_t **own = new_table(OWN_BLOCKS);
    for (size_t step = 0; step < task->steps; step++) {
        size_t **slot = &own[random_below(&task->random, OWN_BLOCKS)];
        if (step % 16 == 0) *slot = atomic_exchange(&mailboxes[random_below(&task->random, MAILBOXES)], *slot);
        task->sum += replace_block(slot, random_size(&task->random, 16, 10));
    }
    task->sum += drop_table(own, OWN_BLOCKS);
    return NULL;
}

/* Sixteen threads a core, each with blocks of up to 16 KiB. One block in sixteen changes threads. */
uint64_t many_threads(double scale) {
    size_t threads = THREADS_A_CORE * (size_t)sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t sum = run_tasks(threads, work_and_share, scaled(500000, scale));
    for (size_t i = 0; i < MAILBOXES; i++) sum += drop_block(mailboxes[i]);
    return sum;
}
