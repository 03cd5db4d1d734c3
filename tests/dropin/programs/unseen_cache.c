/* An old MPI library: it caches io_uring registrations by address, where the shim cannot see them.
 *
 *   unseen_cache SCENARIO [PARAMETER VALUE]...    calls mallopt with each pair first
 *
 * Prints how many sends carried stale bytes, and the peak of resident memory in MiB. */
#include <liburing.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define MUST(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))
enum { MESSAGE = 4096, SLOTS = 1024, CANNOT_RUN = 77 };

static struct io_uring ring;
static const char *cached[SLOTS];
static int wire, corrupt;

static int slot_of(char *message) {
    int slot = 0;
    while (cached[slot] && cached[slot] != message) MUST(++slot < SLOTS);
    if (!cached[slot])
        MUST(io_uring_register_buffers_update_tag(&ring, slot, &(struct iovec){message, MESSAGE}, NULL, 1) == 1);
    cached[slot] = message;
    return slot;
}

/* Sends from each multiple of `stride` in the block, so that blocks that overlap meet each other's keys. */
static void send_from(char *block, size_t size, size_t stride) {
    static int value;
    char received[MESSAGE];
    struct io_uring_cqe *completion;
    for (char *message = block + -(uintptr_t)block % stride; message + MESSAGE <= block + size; message += stride) {
        memset(message, 1 + value++ % 251, MESSAGE);
        int slot = slot_of(message);
        io_uring_prep_write_fixed(io_uring_get_sqe(&ring), wire, message, MESSAGE, 0, slot);
        MUST(io_uring_submit(&ring) == 1 && !io_uring_wait_cqe(&ring, &completion) && completion->res == MESSAGE);
        io_uring_cqe_seen(&ring, completion);
        MUST(pread(wire, received, MESSAGE, 0) == MESSAGE);
        corrupt += memcmp(received, message, MESSAGE) != 0;
    }
}

/* Each way in which an allocator likes to let go of pages: free, calloc, realloc up and down, and decay. */
static void churn(void) {
    for (int round = 0; round < 3; round++) {
        char *block = round % 2 ? calloc(200, MIB) : malloc(200 * MIB), *fence = malloc(200 * MIB);
        MUST(block && fence);
        send_from(block, 200 * MIB, 32 * MIB);
        MUST(block = realloc(block, 300 * MIB));
        send_from(block, 300 * MIB, 32 * MIB);
        MUST(block = realloc(block, MIB));
        free(fence);
        usleep(20000);
        free(block);
    }
}

/* HPL's pattern: each matrix is a little larger than the last, and something small stays behind each. */
static void growing_matrices(void) {
    for (size_t size = 700 * MIB; size <= 720 * MIB; size += 10 * MIB) {
        char *matrix = malloc(size), *kept = malloc(MIB);
        MUST(matrix && kept);
        memset(kept, 1, MIB);
        send_from(memset(matrix, 0, size), size, 8 * MIB);
        free(matrix);
    }
}

int main(int argc, char **argv) {
    struct rusage usage;
    MUST(argc % 2 == 0);
    for (int i = 2; i < argc; i += 2) MUST(mallopt(atoi(argv[i]), atoi(argv[i + 1])) == 1);
    if (io_uring_queue_init(4, &ring, 0) || io_uring_register_buffers_sparse(&ring, SLOTS)) {
        fputs("io_uring's fixed buffers are not available\n", stderr);
        return CANNOT_RUN;
    }
    MUST((wire = memfd_create("wire", 0)) >= 0);
    (strcmp(argv[1], "hpl") ? churn : growing_matrices)();
    getrusage(RUSAGE_SELF, &usage);
    printf("%d %ld\n", corrupt, usage.ru_maxrss >> 10);
    return 0;
}
