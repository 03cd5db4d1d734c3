/* A region carries its owner's data, and the owner hears of its end. The domains defer, so each call is foreseen. */
#include "waiting.h"

struct packed {
    uint32_t lkey;
    unsigned access;
    bool is_let_go;
};

static struct {
    struct rig rig;
    unsigned registered, asked, deregistered;
    int refusal, answer;
    /* A lease that is kept for peers, until its region retires. */
    rdmalloc_lease for_peers;
} owner;

static int on_register(void *context, const rdmalloc_keys *keys, unsigned access, void **data) {
    EXPECT(context == &owner && !*data);
    if (owner.refusal) return owner.refusal;
    struct packed *packed = *data = malloc(sizeof *packed);
    *packed = (struct packed){.lkey = keys->lkey, .access = access};
    owner.registered++;
    return 0;
}

static int on_retire(void *context, const rdmalloc_keys *keys, void *data) {
    struct packed *packed = data;
    EXPECT(context == &owner && packed->lkey == keys->lkey && !packed->is_let_go);
    EXPECT(key_opens(owner.rig, keys, keys->addr));
    EXPECT_EQ(rdmalloc_domain_flush(owner.rig.domain), EDEADLK);
    rdmalloc_release(&owner.for_peers);
    owner.for_peers = (rdmalloc_lease){0};
    owner.asked++;
    packed->is_let_go = !owner.answer;
    return owner.answer;
}

static void on_deregister(void *context, const rdmalloc_keys *keys, void *data) {
    struct packed *packed = data;
    EXPECT(context == &owner && packed->lkey == keys->lkey && packed->is_let_go);
    EXPECT(!key_opens(owner.rig, keys, keys->addr));
    owner.deregistered++;
    free(packed);
}

static const rdmalloc_hooks hooks = {sizeof hooks, on_register, on_retire, on_deregister};

static struct rig open_with_hooks(uint32_t reuse) {
    owner.rig = OPEN_RIG(.reuse = reuse, .flags = RDMALLOC_DEFER);
    EXPECT_OK(rdmalloc_domain_set_hooks(owner.rig.domain, &hooks, &owner));
    return owner.rig;
}

static void expect_data(struct rig rig, const void *addr, size_t length, unsigned access) {
    for (int round = 0; round < 2; round++) {
        rdmalloc_lease lease = lease_of(rig, addr, length, access), clone;
        struct packed *packed = rdmalloc_lease_data(&lease);
        EXPECT(packed && packed->lkey == lease.keys.lkey && (packed->access & REMOTE) == (access & REMOTE));
        EXPECT_OK(rdmalloc_lease_clone(&lease, &clone));
        rdmalloc_release(&lease);
        EXPECT(rdmalloc_lease_data(&clone) == packed);
        rdmalloc_release(&clone);
    }
}

POLICY_CASE(each_region_has_its_data_from_first_to_last) {
    struct rig rig = open_with_hooks(reuse);
    char stack[100] = {0};
    rdmalloc_pool *pool;
    void *pooled;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.access = REMOTE), &pool));
    EXPECT_OK(rdmalloc_pool_alloc(pool, 100, 0, &pooled, NULL));
    expect_data(rig, pooled, 100, REMOTE);
    expect_data(rig, stack, sizeof stack, REMOTE);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        expect_data(rig, block, size, LOCAL);
        expect_data(rig, block, size, REMOTE);
        free(block);
    }
    EXPECT_EQ(owner.registered, stats_of(rig).registrations);
    free(pooled);
    EXPECT_OK(rdmalloc_pool_close(pool));
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
    EXPECT(owner.asked == owner.registered && owner.deregistered == owner.registered);
}

