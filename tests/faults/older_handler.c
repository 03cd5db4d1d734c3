/* A fork handler that is older than rdmalloc's frees a registered block in the child. It can be older only if the
 * library is loaded late, so the program is not linked to it.
 *
 *   older_handler LIBRARY */
#include <dlfcn.h>
#include <pthread.h>
#include <rdmalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LENGTH = 1 << 18 };
#define CALL(function) ((__typeof__(&function))dlsym(library, #function))

static void *library, *block;
static int deregistrations;

static int reg(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    (void)context, (void)addr, (void)length, (void)access, (void)keys;
    return 0;
}

static int dereg(void *context, const rdmalloc_keys *keys) {
    (void)context, (void)keys;
    deregistrations++;
    return 0;
}

static void in_child(void) { CALL(free)(block); }

int main(int argc, char **argv) {
    rdmalloc_backend backend = {sizeof backend, reg, dereg};
    rdmalloc_domain *domain;
    rdmalloc_lease lease;
    int status;
    pthread_atfork(NULL, NULL, in_child);
    if (argc != 2 || !(library = dlopen(argv[1], RTLD_NOW))) return puts(dlerror()), 1;
    block = CALL(malloc)(LENGTH);
    if (CALL(rdmalloc_domain_open)(&backend, NULL, NULL, &domain)) return 1;
    if (CALL(rdmalloc_acquire)(domain, block, LENGTH, 0, &lease)) return 1;
    CALL(rdmalloc_release)(&lease);
    if (!fork()) _exit(deregistrations);
    if (wait(&status) < 0 || status) return puts("the child deregistered its parent's region"), 1;
    CALL(free)(block);
    return deregistrations != 1;
}
