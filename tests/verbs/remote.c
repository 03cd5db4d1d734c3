/* What a peer can and cannot do with a key. */
#include "nic.h"

static bool peer_writes(struct rig rig, const rdmalloc_keys *keys, const void *addr, size_t length) {
    memset(rig.device->peer, 0xdb, length);
    enum ibv_wc_status status = peer_does(rig, IBV_WR_RDMA_WRITE, keys, addr, length);
    if (status != IBV_WC_SUCCESS) EXPECT_EQ(status, IBV_WC_REM_ACCESS_ERR);
    return status == IBV_WC_SUCCESS;
}

static void expect_arrival(struct rig rig, enum ibv_wr_opcode opcode, size_t size) {
    static unsigned char value;
    char *source = memset(malloc(size), ++value, size), *target = memset(malloc(size), 0, size);
    rdmalloc_lease from = lease_of(rig, source, size, opcode == IBV_WR_RDMA_READ ? RDMALLOC_REMOTE_READ : 0);
    rdmalloc_lease to = lease_of(rig, target, size, opcode == IBV_WR_RDMA_WRITE ? RDMALLOC_REMOTE_WRITE : LOCAL);
    /* In pieces, since an emulated device is too slow to finish a long message before its retries run out. */
    for (size_t at = 0; at < size; at += 256 * KIB) {
        struct verbs_bytes local = {source + at, from.keys.lkey};
        struct verbs_bytes remote = {target + at, opcode == IBV_WR_SEND ? to.keys.lkey : to.keys.rkey};
        if (opcode == IBV_WR_RDMA_READ) {
            local = (struct verbs_bytes){target + at, to.keys.lkey};
            remote = (struct verbs_bytes){source + at, from.keys.rkey};
        }
        size_t length = size - at < 256 * KIB ? size - at : 256 * KIB;
        EXPECT_EQ(verbs_link_move(&rig.device->link, opcode, local, remote, length), IBV_WC_SUCCESS);
    }
    EXPECT(all_bytes_are(target, size, value));
    rdmalloc_release(&from);
    rdmalloc_release(&to);
    free(source);
    free(target);
}

POLICY_CASE(send_read_and_write_move_every_byte) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    FOR_SIZES_IN(size, 1, 2 * MIB) {
        for (int round = 0; round < 2; round++) {
            expect_arrival(rig, IBV_WR_SEND, size);
            expect_arrival(rig, IBV_WR_RDMA_READ, size);
            expect_arrival(rig, IBV_WR_RDMA_WRITE, size);
            malloc_trim(0);
        }
    }
}

CASE(a_freed_buffers_old_rkey_cannot_reach_its_new_owner) {
    struct rig rig = OPEN_RIG(.reuse = REVOKE);
    FOR_EACH_SIZE(size) {
        char *block = malloc(size);
        rdmalloc_keys keys = keys_of(rig, block, size, REMOTE);
        EXPECT(peer_writes(rig, &keys, block, 1));
        free(block);
        char *next = allocate_over(block, size, size) ?: reclaim(rig, block, size),
             *shared = next > block ? next : block;
        *shared = 1;
        EXPECT(!peer_writes(rig, &keys, shared, 1));
        EXPECT_EQ(*shared, 1);
        free(next);
    }
}

POLICY_CASE(the_device_grants_only_the_rights_asked) {
    const struct {
        unsigned access;
        enum ibv_wr_opcode opcode;
    } rights[] = {{RDMALLOC_REMOTE_WRITE, IBV_WR_RDMA_WRITE},
                  {RDMALLOC_REMOTE_READ, IBV_WR_RDMA_READ},
                  {RDMALLOC_REMOTE_ATOMIC, IBV_WR_ATOMIC_FETCH_AND_ADD}};
    struct rig rig = OPEN_RIG(.reuse = reuse);
    for (size_t size = 8; size <= MIB; size *= LARGE) {
        char *block = malloc(size);
        keys_of(rig, block, size, REMOTE | RDMALLOC_REMOTE_ATOMIC);
        for (size_t asked = 0; asked <= COUNT(rights); asked++) {
            rdmalloc_keys keys = keys_of(rig, block, size, asked < COUNT(rights) ? rights[asked].access : LOCAL);
            for (size_t tried = 0; tried < COUNT(rights); tried++)
                EXPECT_EQ(peer_does(rig, rights[tried].opcode, &keys, block, 8) == IBV_WC_SUCCESS, tried == asked);
        }
    }
}

POLICY_CASE(a_write_one_byte_outside_and_a_late_write_fail_beside_a_leased_slice) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    for (size_t size = 4096; size <= 16 * MIB; size *= 64) {
        char *block = memset(malloc(size), 1, 4096), *slice = block + 1000;
        rdmalloc_lease neighbour = lease_of(rig, slice + 1000, 1000, REMOTE);
        rdmalloc_lease exact = lease_with(rig, slice, 1000, REMOTE, RDMALLOC_ACQUIRE_EXACT);
        rdmalloc_keys keys = exact.keys;
        EXPECT(!peer_writes(rig, &keys, slice - 1, 1) && !peer_writes(rig, &keys, slice + 1000, 1));
        EXPECT(!peer_writes(rig, &keys, slice, 1001));
        EXPECT(all_bytes_are(block, 4096, 1));
        EXPECT(peer_writes(rig, &keys, slice, 1000) && all_bytes_are(slice, 1000, 0xdb));
        memset(slice, 1, 1000);
        EXPECT_OK(rdmalloc_release_revoke(&exact));
        EXPECT(!peer_writes(rig, &keys, slice, 1) && all_bytes_are(block, 4096, 1));
        EXPECT(peer_writes(rig, &neighbour.keys, slice + 1000, 1000));
        rdmalloc_release(&neighbour);
    }
}

CASE(a_pools_rkey_ends_where_the_pool_does) {
    struct rig rig = open_rig(NULL);
    rdmalloc_pool *pool;
    rdmalloc_keys keys;
    void *block;
    EXPECT_OK(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.access = RDMALLOC_REMOTE_WRITE), &pool));
    EXPECT_OK(rdmalloc_pool_alloc(pool, 100, 0, &block, &keys));
    EXPECT(peer_writes(rig, &keys, block, 100) && all_bytes_are(block, 100, 0xdb));
    EXPECT(!peer_writes(rig, &keys, (char *)keys.addr - 1, 1));
    EXPECT(!peer_writes(rig, &keys, (char *)keys.addr + keys.length, 1));
    EXPECT(!peer_writes(rig, &keys, malloc(1), 1));
    EXPECT_EQ(peer_does(rig, IBV_WR_RDMA_READ, &keys, block, 1), IBV_WC_REM_ACCESS_ERR);
}