CASE(the_owner_hears_under_a_lease_and_may_release_it_then) {
    struct rig rig = open_with_hooks(REVOKE);
    unsigned round = 0;
    FOR_EACH_SIZE(size) {
        for (int is_hit = 0; is_hit < 2; is_hit++, round++) {
            char *block = malloc(size);
            if (is_hit) keys_of(rig, block, size, REMOTE);
            owner.for_peers = lease_of(rig, block, size, REMOTE);
            rdmalloc_lease transfer = lease_of(rig, block, size, REMOTE);
            if (size % 2) EXPECT_OK(rdmalloc_retire(block, size));
            free(block);
            EXPECT(owner.asked == round && has_work(rig));
            EXPECT_OK(rdmalloc_domain_progress(rig.domain));
            EXPECT(owner.asked == round + 1 && owner.deregistered == round && !has_work(rig));
            EXPECT(rdmalloc_lease_data(&transfer) && key_opens(rig, &transfer.keys, block));
            rdmalloc_release(&transfer);
            EXPECT_OK(rdmalloc_domain_progress(rig.domain));
            EXPECT(owner.asked == round + 1 && owner.deregistered == round + 1 && !heap_stats().waiting_bytes);
        }
    }
}

CASE(memory_waits_for_a_peer_that_has_not_answered) {
    struct rig rig = open_with_hooks(REVOKE);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        owner.for_peers = lease_of(rig, block, size, REMOTE);
        rdmalloc_keys keys = owner.for_peers.keys;
        owner.answer = EAGAIN;
        free(block);
        for (int round = 0; round < 3; round++) {
            unsigned asked = owner.asked;
            EXPECT(is_readable(progress_fd_of(rig), PATIENCE_MS));
            EXPECT_OK(rdmalloc_domain_progress(rig.domain));
            EXPECT_THAT(owner.asked, >, asked);
        }
        EXPECT_ERROR(rdmalloc_domain_close(rig.domain), EAGAIN, "not deregistered yet");
        expect_withheld(block, size);
        rdmalloc_domain_stats stats = stats_of(rig);
        EXPECT(key_opens(rig, &keys, block) && stats.waiting_bytes >= size);
        EXPECT(!stats.stranded_bytes && !stats.failed_deregistrations);
        owner.answer = 0;
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        EXPECT(owner.deregistered == owner.registered && !heap_stats().waiting_bytes && !has_work(rig));
    }
}

CASE(a_hook_that_fails_counts_as_the_backend_does) {
    struct rig rig = open_with_hooks(REVOKE);
    char *block = malloc(MIB);
    rdmalloc_lease lease;
    owner.refusal = EPROTO;
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, block, MIB, REMOTE, &lease), EPROTO, "refused");
    EXPECT(stats_of(rig).failed_registrations && !stats_of(rig).regions && !owner.asked && !owner.deregistered);

    owner.refusal = 0;
    lease = lease_of(rig, block, MIB, REMOTE);
    owner.answer = EIO;
    EXPECT_ERROR(rdmalloc_release_revoke(&lease), EIO, "on_retire");
    EXPECT(rdmalloc_lease_data(&lease));
    rdmalloc_release(&lease);
    EXPECT_ERROR(rdmalloc_domain_progress(rig.domain), EIO, "on_retire");
    EXPECT(stats_of(rig).stranded_bytes >= MIB && !has_work(rig));
    owner.answer = 0;
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
    EXPECT_EQ(owner.deregistered, 1);
}

CASE(hooks_change_only_while_there_is_no_region) {
    struct rig rig = open_with_hooks(REVOKE);
    char *block = registered_block(rig, 100);
    EXPECT_ERROR(rdmalloc_domain_set_hooks(rig.domain, NULL, NULL), EBUSY, "before its first");
    EXPECT_ERROR(rdmalloc_domain_set_hooks(NULL, &hooks, NULL), EINVAL, "NULL");
    EXPECT_ERROR(rdmalloc_domain_set_hooks(rig.domain, &(rdmalloc_hooks){0}, NULL), EINVAL, "size");
    const rdmalloc_hooks *quiet[] = {&(rdmalloc_hooks){.size = sizeof hooks}, NULL};
    for (size_t i = 0; i < COUNT(quiet); i++) {
        EXPECT_OK(rdmalloc_domain_flush(rig.domain));
        EXPECT_OK(rdmalloc_domain_set_hooks(rig.domain, quiet[i], NULL));
        rdmalloc_lease lease = lease_of(rig, block, 100, LOCAL);
        EXPECT(!rdmalloc_lease_data(&lease) && owner.registered == 1 && owner.deregistered == 1);
        rdmalloc_release(&lease);
    }
}
