/* scenarios-DEVICE CACHE SCENARIO: one way to cache registrations, under one way to use memory.
 * scenarios-DEVICE --ucx-version: the UCX that it was built with. */
#include "scenarios.h"

static const struct scenario {
    const char *name;
    void (*run)(size_t size);
    size_t size, max_regions;
} scenarios[] = {
    {"reuse", reuse, 40, 0},
    {"hpl", hpl, 700, 0},
    {"netpipe", netpipe, 256, 0},
    {"churn", churn, 2000, 0},
    {"sparse", sparse, 4096, 0},
    {"hit1", hits, 1, 0},
    {"hit2", hits, 2, 0},
    {"adopted", adopted_beside_heap, 256 * KIB, 0},
    {"adopted-4k", adopted_beside_heap, 4 * KIB, 0},
    {"hit-1k", hits_among, 1000, SIZE_MAX},
    {"hit-100k", hits_among, 100000, SIZE_MAX},
    {"evict-1k", evictions, 1000, 1000},
    {"evict-100k", evictions, 100000, 100000},
    {"pool1", pool_beside_malloc, 1, 0},
    {"pool2", pool_beside_malloc, 2, 0},
    {"both-pool", two_devices_from_a_pool, 1000, 0},
    {"both-malloc", two_devices_from_malloc, 1000, 0},
};

int main(int argc, char **argv) {
    const struct scenario *scenario, *end = scenarios + COUNT(scenarios);
    if (argc == 2 && !strcmp(argv[1], "--ucx-version")) return printf("%d.%d\n", UCP_API_MAJOR, UCP_API_MINOR) < 0;
    for (scenario = scenarios; argc == 3 && scenario < end; scenario++) {
        if (strcmp(argv[2], scenario->name)) continue;
        device_open();
        cache_open(argv[1], scenario->max_regions);
        scenario->run(scenario->size);
        fflush(stdout);
        _exit(0); /* UCX's destructors would complain of the cache that is still open. */
    }
    fprintf(stderr, "usage: %s CACHE SCENARIO\n", argv[0]);
    fputs("caches: none address mallopt ucx empty; with librdmalloc.so preloaded, revoke keep\nscenarios:", stderr);
    for (scenario = scenarios; scenario < end; scenario++) fprintf(stderr, " %s", scenario->name);
    fputs("\n", stderr);
    return 2;
}
