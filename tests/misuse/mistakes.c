/* mistakes NAME: makes one mistake with the heap. It first prints the address that the report must name. */
#include <dlfcn.h>
#include <pthread.h>
#include <rdmalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wuse-after-free"
#pragma GCC diagnostic ignored "-Wfree-nonheap-object"

#define NEED(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(2)))

enum { SMALL = 48, LARGE = 1 << 20, HUGE = 1 << 30, MANY = 10000 };

static void *culprit(void *address) {
    printf("%p\n", address);
    fflush(stdout);
    return address;
}

static int accept_range(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    (void)context, (void)addr, (void)length, (void)access, (void)keys;
    return 0;
}

static int accept_keys(void *context, const rdmalloc_keys *keys) {
    (void)context, (void)keys;
    return 0;
}

static rdmalloc_lease lease_on(void *addr) {
    static const rdmalloc_backend backend = {sizeof backend, accept_range, accept_keys};
    static rdmalloc_domain *domain;
    rdmalloc_lease lease;
    NEED(domain || !rdmalloc_domain_open(&backend, NULL, NULL, &domain));
    NEED(!rdmalloc_acquire(domain, addr, 1, 0, &lease));
    return lease;
}

static void *free_twice(void *block) {
    free(block);
    free(block);
    return NULL;
}

static void on_new_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    NEED(!pthread_create(&thread, NULL, body, argument) && !pthread_join(thread, NULL));
}

static void free_static(void) {
    static char buffer[SMALL];
    free(culprit(buffer));
}

static void realloc_static(void) {
    static char buffer[SMALL];
    NEED(realloc(culprit(buffer), LARGE));
}

static void free_small_twice(void) { free_twice(culprit(malloc(SMALL))); }
static void free_large_twice(void) { free_twice(culprit(malloc(LARGE))); }
static void free_huge_twice(void) { free_twice(culprit(malloc(HUGE))); }
static void free_inside_large(void) { free(culprit((char *)malloc(LARGE) + 4096)); }
static void free_inside_small(void) { free(culprit((char *)malloc(SMALL) + 16)); }
static void free_twice_on_idle_thread(void) { on_new_thread(free_twice, culprit(malloc(SMALL))); }

/* Its span has meanwhile been given to another size. */
static void free_survivor_twice(void) {
    static void *blocks[2 * MANY];
    for (size_t i = 0; i < 2 * MANY; i++) blocks[i] = malloc(SMALL);
    for (size_t i = 0; i < 2 * MANY; i++)
        if (i % 1000) free(blocks[i]);
    for (size_t i = 0; i < MANY; i++) NEED(malloc(1500));
    free_twice(culprit(blocks[MANY + 5000]));
}

static void *allocate_then_free_twice(void *block) {
    free(malloc(1));
    return free_twice(block);
}

/* One size goes home in batches, and the other a block at a time. */
static void free_twice_on_busy_thread(void) { on_new_thread(allocate_then_free_twice, culprit(malloc(SMALL))); }
static void free_medium_twice_on_busy_thread(void) { on_new_thread(allocate_then_free_twice, culprit(malloc(100000))); }

static void free_leased_twice(void) {
    void *block = culprit(malloc(SMALL));
    lease_on(block);
    free_twice(block);
}

static void free_twice_far_apart(void) {
    static void *blocks[MANY];
    for (size_t i = 0; i < MANY; i++) blocks[i] = malloc(SMALL);
    culprit(blocks[1]);
    for (size_t i = 1; i < MANY; i++) free(blocks[i]);
    free(blocks[1]);
}

static void release_twice(int warm) {
    void *block = culprit(malloc(LARGE));
    rdmalloc_lease lease = lease_on(block);
    for (int hit = 0; hit < warm; hit++) {
        rdmalloc_release(&lease);
        lease = lease_on(block);
    }
    rdmalloc_lease copy = lease;
    rdmalloc_release(&lease);
    /* A new lease in the same place must not hide the mistake. */
    lease_on(block);
    rdmalloc_release(&copy);
}

static void release_miss_twice(void) { release_twice(0); }
static void release_hit_twice(void) { release_twice(3); }

static void clone_after_release(void) {
    rdmalloc_lease lease = lease_on(culprit(malloc(LARGE))), clone;
    rdmalloc_release(&lease);
    rdmalloc_lease_clone(&lease, &clone);
}

static void write_after_free(void) {
    char *block = malloc(SMALL);
    culprit(block + 24);
    free(block);
    block[24] = 1;
    for (size_t i = 0; i < MANY; i++) free(malloc(1));
}

