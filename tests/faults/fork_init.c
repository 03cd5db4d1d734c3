/* After ibv_fork_init, registered pages are absent in a child. Its heap must neither touch nor hand out any. */
#include "cases.h"
#include "verbs_link.h"

#include <malloc.h>
#include <pthread.h>
#include <rdmalloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static const size_t SIZES[] = {64, 3000, 20 * KIB, 200 * KIB};
enum { ACCESS = RDMALLOC_LOCAL_WRITE, FORKS = 6 };

/* For each size: a block that is leased, one that is freed under its lease, and one that other code has registered. */
static struct {
    char *leased, *freed, *foreign;
    rdmalloc_lease lease, freed_lease;
    struct ibv_mr *region;
} held[COUNT(SIZES)];

static struct verbs_link nic;
static rdmalloc_domain *domain;
static atomic_bool is_over;

static void *churn(void *seed) {
    for (uint64_t state = (uintptr_t)seed; !is_over;) {
        size_t size = SIZES[next_random(&state) % COUNT(SIZES)];
        char *block = malloc(size);
        rdmalloc_lease lease;
        EXPECT_EQ(rdmalloc_acquire(domain, block, size, ACCESS, &lease), 0);
        if (state & 1024) free(block);
        rdmalloc_release(&lease);
        if (!(state & 1024)) free(block);
    }
    return NULL;
}

static void write_to_new_blocks(void) {
    char *blocks[16 * COUNT(SIZES)];
    for (size_t i = 0; i < COUNT(blocks); i++) {
        size_t size = SIZES[i % COUNT(SIZES)];
        blocks[i] = memset(i % 3 ? malloc(size) : calloc(1, size), 1, size);
    }
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
}

/* The kernel reads the byte, so an absent page is an error and not a signal. */
static bool is_absent(const char *byte) {
    int ends[2];
    return pipe(ends) == 0 && write(ends[1], byte, 1) < 0;
}

enum { CHILD_PASSED, CHILD_HAS_ALL_PAGES, CHILD_USED_THE_DOMAIN };

/* It calls no stdio, whose own blocks may lie on absent pages. */
static int use_the_heap(void) {
    rdmalloc_lease lease;
    write_to_new_blocks();
    if (!rdmalloc_acquire(domain, held[0].leased, 1, ACCESS, &lease)) return CHILD_USED_THE_DOMAIN;
    bool lacks_pages = is_absent(held[0].leased);
    for (size_t i = 0; i < COUNT(held); i++) {
        free(held[i].leased);
        free(held[i].foreign);
        rdmalloc_release(&held[i].lease);
        rdmalloc_release(&held[i].freed_lease);
    }
    write_to_new_blocks();
    malloc_trim(0);
    write_to_new_blocks();
    return lacks_pages ? CHILD_PASSED : CHILD_HAS_ALL_PAGES;
}

static void hold(size_t i) {
    size_t size = SIZES[i];
    held[i].leased = memset(malloc(size), 'a' + i, size);
    held[i].freed = malloc(size);
    held[i].foreign = malloc(size);
    EXPECT_EQ(rdmalloc_acquire(domain, held[i].leased, size, ACCESS, &held[i].lease), 0);
    EXPECT_EQ(rdmalloc_acquire(domain, held[i].freed, size, ACCESS, &held[i].freed_lease), 0);
    EXPECT(held[i].region = ibv_reg_mr(nic.pd, held[i].foreign, size, IBV_ACCESS_LOCAL_WRITE));
    free(held[i].freed);
    /* From rdma-core 51 on, the library hides no pages on a kernel that copies them at the fork. */
    uintptr_t page = (uintptr_t)held[i].leased & -page_size();
    if (ibv_is_fork_initialized() == IBV_FORK_UNNEEDED) EXPECT_EQ(madvise((void *)page, 1, MADV_DONTFORK), 0);
}

static void fork_under_load(unsigned reuse) {
    pthread_t threads[2];
    EXPECT_EQ(ibv_fork_init(), 0);
    verbs_link_open(&nic);
    EXPECT_EQ(rdmalloc_domain_open_verbs(nic.pd, &(rdmalloc_options){.size = sizeof(rdmalloc_options), .reuse = reuse},
                                         &domain),
              0);
    for (size_t i = 0; i < COUNT(held); i++) hold(i);
    for (size_t i = 0; i < COUNT(threads); i++) EXPECT_EQ(pthread_create(&threads[i], NULL, churn, (void *)i), 0);
    for (int round = 0, status; round < FORKS; round++) {
        sleep_ms(20);
        pid_t child = fork();
        if (child == 0) _exit(use_the_heap());
        EXPECT_EQ(waitpid(child, &status, 0), child);
        EXPECT_EQ(status, 0);
    }
    is_over = true;
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    /* The parent's keys still lead to its pages. */
    for (size_t i = 0; i < COUNT(held); i++) {
        struct verbs_bytes from = {memset(held[i].leased, 'A' + i, SIZES[i]), held[i].lease.keys.lkey};
        struct verbs_bytes to = {held[i].foreign, held[i].region->lkey};
        EXPECT_EQ(verbs_link_move(&nic, IBV_WR_SEND, from, to, SIZES[i]), IBV_WC_SUCCESS);
        EXPECT(all_bytes_are(held[i].foreign, SIZES[i], 'A' + i));
    }
}

CASE(a_child_avoids_absent_pages_under_revoke) { fork_under_load(RDMALLOC_REUSE_REVOKE); }

CASE(a_child_avoids_absent_pages_under_keep) { fork_under_load(RDMALLOC_REUSE_KEEP); }

static void read_the_byte(void *byte) { EXPECT(*(volatile char *)byte); }

CASE(a_child_has_what_lies_beside_a_finished_transfer) {
    static char greeting[64] = "hello";
    char *messages[] = {strdup("hello"), greeting};
    rdmalloc_lease lease;
    EXPECT_EQ(ibv_fork_init(), 0);
    verbs_link_open(&nic);
    EXPECT_EQ(rdmalloc_domain_open_verbs(nic.pd, NULL, &domain), 0);
    for (size_t i = 0; i < COUNT(messages); i++) {
        EXPECT_EQ(rdmalloc_acquire(domain, messages[i], 2, ACCESS, &lease), 0);
        rdmalloc_release(&lease);
        in_a_child(read_the_byte, messages[i] + 4);
    }
}
