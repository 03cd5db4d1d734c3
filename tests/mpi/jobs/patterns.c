/* Three habits of MPI programs, on two ranks, with the probe preloaded. It prints the messages that arrived wrong, and
 * rank 0's registrations and its peak memory above start-up. */
#include "../support/probe.h"
#include "status.h"

#include <mpi.h>

#pragma weak probe_registrations

enum { KIB = 1024, MIB = KIB * KIB, HALO = 320 * KIB };

static int rank;
static long corrupt, sent;

static void swap(char *out, char *in, int length, int round) {
    memset(out, 2 * round + rank, length);
    MPI_Sendrecv(out, length, MPI_BYTE, !rank, 0, in, length, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    corrupt += in[0] != (char)(2 * round + !rank) || memcmp(in, in + 1, length - 1);
    sent += 2 * length;
}

/* Buffers of 64 KiB to 2 MiB are allocated for one exchange each. */
static void fresh_buffers(void) {
    for (unsigned round = 0, seed = 1; round < 30; round++) {
        seed = seed * 1103515245 + 12345;
        int length = 64 * KIB + (seed >> 8) % (2 * MIB);
        char *out = malloc(length), *in = malloc(length);
        swap(out, in, length, round);
        free(out);
        free(in);
    }
}

/* NetPIPE's pattern: each message leaves from the next address. */
static void walk(void) {
    enum { MESSAGES = 48 };
    char *out = malloc(HALO * MESSAGES), *in = malloc(HALO * MESSAGES);
    for (int i = 0; i < MESSAGES; i++) swap(out + i * HALO, in + i * HALO, HALO, i);
    free(out);
    free(in);
}

static char *touched(size_t length) {
    char *block = malloc(length);
    for (size_t at = 0; at < length; at += 4 * KIB) ((volatile char *)block)[at] = 1;
    return block;
}

/* Six fields each send one halo and are freed. Then the solver fills one array of their total size. */
static void phases(void) {
    enum { FIELDS = 6, FIELD = 40 * MIB };
    char *in = malloc(HALO), *fields[FIELDS];
    for (int i = 0; i < FIELDS; i++) swap((fields[i] = touched(FIELD)) + FIELD / 2, in, HALO, i);
    for (int i = 0; i < FIELDS; i++) free(fields[i]);
    free(touched(FIELDS * FIELD));
    free(in);
}

static size_t registrations_of(void (*pattern)(void)) {
    size_t before = probe_registrations();
    pattern();
    return probe_registrations() - before;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    /* UCX fills a pool of 10 MiB once it has connected, which takes a few messages. That is start-up memory. */
    for (int i = 0; i < 20; i++) MPI_Barrier(MPI_COMM_WORLD);
    long start = status_bytes("VmRSS:");
    size_t fresh = registrations_of(fresh_buffers), walked = registrations_of(walk);
    phases();
    long peak_mib = (status_bytes("VmHWM:") - start) / MIB;
    MPI_Allreduce(MPI_IN_PLACE, &corrupt, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (!rank) printf("corrupt=%ld sent=%ld fresh=%zu walk=%zu peak_mib=%ld\n", corrupt, sent, fresh, walked, peak_mib);
    return MPI_Finalize();
}
