#include "plan.h"

#include <stdio.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define ONE_OF(...) pick(state, (const unsigned[]){__VA_ARGS__}, sizeof((unsigned[]){__VA_ARGS__}) / sizeof(unsigned))

/* SplitMix64, so that neighbouring seeds are unrelated. */
uint64_t draw(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

size_t draw_magnitude(uint64_t *state, size_t least, size_t most) {
    unsigned doublings = 63 - __builtin_clzl(most / least);
    size_t floor = least << draw(state) % (doublings ?: 1), ceiling = 4 * floor > most ? most : 2 * floor;
    return floor + draw(state) % (ceiling - floor + 1);
}

static unsigned pick(uint64_t *state, const unsigned *choices, size_t count) { return choices[draw(state) % count]; }
static size_t min(size_t a, size_t b) { return a < b ? a : b; }

static void draw_sizes(uint64_t *state, struct phase *phase, size_t scale) {
    /* Objects, buffers or arrays. */
    static const size_t bounds[] = {16, KIB, 128 * KIB, 64 * MIB};
    unsigned kind = ONE_OF(0, 0, 1, 1, 2, 2);
    phase->least_size = min(draw_magnitude(state, bounds[kind], bounds[kind + 1]), scale);
    if (ONE_OF(true, false, false)) phase->least_size = (size_t)1 << (63 - __builtin_clzl(phase->least_size));
    phase->most_size = min(phase->least_size * ONE_OF(1, 1, 2, 8, 64), scale);
    phase->use = kind == 0 ? DENSE : ONE_OF(DENSE, DENSE, DENSE, FRONT, FIRST_PAGE, SCATTERED);
    phase->touched = ONE_OF(5, 25, 50, 80);

    size_t bytes = draw_magnitude(state, scale / 4, scale), mean = 0;
    /* What is used sparsely is asked for generously. */
    if (phase->use != DENSE) bytes *= ONE_OF(1, 2, 8);
    for (int i = 0; i < 256; i++) mean += draw_magnitude(state, phase->least_size, phase->most_size);
    phase->blocks = min(bytes / (mean / 256) + 1, 400000);
}

static struct phase draw_phase(uint64_t *state, unsigned threads, size_t scale) {
    struct phase phase = {0};
    draw_sizes(state, &phase, scale);
    phase.call = ONE_OF(MALLOC, MALLOC, MALLOC, MALLOC, CALLOC, CALLOC, REALLOC, REALLOC, ALIGNED);
    if (threads > 1) {
        phase.allocator = ONE_OF(MAIN, ONE_OF_THE_POOL, THE_POOL, THE_POOL, NEW_THREADS);
        phase.freer = ONE_OF(phase.allocator, phase.allocator, MAIN, ONE_OF_THE_POOL, THE_POOL, NEW_THREADS);
        phase.member = draw(state) % (threads - 1);
        phase.turn = ONE_OF(0, 1);
    }
    phase.churns = ONE_OF(true, false, false, false);
    phase.order = ONE_OF(OLDEST_FIRST, NEWEST_FIRST, SHUFFLED);
    phase.overlaps_next = ONE_OF(true, false, false, false);
    phase.survivor_odds = ONE_OF(0, 0, 0, 0, 1000, 100, 10, 2);
    phase.survival = ONE_OF(1, 2, MAX_PHASES);
    return phase;
}

struct plan draw_plan(uint64_t seed) {
    uint64_t *state = &seed;
    struct plan plan = {0};
    unsigned most_threads = ONE_OF(1, 1, 1, 4, 16, 16, 128, MAX_THREADS);
    plan.threads = most_threads == 1 ? 1 : draw_magnitude(state, most_threads / 8 + 2, most_threads);
    plan.phase_count = 2 + draw(state) % (MAX_PHASES - 1);
    size_t scale = draw_magnitude(state, 8 * MIB, 128 * MIB);
    for (unsigned i = 0; i < plan.phase_count; i++) plan.phases[i] = draw_phase(state, plan.threads, scale);
    return plan;
}

void describe_plan(const struct plan *plan) {
    static const char *const calls[] = {"malloc", "calloc", "realloc", "aligned_alloc"};
    static const char *const uses[] = {"all", "the front", "the first page", "a byte in 64 KiB"};
    static const char *const actors[] = {"main", "one of the pool", "the pool", "new threads"};
    static const char *const orders[] = {"oldest first", "newest first", "shuffled"};
    printf("%u threads\n", plan->threads);
    for (const struct phase *phase = plan->phases; phase < plan->phases + plan->phase_count; phase++) {
        printf("%s: %zu x %s(%zu to %zu), writing %s", actors[phase->allocator], phase->blocks, calls[phase->call],
               phase->least_size, phase->most_size, uses[phase->use]);
        if (phase->use == FRONT) printf(" %u%%", phase->touched);
        printf("%s; freed by %s, %s%s", phase->churns ? ", churned" : "", actors[phase->freer], orders[phase->order],
               phase->overlaps_next ? ", a phase late" : "");
        if (phase->survivor_odds) printf("; 1 in %u survives %u phases", phase->survivor_odds, phase->survival);
        puts("");
    }
}
