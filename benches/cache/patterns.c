/* The patterns that are known to break a registration cache, or to make it grow. */
#include "scenarios.h"

#include <malloc.h>

static char *allocate(size_t length) {
    char *block = malloc(length);
    NEED(block);
    return block;
}

/* A field of /proc/self/status. */
static double status_mib(const char *field) {
    char line[256];
    long kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    NEED(status);
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, field, strlen(field))) kib = strtol(line + strlen(field), NULL, 10);
    NEED(!fclose(status) && kib >= 0);
    return (double)kib / 1024;
}

/* Registers a buffer and sends its start. True if the device saw other bytes than the program wrote. */
static int send_is_corrupt(char *addr, size_t length) {
    hold held;
    acquire(addr, length, &held);
    int corrupt = memcmp(device_read(addr, LONGEST_READ, held.keys.lkey), addr, LONGEST_READ) != 0;
    release(&held);
    return corrupt;
}

/* Send, free, trim now and then, and allocate again: does the device see old bytes? */
void reuse(size_t rounds) {
    int corrupt = 0;
    for (size_t round = 1; round <= rounds; round++) {
        char *buffer = allocate(40 * MIB);
        memset(buffer, (int)round, LONGEST_READ);
        corrupt += send_is_corrupt(buffer, LONGEST_READ);
        free(buffer);
        if (round % 4 == 0) malloc_trim(0);
    }
    printf("corrupt=%d registrations=%ld\n", corrupt, registrations);
}

/* Three matrices, each a little larger than the last and fenced in by a block that stays. */
void hpl(size_t first_mib) {
    const size_t panel = 8 * MIB;
    int corrupt = 0;
    for (size_t mib = first_mib; mib <= first_mib + 20; mib += 10) {
        char *matrix = allocate(mib * MIB), *fence = allocate(MIB);
        memset(fence, 1, MIB);
        memset(matrix, (int)mib, mib * MIB);
        for (size_t at = 0; at + panel <= mib * MIB; at += panel) corrupt += send_is_corrupt(matrix + at, panel);
        free(matrix);
    }
    printf("corrupt=%d peak_mib=%f ", corrupt, status_mib("VmHWM:"));
    malloc_trim(0);
    printf("trimmed_mib=%f pinned_regions=%ld\n", status_mib("VmRSS:"), registrations - deregistrations);
}

/* One buffer, sent from a new offset each time. */
void netpipe(size_t mib) {
    const size_t message = 128 * KIB;
    char *buffer = allocate(mib * MIB);
    memset(buffer, 7, mib * MIB);
    for (size_t at = 0; at < mib * MIB; at += message) acquire_and_release(buffer + at, message);
    printf("registrations=%ld\n", registrations);
}

/* Eight buffers of 128 KiB to 32 MiB, of which one is freed, allocated and registered in each round. */
void churn(size_t rounds) {
    char *live[8] = {NULL};
    uint64_t random = 88172645463325252;
    double start = now();
    for (size_t round = 0; round < rounds; round++) {
        size_t slot = next_random(&random) % COUNT(live), length = 128 * KIB << next_random(&random) % 9;
        length += next_random(&random) % (128 * KIB);
        free(live[slot]);
        live[slot] = allocate(length);
        acquire_and_release(live[slot], length);
    }
    double us = (now() - start) * 1e6 / (double)rounds;
    printf("registrations=%ld us=%f peak_mib=%f\n", registrations, us, status_mib("VmHWM:"));
}

/* One small send from a huge untouched array: how much of it is faulted in? */
void sparse(size_t mib) {
    char *message = allocate(mib * MIB) + mib * MIB / 4;
    memset(message, 3, LONGEST_READ);
    int corrupt = send_is_corrupt(message, LONGEST_READ);
    printf("corrupt=%d resident_mib=%f\n", corrupt, status_mib("VmRSS:"));
}
