/* Two MPI ranks send from memory that is allocated and freed in the ways named on the command line. Each way prints
 * its figures. The program fails if a byte was wrong. It runs under any malloc, with the probe preloaded. */
#include "../support/probe.h"

#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <rdmalloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#pragma weak probe_is_registered
#pragma weak rdmalloc_get_stats

/* Every stack sends this much by rendezvous. */
enum { LENGTH = 256 << 10, THREADS = 3 };

static int rank;
static atomic_long corrupt, sent;

/* Rank 0 sends. Each word differs from every other of the run, so a stale page or a wrong offset shows. */
static void transfer(void *buffer, size_t length, int tag, unsigned round) {
    uint64_t *words = buffer, first = (uint64_t)(tag * 1000 + round + 1) << 32;
    size_t count = length / sizeof *words, wrong = 0;
    if (!buffer) abort();
    for (size_t i = 0; i < count; i++) words[i] = rank ? 0 : first + i;
    if (rank == 0) MPI_Send(buffer, length, MPI_BYTE, 1, tag, MPI_COMM_WORLD);
    if (rank == 1) MPI_Recv(buffer, length, MPI_BYTE, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < count; i++) wrong += words[i] != first + i;
    corrupt += wrong != 0;
    sent += length;
}

static void *thread_rounds(void *tag) {
    for (unsigned round = 0; round < 4; round++) {
        size_t length = round == 2 ? LENGTH / 4 : LENGTH;
        void *buffer = malloc(round % 2 ? 40 << 20 : length);
        transfer(buffer, length, (intptr_t)tag, round);
        free(buffer);
        if (round == 1) malloc_trim(0);
    }
    return NULL;
}

static void threads(void) {
    pthread_t thread[THREADS];
    for (intptr_t i = 0; i < THREADS; i++)
        if (pthread_create(&thread[i], NULL, thread_rounds, (void *)(10 + i))) abort();
    for (int i = 0; i < THREADS; i++) pthread_join(thread[i], NULL);
}

static void use_the_heap_and_exit(const uint64_t *sent_earlier) {
    if (sent_earlier[0] == 0 || sent_earlier[1] != sent_earlier[0] + 1) _exit(2);
    for (size_t length = 16; length <= 4 * LENGTH; length *= 2) {
        char *block = malloc(length), *zeros = calloc(1, length);
        memset(block, 1, length);
        if (zeros[0] || zeros[length - 1]) _exit(1);
        free(block);
        free(zeros);
    }
    malloc_trim(0);
    _exit(0);
}

/* Forks with one registered buffer in use and another freed. The parent writes while the child still shares pages. */
static void forks(void) {
    void *kept = malloc(LENGTH);
    transfer(kept, LENGTH, 1, 99);
    for (unsigned round = 0; round < 3; round++) {
        void *freed = malloc(LENGTH);
        transfer(freed, LENGTH, 1, round);
        free(freed);
        int go[2], status;
        if (pipe(go)) abort();
        pid_t child = fork();
        if (child == 0 && read(go[0], &status, 1) == 1) use_the_heap_and_exit(kept);
        transfer(kept, LENGTH, 2, round);
        if (write(go[1], "", 1) != 1 || waitpid(child, &status, 0) != child) abort();
        if (status) printf("the child ended with status %#x\n", status), corrupt++;
        close(go[0]);
        close(go[1]);
    }
    free(kept);
}

/* Pages leave and come back, so a stack's cache must hear of it. */
static void releases(void) {
    for (unsigned round = 0; round < 4; round++) {
        char *buffer = malloc(LENGTH);
        transfer(buffer, LENGTH, 3, round);
        buffer = realloc(buffer, (size_t)(8 + round) << 20);
        transfer(buffer, LENGTH, 4, round);
        free(buffer);
        malloc_trim(0);
    }
}

/* No malloc sees these come and go, so the stack's own hooks must still work. */
static void mappings(void) {
    for (unsigned round = 0; round < 8; round++) {
        void *buffer = mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        transfer(buffer, LENGTH, 6, round);
        munmap(buffer, LENGTH);
    }
}

/* Finds where the stack stops copying a message, and registers its buffer. */
static void sizes(void) {
    size_t smallest = 0;
    for (size_t length = 4 * LENGTH; length >= 4096; length /= 2) {
        /* Never freed, and only its middle is sent, so no other region covers it. */
        char *buffer = (char *)malloc(length + 2 * LENGTH) + LENGTH;
        for (unsigned round = 0; round < 3; round++) transfer(buffer, length, 7, round);
        if (probe_is_registered(buffer, length)) smallest = length;
    }
    if (!rank) printf("smallest_registered=%zu\n", smallest);
}

static void reuse(void) {
    long figures[2] = {0}, *handed_out_registered = &figures[0], *most_waiting = &figures[1];
    for (unsigned round = 0; round < 24; round++) {
        void *buffer = malloc(LENGTH);
        *handed_out_registered += probe_is_registered(buffer, LENGTH);
        transfer(buffer, LENGTH, 5, round);
        free(buffer);
        rdmalloc_stats stats = {.size = sizeof stats};
        if (rdmalloc_get_stats && rdmalloc_get_stats(&stats)) abort();
        if ((long)stats.waiting_bytes > *most_waiting) *most_waiting = stats.waiting_bytes;
    }
    MPI_Allreduce(MPI_IN_PLACE, figures, 2, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
    if (rank) printf("handed_out_registered=%ld most_waiting=%ld\n", *handed_out_registered, *most_waiting);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } ways[] = {{"threads", threads}, {"forks", forks},       {"releases", releases},
                {"reuse", reuse},     {"mappings", mappings}, {"sizes", sizes},
                {NULL, NULL}};
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (provided != MPI_THREAD_MULTIPLE) return puts("this MPI has no MPI_THREAD_MULTIPLE"), 1;
    for (int i = 1; i < argc; i++) {
        size_t way = 0;
        while (ways[way].name && strcmp(ways[way].name, argv[i])) way++;
        if (!ways[way].name) return printf("there is no scenario %s\n", argv[i]), 2;
        ways[way].run();
    }
    if (rank) printf("corrupt=%ld sent=%ld\n", (long)corrupt, (long)sent);
    MPI_Finalize();
    return corrupt != 0;
}
