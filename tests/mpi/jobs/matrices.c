/* Two MPI ranks solve three growing problems one after another, as HPL does, and print the higher peak of resident
 * memory above start-up, as a percentage of the largest matrix.
 *
 *   matrices MIB panels|whole|pieces
 *
 * MIB is the first matrix's size. A few panels of each are sent, or all of it: in one message, or in pieces. */
#include "status.h"

#include <mpi.h>

enum { PANEL = 256 << 10, PANELS = 4, PIECE = 8 << 20 };

static int rank;
static long corrupt;

static void transfer(char *bytes, size_t length, char value) {
    int error = rank == 0 ? MPI_Send(bytes, length, MPI_BYTE, 1, 0, MPI_COMM_WORLD)
                          : MPI_Recv(bytes, length, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (error) {
        /* In a file, since a launcher may lose what a rank prints as the job aborts. */
        char text[MPI_MAX_ERROR_STRING];
        MPI_Error_string(error, text, &(int){0});
        FILE *file = fopen("failure", "a");
        fprintf(file, "%s of %zu bytes: %s\n", rank ? "MPI_Recv" : "MPI_Send", length, text);
        fclose(file);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    corrupt += bytes[0] != value || memcmp(bytes, bytes + 1, length - 1);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    size_t first = strtoul(argv[1], NULL, 10) << 20, length = 0;
    int panels = !strcmp(argv[2], "panels"), whole = !strcmp(argv[2], "whole");

    /* Stacks connect, and fill their buffer pools, on first use: that is start-up memory. */
    static char greeting[PANEL];
    transfer(greeting, sizeof greeting, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    FILE *peak = fopen("/proc/self/clear_refs", "w");
    if (!peak || fputs("5", peak) < 0 || fclose(peak)) return perror("cannot reset the peak"), 1;
    long start = status_bytes("VmRSS:");

    for (char problem = 1; problem <= 3; problem++) {
        length = first + first / 70 * (problem - 1);
        char *matrix = malloc(length);
        memset(matrix, rank ? 0 : problem, length);
        size_t piece = whole ? length : PIECE;
        for (size_t at = 0; !panels && at < length; at += piece)
            transfer(matrix + at, length - at < piece ? length - at : piece, problem);
        for (int i = 0; panels && i < PANELS; i++)
            transfer(matrix + (length - PANEL) / (PANELS - 1) * i, PANEL, problem);
        free(matrix);
    }

    long figures[] = {corrupt, ((status_bytes("VmHWM:") - start) * 100 + length - 1) / length};
    MPI_Allreduce(MPI_IN_PLACE, figures, 2, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
    if (rank) printf("corrupt=%ld peak_percent=%ld\n", figures[0], figures[1]);
    MPI_Finalize();
    return corrupt != 0;
}
