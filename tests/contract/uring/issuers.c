/* SINGLE_ISSUER rings with default options, and what a ring cannot do. */
#include "uring.h"
#include "waiting.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct rig rig;

static void open_ring(unsigned flags, const rdmalloc_options *options) {
    rig.device = uring_create(IORING_SETUP_SINGLE_ISSUER | flags);
    EXPECT_OK(device_open_domain(rig.device, options, &rig.domain));
}

static void expect_no_failure(void) {
    rdmalloc_domain_stats stats = stats_of(rig);
    EXPECT(!stats.failed_registrations && !stats.failed_deregistrations && !stats.stranded_bytes);
}

static void *free_and_try_all_else(void *block) {
    free(block);
    rdmalloc_trim();
    EXPECT_OK(rdmalloc_set("RDMALLOC_MAX_REGIONS", "1000"));
    EXPECT_ERROR(rdmalloc_domain_progress(rig.domain), EEXIST, "SINGLE_ISSUER");
    EXPECT_ERROR(rdmalloc_domain_close(rig.domain), EEXIST, "SINGLE_ISSUER");
    return NULL;
}

CASE(a_free_on_another_thread_waits_for_the_owner) {
    /* With this flag our own thread tries too. */
    for (uint32_t flags = 0; flags <= RDMALLOC_BACKGROUND; flags += RDMALLOC_BACKGROUND) {
        open_ring(0, OPTIONS(.flags = flags));
        FOR_EACH_SIZE(size) {
            char *block = registered_block(rig, size);
            EXPECT(stats_of(rig).regions == 1 && !has_work(rig));
            on_another_thread(free_and_try_all_else, block);
            EXPECT(has_work(rig) && stats_of(rig).waiting_bytes >= size);
            /* Else the next miss does it. */
            if (size % 2) EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        }
        expect_no_failure();
        EXPECT_OK(rdmalloc_domain_close(rig.domain));
    }
}

static void *free_soon(void *block) {
    sleep_ms(20);
    return free_it(block);
}

CASE(an_owner_that_sleeps_in_its_ring_is_woken) {
    open_ring(IORING_SETUP_DEFER_TASKRUN, NULL);
    struct io_uring *ring = &rig.device->ring;
    FOR_EACH_SIZE(size) {
        struct io_uring_cqe *completion;
        pthread_t thread;
        char *block = registered_block(rig, size);
        io_uring_prep_poll_add(io_uring_get_sqe(ring), progress_fd_of(rig), POLLIN);
        EXPECT(io_uring_submit(ring) == 1 && io_uring_peek_cqe(ring, &completion) == -EAGAIN);
        EXPECT_EQ(pthread_create(&thread, NULL, free_soon, block), 0);
        EXPECT_EQ(io_uring_wait_cqe_timeout(ring, &completion, &(struct __kernel_timespec){PATIENCE_MS / 1000, 0}), 0);
        EXPECT(completion->res > 0 && completion->res & POLLIN);
        io_uring_cqe_seen(ring, completion);
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        EXPECT_EQ(stats_of(rig).regions, 0);
        pthread_join(thread, NULL);
    }
}

static void *hit_and_miss(void *warm) {
    rdmalloc_lease lease;
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(MIB), MIB, LOCAL, &lease), EEXIST, "SINGLE_ISSUER");
    lease = lease_of(rig, warm, MIB, LOCAL);
    EXPECT_ERROR(rdmalloc_release_revoke(&lease), EEXIST, "own thread");
    rdmalloc_release(&lease);
    /* These have no need of the ring. */
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT_OK(rdmalloc_domain_set_limits(rig.domain, OPTIONS(.max_regions = 2)));
    keys_of(rig, warm, MIB, LOCAL);
    EXPECT_ERROR(rdmalloc_invalidate(warm, MIB), EBUSY, "progress");
    return NULL;
}

CASE(another_thread_hits_and_its_miss_evicts_nothing) {
    open_ring(0, OPTIONS(.max_regions = 1));
    char *warm = malloc(MIB);
    keys_of(rig, warm, MIB, LOCAL);
    on_another_thread(hit_and_miss, warm);
    EXPECT(!stats_of(rig).evictions && has_work(rig));
    expect_no_failure();
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

static pthread_barrier_t turn;

static void *enable_and_serve(void *unused) {
    EXPECT_EQ(syscall(SYS_io_uring_register, rig.device->ring.ring_fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0), 0);
    pthread_barrier_wait(&turn);
    pthread_barrier_wait(&turn);
    EXPECT(has_work(rig));
    expect_transfers(rig, malloc(MIB), MIB);
    EXPECT_EQ(stats_of(rig).regions, 1);
    expect_no_failure();
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
    return unused;
}

CASE(a_ring_that_starts_disabled_is_for_the_thread_that_enables_it) {
    pthread_t thread;
    open_ring(IORING_SETUP_R_DISABLED, NULL);
    char *block = registered_block(rig, MIB);
    pthread_barrier_init(&turn, NULL, 2);
    EXPECT_EQ(pthread_create(&thread, NULL, enable_and_serve, NULL), 0);
    pthread_barrier_wait(&turn);
    free(block);
    pthread_barrier_wait(&turn);
    pthread_join(thread, NULL);
}

CASE(read_only_memory_is_refused_by_name) {
    rig = open_rig(NULL);
    rdmalloc_lease lease;
    char *block = aligned_alloc(page_size(), MIB);
    EXPECT_EQ(mprotect(block, MIB, PROT_READ), 0);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, block, MIB, 0, &lease), EFAULT, "read-only");
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, "a literal", 9, 0, &lease), EFAULT, "read-only");
}
