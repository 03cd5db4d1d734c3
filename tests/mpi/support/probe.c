#include "probe.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_REGIONS = 8192 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct region {
    const void *mr;
    uintptr_t start, end;
} regions[MAX_REGIONS];
static size_t region_count, registrations;
static pid_t registrar;
/* munmap's first instructions, in memory and in libc's file, and whether they have differed at a registration. */
static char *munmap_code, munmap_original[16];
static bool patched;

__attribute__((constructor)) static void read_libc(void) {
    Dl_info libc;
    munmap_code = dlsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), "munmap");
    if (!dladdr(munmap_code, &libc)) abort();
    int file = open(libc.dli_fname, O_RDONLY);
    if (pread(file, munmap_original, sizeof munmap_original, munmap_code - (char *)libc.dli_fbase) <= 0) abort();
    close(file);
}

static void *real(void *_Atomic *known, const char *name) {
    if (!*known) *known = dlsym(RTLD_NEXT, name) ?: dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
    return *known;
}

int ibv_cmd_reg_mr(void *pd, void *addr, size_t length, uint64_t iova, int access, void *mr, void *command,
                   size_t command_size, void *response, size_t response_size) {
    static void *_Atomic known;
    __typeof__(ibv_cmd_reg_mr) *next = real(&known, __func__);
    int error = next(pd, addr, length, iova, access, mr, command, command_size, response, response_size);
    if (error) return error;
    pthread_mutex_lock(&lock);
    if (region_count == MAX_REGIONS) abort();
    regions[region_count++] = (struct region){mr, (uintptr_t)addr, (uintptr_t)addr + length};
    registrations++;
    registrar = getpid();
    patched |= memcmp(munmap_code, munmap_original, sizeof munmap_original) != 0;
    pthread_mutex_unlock(&lock);
    return 0;
}

/* A child may register too. */
static void take_lock(void) { pthread_mutex_lock(&lock); }
static void drop_lock(void) { pthread_mutex_unlock(&lock); }
__attribute__((constructor)) static void survive_forks(void) { pthread_atfork(take_lock, drop_lock, drop_lock); }

static struct region forget(const void *mr) {
    struct region forgotten = {0};
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < region_count && !forgotten.mr; i++) {
        if (regions[i].mr != mr) continue;
        forgotten = regions[i];
        regions[i] = regions[--region_count];
    }
    pthread_mutex_unlock(&lock);
    return forgotten;
}

/* Forgets first, as rdmalloc's own hook may come after this one and let another thread reuse the memory. */
int ibv_cmd_dereg_mr(void *mr) {
    static void *_Atomic known;
    __typeof__(ibv_cmd_dereg_mr) *next = real(&known, __func__);
    struct region forgotten = forget(mr);
    int error = next(mr);
    pthread_mutex_lock(&lock);
    if (error && forgotten.mr) regions[region_count++] = forgotten;
    pthread_mutex_unlock(&lock);
    return error;
}

static size_t read_locked(const size_t *counter) {
    pthread_mutex_lock(&lock);
    size_t value = *counter;
    pthread_mutex_unlock(&lock);
    return value;
}

size_t probe_registrations(void) { return read_locked(&registrations); }
size_t probe_regions(void) { return read_locked(&region_count); }

bool probe_is_registered(const void *addr, size_t length) {
    bool found = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < region_count; i++)
        found |= regions[i].start < (uintptr_t)addr + length && (uintptr_t)addr < regions[i].end;
    pthread_mutex_unlock(&lock);
    return found;
}

__attribute__((destructor)) static void report(void) {
    const char *folder = getenv("PROBE_FOLDER"), *rank = getenv("PMI_RANK") ?: getenv("OMPI_COMM_WORLD_RANK");
    if (!folder || registrar != getpid()) return;
    int (*is_live)(void) = dlsym(RTLD_DEFAULT, "rdmalloc_is_live");
    int (*get)(const char *, char *, size_t) = dlsym(RTLD_DEFAULT, "rdmalloc_get");
    char path[4096], mode[16] = "none";
    if (is_live && is_live()) get("RDMALLOC_VERBS", mode, sizeof mode);
    snprintf(path, sizeof path, "%s/%s", folder, rank ?: "0");
    FILE *file = fopen(path, "w");
    if (!file) abort();
    fprintf(file, "mode=%s registrations=%zu regions=%zu patched=%d\n", mode, registrations, region_count, patched);
    fclose(file);
}
