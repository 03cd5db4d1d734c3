/* Two MPI ranks allocate, fill, exchange, check and free, 60 times. The program is correct, and prints how many of its
 * 120 messages arrived wrong. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank;
    long figures[2] = {0}, *corrupt = &figures[0], *sent = &figures[1];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (unsigned step = 1, seed = 1; step <= 60; step++) {
        seed = seed * 1103515245 + 12345;
        int count = 8192 + (seed >> 8) % 250000, right = 0;
        long *out = malloc(count * sizeof *out), *in = malloc(count * sizeof *in);
        for (long i = 0; i < count; i++) out[i] = i * step + rank;
        MPI_Sendrecv(out, count, MPI_LONG, !rank, 0, in, count, MPI_LONG, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        while (right < count && in[right] == (long)right * step + !rank) right++;
        *corrupt += right < count;
        *sent += count * sizeof *out;
        free(out);
        free(in);
    }
    MPI_Allreduce(MPI_IN_PLACE, figures, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (!rank) printf("corrupt=%ld sent=%ld\n", *corrupt, *sent);
    return MPI_Finalize();
}
