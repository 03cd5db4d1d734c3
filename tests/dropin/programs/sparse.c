/* Ways to touch little of what is allocated. Prints the peak resident size in KiB.
 *
 *   sparse SHAPE   one of those in `shapes` */
#include "../cases/shapes.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

void case_fail(const char *file, int line, const char *format, ...) {
    fprintf(stderr, "%s:%d: %s\n", file, line, format);
    abort();
}

static uint64_t state = 1;

static void scatter(size_t size, size_t entries) {
    char *table = calloc(1, size);
    while (entries--) table[next_random(&state) % size] = 1;
}

/* A Fortran array that is dimensioned for the worst case. */
static void oversized_table(void) {
    enum { ROWS = 250000, COLUMNS = 200, USED_ROWS = 1000 };
    written(100 * MIB);
    double(*table)[ROWS] = malloc(COLUMNS * sizeof *table);
    for (int column = 0; column < COLUMNS; column++) memset(table[column], 1, USED_ROWS * sizeof(double));
}

static void sparse_after_dense(void) {
    free(written(200 * MIB));
    scatter(512 * MIB, 2000);
}

static void sparse_between_dense(void) {
    for (int round = 0; round < 40; round++) written(3 * MIB), scatter(9 * MIB, 20);
}

static void buffers_used_in_part(void) {
    written(8 * MIB);
    for (size_t size = 24 * KIB; size <= 2 * MIB; size *= 3)
        for (size_t i = 0; i < 96 * MIB / size; i++) memset(malloc(size), 1, 4 * KIB);
}

/* The first touches come only after all is allocated, when nothing is left to decide. */
static void touched_late(void) {
    enum { BLOCKS = 300 };
    static char *blocks[BLOCKS];
    fill(100, 32 * MIB);
    for (int i = 0; i < BLOCKS; i++) blocks[i] = malloc(MIB);
    for (int i = 0; i < BLOCKS; i++) blocks[i][0] = 1;
}

static void grown_and_left_empty(void) {
    written(32 * MIB);
    char *array = NULL;
    for (size_t size = MIB; size <= 400 * MIB; size += MIB) (array = realloc(array, size))[size - 1] = 1;
}

static pthread_barrier_t has_settled;

static void *keep_a_few_blocks(void *unused) {
    void *blocks[100];
    for (size_t i = 0; i < COUNT(blocks); i++) blocks[i] = written(16 + next_random(&state) % (16 << i % 8));
    for (size_t i = 4; i < COUNT(blocks); i++) free(blocks[i]);
    for (pthread_barrier_wait(&has_settled);; pause()) continue;
    return unused;
}

static void idle_threads(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    EXPECT(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, 256 * KIB));
    EXPECT(!pthread_barrier_init(&has_settled, NULL, 2));
    for (int i = 0; i < 1000; i++) {
        EXPECT(!pthread_create(&thread, &attributes, keep_a_few_blocks, NULL));
        pthread_barrier_wait(&has_settled);
    }
}

static void idle_threads_after_dense(void) { written(64 * MIB), idle_threads(); }

/* Memory that was never touched is not warm, and must not be reused while resident memory lies free. */
static void dense_after_sparse(void) {
    static char *buffers[300];
    for (int phase = 0; phase < 4; phase++) {
        for (size_t i = 0; i < COUNT(buffers); i++) buffers[i] = memset(malloc(600 * KIB), 1, 4 * KIB);
        for (size_t i = 0; i < COUNT(buffers); i++) free(buffers[i]);
        free_all(fill(100 << 4 * phase, 40 * MIB));
    }
}

static void earn_credit_with_zeros(void) {
    free(malloc(16 * MIB));
    for (int i = 0; i < 16; i++) memset(malloc(4 * MIB), 0, 4 * MIB);
}

static void sparse_after_zeros(void) {
    earn_credit_with_zeros();
    for (int i = 0; i < 100; i++) ((char *)malloc(6 * MIB))[3 * MIB] = 1;
}

/* The zeros that calloc leaves there are not the program's work. */
static void calloc_after_untouched(void) {
    earn_credit_with_zeros();
    for (int i = 0; i < 100; i++) free(malloc(9 * MIB)), scatter(9 * MIB, 1);
}

/* Many spans have too many survivors to be of use to the next size. */
static void phases_with_many_survivors(void) {
    for (size_t size = 32; size <= 256; size += 32)
        for (void *list = fill(size, 24 * MIB), *next; list; list = next) {
            next = *(void **)list;
            if (next_random(&state) % 10) free(list);
        }
}

static void just_over_a_round_size(void) {
    for (size_t size = 64 * KIB; size <= 512 * KIB; size *= 2) fill(size + 16, 32 * MIB);
}

#define SHAPE(name)                                                                                                    \
    { #name, name }
static const struct {
    const char *name;
    void (*run)(void);
} shapes[] = {
    SHAPE(oversized_table),
    SHAPE(sparse_after_dense),
    SHAPE(sparse_between_dense),
    SHAPE(touched_late),
    SHAPE(buffers_used_in_part),
    SHAPE(grown_and_left_empty),
    SHAPE(idle_threads),
    SHAPE(just_over_a_round_size),
    SHAPE(idle_threads_after_dense),
    SHAPE(dense_after_sparse),
    SHAPE(sparse_after_zeros),
    SHAPE(calloc_after_untouched),
    SHAPE(phases_with_many_survivors),
};

int main(int argc, char **argv) {
    for (size_t i = 0; i < COUNT(shapes); i++)
        if (argc == 1)
            puts(shapes[i].name);
        else if (!strcmp(argv[1], shapes[i].name))
            shapes[i].run(), printf("%zu\n", status_bytes("VmHWM") / KIB);
}
