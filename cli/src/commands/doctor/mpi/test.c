/* The MPI program of `rdmalloc doctor --mpi`. Pairs of ranks exchange messages from four kinds of buffer, and check
 * every word. It knows nothing of rdmalloc, so one binary runs under every malloc. Rank 0 prints its figures as JSON.
 *
 *   mpicc -rdynamic -fno-builtin test.c -ldl */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <execinfo.h>
#include <glob.h>
#include <malloc.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { KIB = 1024, MIB = KIB * KIB, LONGEST = 2 * MIB, HALO = 320 * KIB };

/* What one kind of buffer gave. */
struct figures {
    long messages, wrong, registrations, bytes;
    double seconds;
};

static int rank, ranks, peer;
static long registrations, received_bytes;
/* The library that asked for the latest registration. */
static const char *registrar = "other";

static const char *library_on_the_stack(void) {
    void *frames[24];
    int depth = backtrace(frames, sizeof frames / sizeof *frames);
    for (int i = 0; i < depth; i++) {
        Dl_info object;
        if (!dladdr(frames[i], &object) || !object.dli_fname) continue;
        if (strstr(object.dli_fname, "/libfabric.so") || strstr(object.dli_fname, "-fi.so")) return "libfabric";
        if (strstr(object.dli_fname, "/libuct")) return "ucx";
    }
    return "other";
}

/* Set once the payload has begun, for the first of its registrations. */
static int asks_who_registers;

/* Every verbs provider makes a region through this function of libibverbs, whoever asked and through whatever cache. */
int ibv_cmd_reg_mr(void *pd, void *addr, size_t length, uint64_t iova, int access, void *mr, void *command,
                   size_t command_size, void *response, size_t response_size) {
    static int (*real)(void *, void *, size_t, uint64_t, int, void *, void *, size_t, void *, size_t);
    if (!real) *(void **)&real = dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), "ibv_cmd_reg_mr");
    if (asks_who_registers) registrar = library_on_the_stack();
    asks_who_registers = 0;
    registrations++;
    return real(pd, addr, length, iova, access, mr, command, command_size, response, response_size);
}

static void *or_abort(void *memory) {
    if (memory && memory != MAP_FAILED) return memory;
    fprintf(stderr, "rank %d has no memory left\n", rank);
    MPI_Abort(MPI_COMM_WORLD, 1);
    return NULL;
}

