#include "stand_in.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ENTRIES = 256, ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

struct {
    int is_its_own[6], is_inside_free, is_finalized;
} mvapich2_minfo;

/* A queued region is found no more, and stays registered until a flush. */
static struct entry {
    struct ibv_mr *mr;
    bool is_queued;
} cache[ENTRIES];
/* A thread that has it already gets an error, and leaves the cache alone. */
static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static bool is_on;
static pid_t owner;
static struct ibv_pd *domain;
static struct ibv_mr *own_buffer;
static struct ibv_mr *(*reg_mr)(struct ibv_pd *, void *, size_t, int);
static int (*dereg_mr)(struct ibv_mr *);

int mvapich2_minit(void) {
    memset(&mvapich2_minfo, 0, sizeof mvapich2_minfo);
    void *blocks[] = {realloc(malloc(64), 64), calloc(64, 1), valloc(64), memalign(64, 64)};
    for (int i = 0; i < 4; i++) free(blocks[i]);
    for (int i = 0; i < 6; i++)
        if (!mvapich2_minfo.is_its_own[i]) return 1;
    return 0;
}

void mvapich2_mem_unhook(void *start, size_t length) {
    if (!is_on || mvapich2_minfo.is_finalized || pthread_mutex_lock(&lock)) return;
    for (struct entry *entry = cache; entry < cache + ENTRIES; entry++) {
        struct ibv_mr *mr = entry->mr;
        if (mr && (char *)mr->addr < (char *)start + length && (char *)start < (char *)mr->addr + mr->length)
            entry->is_queued = true;
    }
    pthread_mutex_unlock(&lock);
}

static void end_regions(bool queued) {
    if (pthread_mutex_lock(&lock)) return;
    for (struct entry *entry = cache; entry < cache + ENTRIES; entry++) {
        if (!entry->mr || entry->is_queued != queued) continue;
        if (getpid() != owner || dereg_mr(entry->mr)) abort();
        *entry = (struct entry){0};
    }
    pthread_mutex_unlock(&lock);
}

void flush_dereg_mrs_external(void) { end_regions(true); }

#ifndef WITHOUT_HOOK
int munmap(void *start, size_t length) {
    mvapich2_mem_unhook(start, length);
    return syscall(SYS_munmap, start, length);
}
#endif

bool stand_in_init(struct ibv_pd *pd) {
    void *library = dlopen("libibverbs.so", RTLD_NOW);
    reg_mr = dlsym(library, "ibv_reg_mr");
    dereg_mr = dlsym(library, "ibv_dereg_mr");
    owner = getpid();
    domain = pd;
    own_buffer = reg_mr(pd, mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, ACCESS);
    return is_on = !mvapich2_minit();
}

uint32_t stand_in_key(void *start, size_t length) {
    struct entry *found = NULL, *vacant = NULL;
    pthread_mutex_lock(&lock);
    for (struct entry *entry = cache; entry < cache + ENTRIES; entry++) {
        if (!entry->mr) vacant = entry;
        if (entry->mr && !entry->is_queued && entry->mr->addr == start && entry->mr->length >= length) found = entry;
    }
    if (!found && (!(found = vacant) || !(found->mr = reg_mr(domain, start, length, ACCESS)))) abort();
    uint32_t key = found->mr->lkey;
    pthread_mutex_unlock(&lock);
    return key;
}

/* It counts on its malloc to have flushed the queue by the time that its own buffers have gone. */
void stand_in_finalize(void) {
    mvapich2_minfo.is_finalized = 1;
    if (dereg_mr(own_buffer)) abort();
    end_regions(false);
}
