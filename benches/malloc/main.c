/* workloads NAME [SCALE]: runs one workload on whichever malloc the process has. */
#include "workloads.h"

#include <inttypes.h>

static const struct {
    const char *name;
    uint64_t (*run)(double scale);
} workloads[] = {
    {"small", small_blocks},     {"live-set", live_set},          {"phases", phases},        {"buffers", big_buffers},
    {"realloc", realloc_growth}, {"pipeline", producer_consumer}, {"server", server},        {"threads", many_threads},
    {"mixed", mixed_sizes},      {"zeroed", zeroed_buffers},      {"batches", tiny_batches},
};

int main(int argc, char **argv) {
    double scale = argc == 3 ? strtod(argv[2], NULL) : 1;
    for (size_t i = 0; i < COUNT(workloads); i++) {
        if ((argc == 2 || argc == 3) && scale > 0 && !strcmp(argv[1], workloads[i].name)) {
            printf("%" PRIu64 "\n", workloads[i].run(scale));
            return 0;
        }
    }
    fputs("usage: workloads NAME [SCALE], with a positive scale and one of these names:\n", stderr);
    for (size_t i = 0; i < COUNT(workloads); i++) fprintf(stderr, "  %s\n", workloads[i].name);
    return 2;
}