/* No word recurs in a run, so a stale page always shows. Only the transfer is timed. */
static void exchange(struct figures *figures, void *out, void *in, size_t length) {
    static uint64_t serial;
    uint64_t *sent = out, *got = in, first = ++serial << 44;
    size_t count = length / sizeof *sent, wrong = 0;
    for (size_t i = 0; i < count; i++) sent[i] = first + ((uint64_t)rank << 20) + i, got[i] = 0;
    long before = registrations;
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    MPI_Sendrecv(out, (int)length, MPI_BYTE, peer, 0, in, (int)length, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    figures->seconds += MPI_Wtime() - start;
    for (size_t i = 0; i < count; i++) wrong += got[i] != first + ((uint64_t)peer << 20) + i;
    figures->registrations += registrations - before;
    figures->wrong += wrong != 0;
    figures->messages++;
    figures->bytes += (long)length;
    received_bytes += (long)length;
}

/* The same lengths on every rank and in every run, from 64 KiB up. */
static size_t length_of(unsigned step) { return 64 * KIB + (step * 2654435761u >> 8) % (LONGEST - 64 * KIB) / 8 * 8; }

/* Each is allocated for one exchange. */
static void fresh_buffers(struct figures *figures) {
    for (unsigned step = 1; step <= 24; step++) {
        void *out = or_abort(malloc(length_of(step))), *in = or_abort(malloc(length_of(step)));
        exchange(figures, out, in, length_of(step));
        free(out), free(in);
    }
}

/* One pair serves every exchange, each time from the next address, as the rows of a matrix do. */
static void reused_buffers(struct figures *figures) {
    enum { ROWS = 16, PASSES = 3 };
    char *out = or_abort(malloc(ROWS * HALO)), *in = or_abort(malloc(ROWS * HALO));
    for (int i = 0; i < PASSES * ROWS; i++) exchange(figures, out + i % ROWS * HALO, in + i % ROWS * HALO, HALO);
    free(out), free(in);
}

/* No malloc sees these come and go. */
static void mapped_buffers(struct figures *figures) {
    for (int step = 0; step < 12; step++) {
        char *both = or_abort(mmap(NULL, 3 * HALO, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        exchange(figures, both, both + 2 * HALO, HALO);
        munmap(both, 3 * HALO);
    }
}

static char *touched(size_t length) {
    char *block = or_abort(malloc(length));
    for (size_t at = 0; at < length; at += 4 * KIB) ((volatile char *)block)[at] = 1;
    return block;
}

/* Fields send a halo each and are freed, and one array of their total size follows. This sets the peak. */
static void fields(struct figures *figures) {
    enum { FIELDS = 3, FIELD = 40 * MIB };
    char *in = or_abort(malloc(HALO)), *field[FIELDS];
    for (int i = 0; i < FIELDS; i++) exchange(figures, (field[i] = touched(FIELD)) + FIELD / 2, in, HALO);
    for (int i = 0; i < FIELDS; i++) free(field[i]);
    free(touched((size_t)FIELDS * FIELD)), free(in);
}

/* Pages leave in each way that glibc has. A stack may hear of munmap, which takes the fields, and not of the brk and
 * madvise that shrink the heap. When glibc shrinks it unasked is a matter of luck, so a trim makes sure. */
static void releases(struct figures *figures) {
    fields(figures);
    for (int step = 0; step < 8; step++) {
        void *out = or_abort(malloc(HALO)), *in = or_abort(malloc(HALO));
        exchange(figures, out, in, HALO);
        free(out), free(in);
        malloc_trim(0);
    }
}

/* Repeats a pattern for long enough to time it on a fast network. Registrations are those of the first round. */
static struct figures measure(void (*pattern)(struct figures *), double least_seconds) {
    struct figures figures = {0};
    long of_first_round = -1;
    double start = MPI_Wtime();
    for (int again = 1; again; MPI_Bcast(&again, 1, MPI_INT, 0, MPI_COMM_WORLD)) {
        pattern(&figures);
        if (of_first_round < 0) of_first_round = figures.registrations;
        again = MPI_Wtime() - start < least_seconds;
    }
    figures.registrations = of_first_round;
    MPI_Allreduce(MPI_IN_PLACE, &figures.wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    figures.messages *= ranks;
    return figures;
}

static long number_in(const char *path, const char *label) {
    char line[256];
    long number = 0;
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file))
        if (!strncmp(line, label, strlen(label))) number = atol(line + strlen(label));
    if (file) fclose(file);
    return number;
}

/* At most what this node's verbs ports have sent, in bytes, or -1 if they do not say. Soft-RoCE counts only packets. */
static long bytes_on_the_wire(void) {
    static const struct {
        const char *files;
        long unit;
    } counters[] = {{"/sys/class/infiniband/*/ports/*/counters/port_xmit_data", 4},
                    {"/sys/class/infiniband/*/ports/*/hw_counters/sent_pkts", 4096}};
    long bytes = -1;
    for (size_t kind = 0; kind < sizeof counters / sizeof *counters; kind++) {
        glob_t found;
        if (glob(counters[kind].files, 0, NULL, &found)) continue;
        if (bytes < 0) bytes = 0;
        for (size_t i = 0; i < found.gl_pathc; i++) bytes += number_in(found.gl_pathv[i], "") * counters[kind].unit;
        globfree(&found);
    }
    return bytes;
}

static int peer_is_on_this_host(void) {
    char own[256] = {0}, other[sizeof own];
    gethostname(own, sizeof own - 1);
    MPI_Sendrecv(own, sizeof own, MPI_CHAR, peer, 1, other, sizeof other, MPI_CHAR, peer, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    return !strcmp(own, other);
}

/* On every rank. */
static int is_rdmalloc_live(void) {
    int (*is_live)(void);
    *(void **)&is_live = dlsym(RTLD_DEFAULT, "rdmalloc_is_live");
    int live = is_live && is_live();
    MPI_Allreduce(MPI_IN_PLACE, &live, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return live;
}

static void announce(void) {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    version[strcspn(version, ",\n")] = 0;
    printf("rdmalloc-doctor-started %d %.100s\n", ranks, version);
    fflush(stdout);
}

static void print(const char *name, struct figures figures) {
    printf("\"%s\": {\"messages\": %ld, \"wrong\": %ld, \"registrations\": %ld, \"bytes_per_second\": %.0f}, ", name,
           figures.messages, figures.wrong, figures.registrations,
           figures.seconds > 0 ? (double)figures.bytes / figures.seconds : 0);
}

static const char *truth(int value) { return value ? "true" : "false"; }

int main(int argc, char **argv) {
    /* The first backtrace loads a library, which must not happen under the stack's locks. */
    library_on_the_stack();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (!rank) announce();
    if (ranks < 2) return MPI_Finalize();
    /* Launchers fill a node before the next, so the two halves of a job are the likeliest to be apart. */
    int half = ranks / 2;
    peer = rank < half ? rank + half : rank < 2 * half ? rank - half : rank;
    int is_local = peer_is_on_this_host(), is_live = is_rdmalloc_live();

    long wire = bytes_on_the_wire();
    asks_who_registers = 1;
    struct figures fresh = measure(fresh_buffers, 0.3), reused = measure(reused_buffers, 0.3);
    struct figures halos = measure(releases, 0), mapped = measure(mapped_buffers, 0);
    int has_moved = bytes_on_the_wire() - wire >= received_bytes / 4;
    long peak_kib = number_in("/proc/self/status", "VmHWM:");
    MPI_Allreduce(MPI_IN_PLACE, &peak_kib, 1, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
    if (!rank) {
        printf("rdmalloc-doctor-figures {");
        print("fresh", fresh), print("reused", reused), print("halos", halos), print("mapped", mapped);
        printf("\"peak_bytes\": %ld, \"registrar\": \"%s\", \"rdmalloc_is_live\": %s, \"peer_is_local\": %s, "
               "\"port_counters_moved\": %s}\n",
               peak_kib * KIB, registrar, truth(is_live), truth(is_local), wire < 0 ? "null" : truth(has_moved));
        fflush(stdout);
    }
    return MPI_Finalize();
}
