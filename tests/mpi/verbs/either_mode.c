/* What holds for other code's regions whether they are watched or served. */
#include "fixture.h"

#include <pthread.h>
#include <unistd.h>

CASE(a_region_keeps_its_pages_past_free_trim_and_decay) {
    struct ibv_pd *pd = open_device();
    EXPECT_EQ(rdmalloc_set("RDMALLOC_DECAY", "1 ms"), 0);
    char *block = filled(4 * MIB, 7);
    struct ibv_mr *mr = ibv_reg_mr(pd, block, 4 * MIB, LOCAL);
    block = freed(block);
    rdmalloc_trim();
    sleep_ms(50);
    rdmalloc_trim();
    EXPECT(all_bytes_are(block, 4 * MIB, 7));
    EXPECT(device_sends(block, LENGTH, mr->lkey, 7));
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
    rdmalloc_trim();
    EXPECT_SOON(heap_stats().kept_bytes < MIB);
    EXPECT_EQ(standing(), 0);
}

CASE(a_block_freed_under_a_region_is_reused_on_the_same_pages) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 1);
    struct ibv_mr *mr = ibv_reg_mr(pd, block, LENGTH, READABLE);
    block = freed(block);
    EXPECT(filled(LENGTH, 2) == block);
    EXPECT(peer_reads(block, LENGTH, mr->rkey, 2));
    EXPECT_EQ(heap_stats().foreign_reuses, 1);
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
    EXPECT(all_bytes_are(block, LENGTH, 2));
}

CASE(revoke_makes_a_large_block_wait_for_the_owner) {
    struct ibv_pd *pd = open_device();
    EXPECT_EQ(rdmalloc_set("RDMALLOC_REUSE", "revoke"), 0);
    char *block = filled(LENGTH, 1);
    struct ibv_mr *mr = ibv_reg_mr(pd, block, LENGTH, READABLE);
    free(block);
    for (int i = 0; i < 50; i++) EXPECT(!probe_is_registered(filled(LENGTH, 2), LENGTH));
    EXPECT_THAT(heap_stats().waiting_bytes, >=, LENGTH);
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
    rdmalloc_trim();
    EXPECT_EQ(heap_stats().waiting_bytes, 0);
    EXPECT_EQ(standing(), 0);
}

CASE(a_refused_registration_keeps_its_errno_and_leaves_nothing) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 1);
    errno = 0;
    EXPECT(!ibv_reg_mr(pd, block, LENGTH, IBV_ACCESS_REMOTE_WRITE));
    EXPECT_EQ(errno, EINVAL);
    EXPECT(!ibv_reg_mr(pd, block, SIZE_MAX, LOCAL));
    EXPECT_EQ(heap_stats().foreign_regions, 0);
    EXPECT_EQ(standing(), 0);
}

CASE(a_caller_of_dlsym_gets_a_real_region_that_is_watched) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 3);
    for (size_t round = 1; round <= 3; round++) {
        struct ibv_mr *mr = dlsym_reg_mr(pd, block, LENGTH, LOCAL);
        EXPECT_EQ(made(), round);
        EXPECT_EQ(foreign_regions_at(block), 1);
        EXPECT(device_sends(block, LENGTH, mr->lkey, 3));
        EXPECT_EQ(dlsym_dereg_mr(mr), 0);
        EXPECT_EQ(standing(), 0);
        EXPECT_EQ(foreign_regions_at(block), 0);
    }
}

CASE(a_memory_window_binds) {
    struct ibv_pd *pd = open_device();
    char *block = filled(LENGTH, 4);
    struct ibv_mr *mr = ibv_reg_mr(pd, block, LENGTH, LOCAL | IBV_ACCESS_MW_BIND);
    struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
    if (!window) case_skip("this device has no memory windows of type 1");
    struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED,
                               .bind_info = {mr, (uintptr_t)block, KIB, IBV_ACCESS_REMOTE_READ}};
    struct ibv_wc completion;
    EXPECT_EQ(ibv_bind_mw(loopback.requester, window, &bind), 0);
    EXPECT_SOON(ibv_poll_cq(loopback.sent, 1, &completion));
    EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
    EXPECT(peer_reads(block, KIB, window->rkey, 4));
    EXPECT(ibv_dereg_mr(mr) != 0);
    EXPECT_EQ(foreign_regions_at(block), 1);
    EXPECT_EQ(ibv_dealloc_mw(window), 0);
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
    EXPECT_EQ(foreign_regions_at(block), 0);
}

