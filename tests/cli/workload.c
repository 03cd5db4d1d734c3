/* A program for the statistics to describe.
 *
 *   workload known     holds 48 MiB, makes 10 misses and 90 hits, and prints what mallinfo2 says
 *   workload cycle     sends from 200 buffers of 256 KiB in turn, five times
 *   workload wait      makes the known figures, and waits to be killed
 *   workload spike     has 300 MiB for a moment, and touches 20 of them
 *   workload fork      leaves its folder, and forks a child that exits
 *   workload threads   ends its main thread before another that prints
 *   workload files     closes every descriptor, and checks for a while that new ones get the lowest number */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <rdmalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BUFFER = 256 << 10, KEY = 987654321 };

static void require(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "workload: %s failed\n", what);
        _exit(1);
    }
}

static int reg(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    (void)context, (void)addr, (void)length, (void)access;
    keys->lkey = keys->rkey = KEY;
    return 0;
}

static int dereg(void *context, const rdmalloc_keys *keys) {
    (void)context, (void)keys;
    return 0;
}

static void send_from_buffers(int count, int rounds) {
    static char *buffers[200];
    rdmalloc_backend backend = {sizeof backend, reg, dereg};
    rdmalloc_domain *domain;
    require(!rdmalloc_domain_open(&backend, NULL, NULL, &domain), "open");
    for (int i = 0; i < count; i++) buffers[i] = strcpy(malloc(BUFFER), "secret contents");
    for (int i = 0; i < count * rounds; i++) {
        rdmalloc_lease lease;
        require(!rdmalloc_acquire(domain, buffers[i % count], BUFFER, RDMALLOC_REMOTE_READ, &lease), "acquire");
        rdmalloc_release(&lease);
    }
}

static void make_known_figures(void) {
    memset(malloc(48 << 20), 1, 48 << 20);
    send_from_buffers(10, 10);
}

static void print_mallinfo(void) {
    /* A stream that allocates nothing, so that the figures stay as they are until exit. */
    static char buffer[BUFSIZ];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    struct mallinfo2 info = mallinfo2();
    printf("%zu %zu\n", info.uordblks + info.hblkhd, info.arena + info.hblkhd);
    require(!malloc_info(0, stdout), "malloc_info");
}

static void *print_late(void *main_thread) {
    pthread_join(*(pthread_t *)main_thread, NULL);
    printf("still buffered");
    return NULL;
}

static void reuse_descriptors(void) {
    for (int fd = 3; fd < 1024; fd++) close(fd);
    for (clock_t end = clock() + CLOCKS_PER_SEC / 2; clock() < end;)
        require(open("/dev/null", O_RDONLY) == 3 && !close(3), "getting descriptor 3");
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "known")) {
        make_known_figures();
        print_mallinfo();
    } else if (!strcmp(mode, "cycle")) {
        send_from_buffers(200, 5);
    } else if (!strcmp(mode, "wait")) {
        make_known_figures();
        pause();
    } else if (!strcmp(mode, "spike")) {
        free(memset(malloc(300 << 20), 1, 20 << 20));
    } else if (!strcmp(mode, "fork")) {
        int status = 0;
        require(!chdir("/"), "chdir");
        require(fork() == 0 || (wait(&status) > 0 && status == 0), "the child");
    } else if (!strcmp(mode, "threads")) {
        static pthread_t self, other;
        self = pthread_self();
        require(!pthread_create(&other, NULL, print_late, &self), "pthread_create");
        pthread_exit(NULL);
    } else {
        require(!strcmp(mode, "files"), "finding the mode");
        reuse_descriptors();
    }
    return 0;
}
