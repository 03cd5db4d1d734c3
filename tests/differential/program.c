/* Runs the program that a seed draws, on whichever malloc the process has.
 *
 *   program SEED            prints its malloc's name, its number of threads, and its peak resident size in KiB
 *   program SEED describe   prints what it would do */
#include "cases.h"
#include "plan.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

__attribute__((weak)) int rdmalloc_is_live(void);

/* For EXPECT, as there is no runner of cases here. */
void case_fail(const char *file, int line, const char *format, ...) {
    fprintf(stderr, "%s:%d: %s\n", file, line, format);
    abort();
}

static uint64_t seed;
static struct plan plan;
/* Each phase's blocks, outside the heap. A block begins with its size and that size's complement. */
static size_t **tables[MAX_PHASES];

static size_t *new_block(const struct phase *phase, uint64_t *state) {
    size_t size = draw_magnitude(state, phase->least_size, phase->most_size), written = size;
    char *block = NULL;
    if (phase->use == FRONT) written = size * phase->touched / 100;
    if (phase->use == FIRST_PAGE || phase->use == SCATTERED) written = size < 4096 ? size : 4096;
    /* A growing array is filled as it grows. */
    for (size_t room = size / 8 + 1; phase->call == REALLOC && room < size; room *= 2) {
        EXPECT(block = realloc(block, room));
        memset(block, 1, room < written ? room : written);
    }
    block = phase->call == MALLOC    ? malloc(size)
            : phase->call == CALLOC  ? calloc(1, size)
            : phase->call == REALLOC ? realloc(block, size)
                                     : aligned_alloc(64, (size + 63) / 64 * 64);
    EXPECT(block && (phase->call != CALLOC || !block[written - 1]));
    memset(block, 1, written);
    for (size_t at = 0; phase->use == SCATTERED && at < size; at += 64 * KIB) block[at] = 1;
    return memcpy(block, (size_t[]){size, ~size}, 2 * sizeof size);
}

static void free_block(size_t **place) {
    EXPECT(!*place || (*place)[0] == ~(*place)[1]);
    free(*place);
    *place = NULL;
}

static void shuffle(size_t **blocks, size_t count, uint64_t *state) {
    for (; count > 1; count--) {
        size_t other = draw(state) % count, *last = blocks[count - 1];
        blocks[count - 1] = blocks[other], blocks[other] = last;
    }
}

/* One thread's part of a step. */
struct share {
    void (*step)(struct share *);
    const struct phase *phase;
    size_t **blocks, count;
    uint64_t state;
};

static void allocate(struct share *share) {
    for (size_t i = 0; i < share->count; i++) share->blocks[i] = new_block(share->phase, &share->state);
    for (size_t i = 0; share->phase->churns && i < share->count; i++) {
        size_t **place = &share->blocks[draw(&share->state) % share->count];
        free_block(place);
        *place = new_block(share->phase, &share->state);
    }
}

static void free_all_but_survivors(struct share *share) {
    const struct phase *phase = share->phase;
    if (phase->order == SHUFFLED) shuffle(share->blocks, share->count, &share->state);
    for (size_t i = 0; i < share->count; i++)
        if (!phase->survivor_odds || draw(&share->state) % phase->survivor_odds)
            free_block(&share->blocks[phase->order == NEWEST_FIRST ? share->count - 1 - i : i]);
}

static void free_survivors(struct share *share) {
    for (size_t i = 0; i < share->count; i++) free_block(&share->blocks[i]);
}

static struct worker {
    struct share share;
    sem_t has_task;
    bool is_in_pool;
} workers[MAX_THREADS];
static sem_t finished;

static void *serve(void *argument) {
    for (struct worker *worker = argument; !sem_wait(&worker->has_task); sem_post(&finished))
        worker->share.step(&worker->share);
    return NULL;
}

static void *do_share(void *share) {
    ((struct share *)share)->step(share);
    return NULL;
}

static pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_t thread;
    EXPECT(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, 256 * KIB));
    EXPECT(!pthread_create(&thread, &attributes, body, argument));
    return thread;
}

static void wake(struct worker *worker) {
    if (!worker->is_in_pool) EXPECT(!sem_init(&worker->has_task, 0, 0)), start_thread(serve, worker);
    worker->is_in_pool = true;
    sem_post(&worker->has_task);
}

/* Splits a phase's blocks among an actor's threads, which work at the same time, and waits for them. */
static void run(void (*step)(struct share *), unsigned number, enum actor actor, unsigned turn) {
    static pthread_t new_threads[MAX_THREADS];
    const struct phase *phase = &plan.phases[number];
    unsigned hands = actor == THE_POOL || actor == NEW_THREADS ? plan.threads - 1 : 1;
    for (unsigned hand = 0; hand < hands; hand++) {
        size_t first = phase->blocks * hand / hands, end = phase->blocks * (hand + 1) / hands;
        struct worker *worker =
            &workers[actor == ONE_OF_THE_POOL ? (phase->member + turn) % (plan.threads - 1) : (hand + turn) % hands];
        worker->share = (struct share){step, phase, tables[number] + first, end - first, draw(&seed)};
        if (actor == MAIN)
            do_share(&worker->share);
        else if (actor == NEW_THREADS)
            new_threads[hand] = start_thread(do_share, &worker->share);
        else
            wake(worker);
    }
    for (unsigned hand = 0; hand < hands && actor != MAIN; hand++)
        EXPECT(actor == NEW_THREADS ? !pthread_join(new_threads[hand], NULL) : !sem_wait(&finished));
}

/* Frees what is due once the phase `now` has allocated. */
static void free_what_is_due(unsigned now) {
    for (unsigned number = 0; number <= now; number++) {
        const struct phase *phase = &plan.phases[number];
        unsigned due = number + phase->overlaps_next, last = due + (phase->survivor_odds ? phase->survival : 0);
        if (now == due) run(free_all_but_survivors, number, phase->freer, phase->turn);
        if (now == last && last > due) run(free_survivors, number, phase->freer, phase->turn);
        if (now == last) munmap(tables[number], phase->blocks * sizeof **tables);
    }
}

int main(int argc, char **argv) {
    EXPECT(argc > 1 && !sem_init(&finished, 0, 0));
    plan = draw_plan(seed = strtoull(argv[1], NULL, 10));
    if (argc > 2) return describe_plan(&plan), 0;
    for (unsigned number = 0; number < plan.phase_count; number++) {
        tables[number] = (size_t **)map_pages(NULL, plan.phases[number].blocks * sizeof **tables);
        run(allocate, number, plan.phases[number].allocator, 0);
        free_what_is_due(number);
    }
    const char *name = rdmalloc_is_live && rdmalloc_is_live() ? "rdmalloc" : "glibc";
    printf("%s %u %zu\n", name, plan.threads, status_bytes("VmHWM") / KIB);
}
