/* What a solver's arrays ask of a malloc. Each kernel prints a checksum, and then its figure.
 *
 *   arrays fields      LENGTH ALIGNMENT SCALE
 *   arrays temporaries BYTES  ALIGNMENT SCALE THREADS
 *   arrays patches     BYTES  ALIGNMENT SCALE
 *
 * An alignment of 0 means malloc. */
#include "../support/bench.h"

#include <fcntl.h>
#include <inttypes.h>

static size_t alignment;
/* The timed kernels run for a fixed time, since a slow allocator would take fifty times as long over fixed work. */
static double seconds;

static void *new_array(size_t bytes) {
    void *array = NULL;
    if (alignment) {
        NEED(!posix_memalign(&array, alignment, bytes));
    } else {
        NEED(array = malloc(bytes));
    }
    return array;
}

/* As many as the velocities of a D3Q19 lattice. */
enum { FIELDS = 19 };

static void relax(size_t sites, double *const from[FIELDS], double *const to[FIELDS]) {
    for (size_t site = 0; site < sites; site++) {
        double density = 0;
        for (size_t field = 0; field < FIELDS; field++) density += from[field][site];
        for (size_t field = 0; field < FIELDS; field++) to[field][site] = 0.75 * from[field][site] + density / 76;
    }
}

/* Reads 19 arrays and writes 19 others, all at one index. If they start at one offset in a page, they compete for one
 * set of the first-level cache. The figure is the fastest sweep's time for each site. */
static void fields(size_t sites) {
    double *arrays[2 * FIELDS], fastest = 1e9, total = 0;
    for (size_t i = 0; i < COUNT(arrays); i++) {
        arrays[i] = new_array(sites * sizeof(double));
        for (size_t site = 0; site < sites; site++) arrays[i][site] = (double)((site + i) % 11);
    }
    double start = now(), deadline = start + seconds;
    do {
        relax(sites, arrays, arrays + FIELDS);
        double end = now();
        if (end - start < fastest) fastest = end - start;
        start = end;
    } while (start < deadline);
    for (size_t i = 0; i < COUNT(arrays); i++) {
        total += arrays[i][sites / 2];
        free(arrays[i]);
    }
    printf("%f\nns=%f\n", total, fastest * 1e9 / (double)sites);
}

enum { WORK_ARRAYS = 3, CALLS_A_BATCH = 256 };

struct caller {
    _Alignas(128) size_t bytes;
    uint64_t checksum;
    double pairs, seconds;
};

/* Its arrays are one, two and three times as long as the problem. Only their first words are used, which leaves the
 * allocator's own cost. */
static uint64_t subroutine(size_t bytes) {
    size_t *work[WORK_ARRAYS];
    uint64_t sum = 0;
    for (size_t i = 0; i < WORK_ARRAYS; i++) *(work[i] = new_array((i + 1) * bytes)) = bytes;
    for (size_t i = WORK_ARRAYS; i--;) {
        sum += *work[i];
        free(work[i]);
    }
    return sum;
}

static void *call_until_the_deadline(void *argument) {
    struct caller *caller = argument;
    double start = now();
    do {
        caller->checksum = 0;
        /* The problem's length varies by a few percent from call to call. */
        for (size_t call = 0; call < CALLS_A_BATCH; call++)
            caller->checksum += subroutine(caller->bytes + caller->bytes / 32 * (call % 4));
        caller->pairs += CALLS_A_BATCH * WORK_ARRAYS;
        caller->seconds = now() - start;
    } while (caller->seconds < seconds);
    return NULL;
}

/* Each thread calls a subroutine that has work arrays. The figure is a thread's wall time for a malloc and its free. */
static void temporaries(size_t bytes, size_t threads) {
    struct caller callers[threads], all = {0};
    for (size_t i = 0; i < threads; i++) callers[i] = (struct caller){.bytes = bytes};
    run_threads(threads, call_until_the_deadline, callers, sizeof *callers);
    for (size_t i = 0; i < threads; i++) {
        all.checksum += callers[i].checksum;
        all.pairs += callers[i].pairs;
        all.seconds += callers[i].seconds;
    }
    printf("%" PRIu64 "\nns=%f\n", all.checksum, all.seconds * 1e9 / all.pairs);
}

/* With no stdio, whose buffer would be counted. */
static double resident_bytes(void) {
    char text[128] = "";
    size_t pages;
    int file = open("/proc/self/statm", O_RDONLY);
    NEED(file >= 0 && read(file, text, sizeof text - 1) > 0 && sscanf(text, "%*s %zu", &pages) == 1);
    close(file);
    return (double)pages * (double)sysconf(_SC_PAGESIZE);
}

/* Fills a mesh of equal patches. The figure is the growth of the resident set for each byte asked. */
static void patches(size_t bytes, double scale) {
    size_t count = 1 + (size_t)(scale * 300 * MIB) / bytes;
    uint64_t checksum = 0;
    double before = resident_bytes();
    for (size_t i = 0; i < count; i++)
        checksum += ((unsigned char *)memset(new_array(bytes), (int)i, bytes))[bytes - 1];
    double growth = resident_bytes() - before;
    printf("%" PRIu64 "\nresident=%f\n", checksum, growth / (double)(count * bytes));
}

static int usage(void) {
    fputs("usage: arrays fields LENGTH ALIGNMENT SCALE\n"
          "       arrays temporaries BYTES ALIGNMENT SCALE THREADS\n"
          "       arrays patches BYTES ALIGNMENT SCALE\n",
          stderr);
    return 2;
}

int main(int argc, char **argv) {
    if (argc < 5) return usage();
    long size = atol(argv[2]), threads = argc == 6 ? atol(argv[5]) : 0;
    double scale = atof(argv[4]);
    alignment = strtoul(argv[3], NULL, 10);
    seconds = 0.1 * scale;
    if (size < (long)sizeof(size_t) || scale <= 0) return usage();
    if (!strcmp(argv[1], "fields") && argc == 5) {
        fields((size_t)size);
    } else if (!strcmp(argv[1], "temporaries") && threads > 0) {
        temporaries((size_t)size, (size_t)threads);
    } else if (!strcmp(argv[1], "patches") && argc == 5) {
        patches((size_t)size, scale);
    } else {
        return usage();
    }
    return 0;
}