/* The next block is free, and its first word is the link to the one after. */
static void overflow_into_free_list(void) {
    enum { UNUSED_SIZE = 208 };
    char *block = malloc(UNUSED_SIZE);
    culprit(block + UNUSED_SIZE);
    for (size_t i = 0; i < UNUSED_SIZE + sizeof(void *); i++) ((volatile char *)block)[i] = 'x';
    NEED(malloc(UNUSED_SIZE));
}

static void acquire_freed(size_t size) {
    void *block = culprit(malloc(size));
    rdmalloc_lease lease = lease_on(block);
    rdmalloc_release(&lease);
    free(block);
    lease_on(block);
}

static void acquire_freed_small(void) { acquire_freed(SMALL); }
static void acquire_freed_large(void) { acquire_freed(LARGE); }

static void free_under_lease(void) {
    void *block = culprit(malloc(LARGE));
    rdmalloc_lease lease = lease_on(block);
    free(block);
    rdmalloc_release(&lease);
}

static void exit_with_lease(void) { lease_on(culprit(malloc(LARGE))); }

static void reuse_at_once(void) {
    for (size_t size = SMALL; size <= LARGE; size *= 8) {
        void *block = malloc(size);
        free(block);
        puts(malloc(size) == block ? "reused" : "delayed");
    }
}

static void *plug_in(const char *name) {
    void *library = dlopen(getenv("PLUG_IN"), RTLD_NOW | RTLD_DEEPBIND);
    NEED(library);
    return dlsym(library, name);
}

static void free_plug_ins_block(void) {
    void *(*allocate)(size_t) = (void *(*)(size_t))plug_in("plug_in_allocate");
    rdmalloc_stats stats = {.size = sizeof stats};
    free(culprit(allocate(SMALL)));
    NEED(!rdmalloc_get_stats(&stats));
    printf("%llu\n", (unsigned long long)stats.foreign_frees);
}

/* Each side frees its own blocks, and uses the other's. */
static void share_with_plug_in(void) {
    void *(*allocate)(size_t) = (void *(*)(size_t))plug_in("plug_in_allocate");
    void (*give_back)(void *) = (void (*)(void *))plug_in("plug_in_free");
    void (*copy)(void *, const void *, size_t) = (void (*)(void *, const void *, size_t))plug_in("plug_in_copy");
    char *theirs = allocate(LARGE), *ours = strdup("whole");
    rdmalloc_span_info info = {.size = sizeof info};
    NEED(rdmalloc_query(theirs, &info) && !rdmalloc_query(ours, &info));
    copy(theirs, ours, strlen(ours) + 1);
    rdmalloc_lease lease = lease_on(theirs);
    printf("%s %zu\n", theirs, lease.keys.length);
    rdmalloc_release(&lease);
    give_back(theirs);
    free(ours);
}

static void plug_in_frees_ours(void) {
    void (*give_back)(void *) = (void (*)(void *))plug_in("plug_in_free");
    NEED(calloc(1, LARGE));
    give_back(calloc(1, LARGE));
}

static void print_settings(void) {
    const char *names[] = {"RDMALLOC_KEEP_BYTES", "RDMALLOC_DECAY", "RDMALLOC_REUSE", "RDMALLOC_HUGE_PAGES"};
    char value[64];
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        NEED(!rdmalloc_get(names[i], value, sizeof value));
        printf("%s;", value);
    }
}

int main(int argc, char **argv) {
#define CHOICE(name)                                                                                                   \
    if (argc == 2 && !strcmp(argv[1], #name)) return name(), 0
    CHOICE(free_static);
    CHOICE(realloc_static);
    CHOICE(free_small_twice);
    CHOICE(free_survivor_twice);
    CHOICE(free_large_twice);
    CHOICE(free_huge_twice);
    CHOICE(free_inside_large);
    CHOICE(free_inside_small);
    CHOICE(free_twice_on_idle_thread);
    CHOICE(free_twice_on_busy_thread);
    CHOICE(free_medium_twice_on_busy_thread);
    CHOICE(free_leased_twice);
    CHOICE(free_twice_far_apart);
    CHOICE(release_miss_twice);
    CHOICE(release_hit_twice);
    CHOICE(clone_after_release);
    CHOICE(write_after_free);
    CHOICE(overflow_into_free_list);
    CHOICE(acquire_freed_small);
    CHOICE(acquire_freed_large);
    CHOICE(free_under_lease);
    CHOICE(exit_with_lease);
    CHOICE(reuse_at_once);
    CHOICE(free_plug_ins_block);
    CHOICE(share_with_plug_in);
    CHOICE(plug_in_frees_ours);
    CHOICE(print_settings);
    return 2;
}