CASE(a_pd_is_busy_only_while_the_caller_has_a_region) {
    open_device();
    size_t domains = heap_stats().domains;
    for (int round = 0; round < 3; round++) {
        struct ibv_pd *pd = ibv_alloc_pd(loopback.context);
        struct ibv_mr *mr = ibv_reg_mr(pd, filled(LENGTH, 1), LENGTH, LOCAL);
        EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY);
        EXPECT_EQ(ibv_dereg_mr(mr), 0);
        EXPECT_EQ(ibv_dealloc_pd(pd), 0);
        EXPECT_EQ(standing(), 0);
    }
    EXPECT_EQ(heap_stats().domains, domains);
}

CASE(closing_a_device_ends_its_regions_and_no_others) {
    char *block = filled(LENGTH, 1), *other = filled(LENGTH, 2), *idle = filled(LENGTH, 3);
    EXPECT(ibv_reg_mr(open_device(), other, LENGTH, LOCAL | IBV_ACCESS_MW_BIND));
    size_t domains = heap_stats().domains;
    struct ibv_context *context = ibv_open_device(loopback.context->device);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    EXPECT(ibv_reg_mr(pd, block, LENGTH, LOCAL) && ibv_reg_mr(pd, block, KIB, LOCAL | IBV_ACCESS_MW_BIND));
    EXPECT_EQ(ibv_dereg_mr(ibv_reg_mr(pd, idle, LENGTH, LOCAL)), 0);
    EXPECT_EQ(ibv_close_device(context), 0);
    EXPECT_EQ(heap_stats().foreign_regions, 1);
    EXPECT_EQ(heap_stats().domains, domains);
    free(block);
    free(idle);
    EXPECT_THAT(rdmalloc_trim(), >=, 2 * LENGTH);
}

static int callback_reg(void *pd, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    return (keys->handle = ibv_reg_mr(pd, addr, length, access)) ? 0 : errno;
}

static int callback_dereg(void *pd, const rdmalloc_keys *keys) {
    (void)pd;
    return ibv_dereg_mr(keys->handle);
}

CASE(a_domains_own_regions_are_neither_watched_nor_served) {
    struct ibv_pd *pd = open_device();
    rdmalloc_backend backend = {sizeof backend, callback_reg, callback_dereg};
    rdmalloc_domain *domains[2];
    EXPECT_EQ(rdmalloc_domain_open_verbs(pd, NULL, &domains[0]), 0);
    EXPECT_EQ(rdmalloc_domain_open(&backend, pd, NULL, &domains[1]), 0);
    for (size_t i = 0; i < COUNT(domains); i++) {
        rdmalloc_lease lease;
        EXPECT_EQ(rdmalloc_acquire(domains[i], filled(LENGTH, 1), LENGTH, RDMALLOC_REMOTE_READ, &lease), 0);
        EXPECT_EQ(standing(), 1);
        EXPECT_EQ(heap_stats().foreign_regions, 0);
        EXPECT_EQ(rdmalloc_release_revoke(&lease), 0);
        EXPECT_EQ(standing(), 0);
    }
}

static void *churn(void *pd) {
    for (size_t round = 0; round < 150; round++) {
        size_t length = round % 3 ? 100 + round : LENGTH;
        char *block = malloc(length);
        struct ibv_mr *mr = ibv_reg_mr(pd, block, length, READABLE);
        EXPECT(mr && mr->addr == block && mr->length == length);
        if (round % 2) free(block);
        EXPECT_EQ(ibv_dereg_mr(mr), 0);
        if (round % 2 == 0) free(block);
    }
    return NULL;
}

static void *churn_on_a_new_pd(void *context) {
    struct ibv_pd *pd = ibv_alloc_pd(context);
    churn(pd);
    EXPECT_EQ(ibv_dealloc_pd(pd), 0);
    return NULL;
}

static void use_verbs_in_the_child(void *device) { churn_on_a_new_pd(ibv_open_device(device)); }

CASE(threads_and_forks_leave_no_hold_behind) {
    struct ibv_pd *pd = open_device();
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT(threads); i++) EXPECT_EQ(pthread_create(&threads[i], NULL, churn, pd), 0);
    free(filled(LENGTH, 1));
    in_a_child(use_verbs_in_the_child, loopback.context->device);
    for (size_t i = 0; i < COUNT(threads); i++) pthread_join(threads[i], NULL);
    rdmalloc_trim();
    EXPECT_EQ(heap_stats().foreign_regions, 0);
    EXPECT_EQ(heap_stats().waiting_bytes, 0);
    EXPECT_EQ(standing(), 0);
}

CASE(records_are_recycled) {
    open_device();
    churn_on_a_new_pd(loopback.context);
    size_t metadata = heap_stats().metadata_bytes;
    for (int round = 0; round < 8; round++) churn_on_a_new_pd(loopback.context);
    EXPECT_EQ(heap_stats().metadata_bytes, metadata);
}
