/* Pools in a file, on a node and in adopted ranges: what they refuse, and when their memory goes. */
#include "ledger.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SHARED = RDMALLOC_POOL_SHARED, ON_NODE = RDMALLOC_POOL_ON_NODE, HUGE_PAGES = RDMALLOC_POOL_HUGE_PAGES };

static struct rig rig;
static rdmalloc_pool *pool;

#define TRY_OPEN(...) rdmalloc_pool_open(rig.domain, POOL_OPTIONS(__VA_ARGS__), &pool)
#define OPEN_POOL(...) EXPECT_OK((rig = rig.domain ? rig : open_rig(NULL), TRY_OPEN(__VA_ARGS__)))

static char *block_of(size_t length) {
    void *block;
    EXPECT_OK(rdmalloc_pool_alloc(pool, length, 0, &block, NULL));
    return block;
}

static bool is_mapped(uintptr_t address) { return !msync((void *)(address & -page_size()), 1, MS_ASYNC); }

/* Any access is a crash, as with a GPU's memory. */
static char *out_of_reach(size_t length) {
    char *start = mmap(NULL, length + 64 * KIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start + -(uintptr_t)start % (64 * KIB);
}

static int identify(void *context, const void *addr, uint64_t *identity) {
    *identity = context == addr;
    return 0;
}

CASE(bad_memory_is_refused_by_name) {
    char *range = out_of_reach(MIB);
    int fd;
    uint64_t offset;
    rig = open_rig(NULL);
    EXPECT_ERROR(TRY_OPEN(.flags = 8), EINVAL, "flags");
    EXPECT_ERROR(TRY_OPEN(.node = 1), EINVAL, "RDMALLOC_POOL_ON_NODE");
    EXPECT_ERROR(TRY_OPEN(.flags = ON_NODE, .node = -2), EINVAL, "negative");
    EXPECT_ERROR(TRY_OPEN(.flags = ON_NODE, .node = 1023), EINVAL, "node 1023");
    EXPECT_ERROR(TRY_OPEN(.flags = ON_NODE | SHARED, .node = INT32_MAX), EINVAL, "does not exist");
    EXPECT_ERROR(TRY_OPEN(.adopted = range), ENOENT, "no adopted range");
    EXPECT_OK(rdmalloc_adopt(range + 1, 8000, NULL));
    EXPECT_ERROR(TRY_OPEN(.adopted = range + 2), EINVAL, "past the start");
    EXPECT_ERROR(TRY_OPEN(.adopted = range + 1, .flags = SHARED), EINVAL, "as they are");
    EXPECT_ERROR(TRY_OPEN(.adopted = range + 1), EINVAL, "whole units");
    EXPECT_OK(rdmalloc_disown(range + 1));
    EXPECT_OK(
        rdmalloc_adopt(range, MIB, &(rdmalloc_adopt_options){sizeof(rdmalloc_adopt_options), .identity = identify}));
    EXPECT_ERROR(TRY_OPEN(.adopted = range), EINVAL, "identity");
    EXPECT_OK(rdmalloc_disown(range));

    EXPECT_OK(TRY_OPEN(.flags = ON_NODE, .node = -1));
    EXPECT_EQ(span_of(block_of(1)).state, RDMALLOC_SPAN_POOL);
    EXPECT_ERROR(rdmalloc_pool_fd(pool, NULL, &fd, NULL), EINVAL, "shared");
    EXPECT_OK(TRY_OPEN(.flags = SHARED));
    EXPECT_ERROR(rdmalloc_adopt(block_of(1), 1, NULL), EINVAL, "pool's memory");
    EXPECT_ERROR(rdmalloc_pool_fd(pool, &fd, &fd, &offset), ENOENT, "no block");
    EXPECT_ERROR(rdmalloc_pool_fd(pool, block_of(1), &fd, NULL), EINVAL, "offset");
    EXPECT_ERROR(rdmalloc_pool_fd(pool, NULL, NULL, NULL), EINVAL, "descriptor");
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB});
    EXPECT_ERROR(TRY_OPEN(.flags = SHARED), EFBIG, "ulimit -f");
}

CASE(too_few_huge_pages_are_an_error_that_leaves_nothing) {
    rig = open_rig(NULL);
    int next_fd = dup(0);
    close(next_fd);
    for (uint32_t shared = 0; shared <= SHARED; shared += SHARED) {
        forget_last_error();
        int error = TRY_OPEN(.flags = HUGE_PAGES | shared, .initial_bytes = GIB);
        if (!error) case_skip("this machine has reserved huge pages");
        EXPECT((error == ENOMEM || error == ENOTSUP) && last_error_has("huge pages"));
    }
    EXPECT(rig.device->calls == 0 && dup(0) == next_fd);
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
}

static struct stat file_of_the_pool(void) {
    int fd;
    struct stat status;
    EXPECT_OK(rdmalloc_pool_fd(pool, NULL, &fd, NULL));
    EXPECT(!fstat(fd, &status) && fcntl(fd, F_GETFD) == FD_CLOEXEC && ftruncate(fd, 0) == -1);
    return status;
}

CASE(a_trim_frees_a_files_pages_and_growth_fills_the_hole) {
    OPEN_POOL(.flags = SHARED, .initial_bytes = 2 * MIB);
    char *older = memset(block_of(2 * MIB), 1, 2 * MIB);
    for (int round = 0; round < 5; round++) {
        char *newer = block_of(2 * MIB);
        EXPECT(all_bytes_are(newer, 2 * MIB, 0) && all_bytes_are(older, 2 * MIB, 1));
        uintptr_t gone = (uintptr_t)older;
        free(older);
        older = memset(newer, 1, 2 * MIB);
        EXPECT(rdmalloc_pool_trim(pool) == 2 * MIB && !is_mapped(gone));
        EXPECT(file_of_the_pool().st_size == 4 * MIB && file_of_the_pool().st_blocks * 512 == 2 * MIB);
    }
    int fd;
    uint64_t offset;
    char byte;
    EXPECT_OK(rdmalloc_pool_fd(pool, older, &fd, &offset));
    int copy = dup(fd);
    free(older);
    EXPECT_OK(rdmalloc_pool_close(pool));
    EXPECT(fcntl(fd, F_GETFD) == -1 && pread(copy, &byte, 1, offset) == 1 && byte == 1);
}

CASE(a_mapping_stays_until_its_region_has_gone) {
    OPEN_POOL(.flags = SHARED);
    uintptr_t block = (uintptr_t)memset(block_of(100), 7, 100);
    free((void *)block);
    rig.device->dereg_error = EAGAIN;
    EXPECT_EQ(rdmalloc_pool_trim(pool), 2 * MIB);
    char *next = memset(block_of(2 * MIB), 8, 2 * MIB);
    EXPECT(all_bytes_are((void *)block, 100, 7));
    rig.device->dereg_error = 0;
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT(!is_mapped(block) && all_bytes_are(next, 2 * MIB, 8));
}

CASE(after_mallopt_a_mapping_goes_only_in_a_trim) {
    EXPECT(mallopt(M_TRIM_THRESHOLD, -1));
    OPEN_POOL(.flags = SHARED);
    uintptr_t block = (uintptr_t)block_of(100);
    free((void *)block);
    EXPECT(!rdmalloc_pool_close(pool) && is_mapped(block));
    rdmalloc_trim();
    EXPECT(!is_mapped(block));
}

static void expect_a_lease_across_blocks_to_hold_them(void) {
    char *one = block_of(4 * KIB), *two = block_of(4 * KIB);
    EXPECT(two == one + 4 * KIB);
    keys_of(rig, two - 1, 2, LOCAL | REMOTE);
    EXPECT_EQ(rig.device->regions, 1);
    rdmalloc_lease lease = lease_of(rig, two - 1, 2, LOCAL | REMOTE);
    free(one);
    free(two);
    EXPECT_EQ(heap_stats().waiting_bytes, 8 * KIB);
    rdmalloc_release(&lease);
    EXPECT_OK(rdmalloc_pool_close(pool));
}

CASE(the_notifier_caches_nothing_in_a_pools_mapping) {
    need_userfaultfd();
    rig = OPEN_RIG(.flags = RDMALLOC_NOTIFIER);
    OPEN_POOL(.flags = ON_NODE);
    expect_a_lease_across_blocks_to_hold_them();
}

CASE(nothing_else_is_cached_in_a_pools_adopted_range) {
    char *range = out_of_reach(MIB);
    rig = open_rig(NULL);
    EXPECT_OK(rdmalloc_adopt(range, MIB, NULL));
    for (int i = 0; i < 3; i++) keys_of(rig, range, MIB, LOCAL | REMOTE);
    OPEN_POOL(.adopted = range);
    EXPECT_ERROR(rdmalloc_disown(range), EBUSY, "pool");
    rdmalloc_pool *second;
    EXPECT_ERROR(rdmalloc_pool_open(rig.domain, POOL_OPTIONS(.adopted = range), &second), EBUSY, "pool");
    expect_a_lease_across_blocks_to_hold_them();
    EXPECT_OK(rdmalloc_disown(range));
}

CASE(an_adopted_range_is_used_to_its_last_unit_and_never_touched) {
    char *range = out_of_reach(MIB) + 4 * KIB, *blocks[200];
    void *another;
    EXPECT_OK(rdmalloc_adopt(range, COUNT(blocks) * 4 * KIB, NULL));
    OPEN_POOL(.adopted = range, .initial_bytes = 8 * KIB, .access = REMOTE);
    for (size_t i = 0; i < COUNT(blocks); i++) EXPECT((blocks[i] = block_of(4 * KIB)) == range + i * 4 * KIB);
    EXPECT_ERROR(rdmalloc_pool_alloc(pool, 1, 0, &another, NULL), ENOMEM, "adopted range");
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
    EXPECT(block_of(COUNT(blocks) * 4 * KIB) == range && rig.device->regions == 1);
}

CASE(pools_in_neighbouring_ranges_keep_their_blocks_apart) {
    char *slice = out_of_reach(64 * KIB);
    rdmalloc_pool *pools[3];
    void *blocks[3];
    for (size_t i = 0; i < COUNT(pools); i++) {
        EXPECT_OK(rdmalloc_adopt(slice + i * 8 * KIB, 8 * KIB, NULL));
        OPEN_POOL(.adopted = slice + i * 8 * KIB);
        pools[i] = pool;
        blocks[i] = block_of(128 << i);
    }
    EXPECT_OK(rdmalloc_set("RDMALLOC_FOREIGN_FREE", "count"));
    void *volatile stranger = slice + 32 * KIB;
    free(stranger);
    EXPECT_EQ(heap_stats().foreign_frees, 1);
    for (size_t i = COUNT(pools); i--;) {
        for (size_t older = 0; older <= i; older++) EXPECT_EQ(malloc_usable_size(blocks[older]), 128 << older);
        EXPECT_EQ(rdmalloc_pool_close(pools[i]), EBUSY);
        free(blocks[i]);
        EXPECT_OK(rdmalloc_pool_close(pools[i]));
    }
}

static void free_inherited(void *block) {
    int fd;
    EXPECT_ERROR(rdmalloc_pool_fd(pool, NULL, &fd, NULL), EPERM, "fork");
    free(block);
    malloc_trim(0);
    EXPECT_EQ(heap_stats().foreign_frees, 0);
}

CASE(a_child_frees_a_shared_block_and_leaves_the_parents_alone) {
    for (int hides = 0; hides < 2; hides++) {
        rig = open_rig(NULL);
        rig.device->hides_pages = hides;
        OPEN_POOL(.flags = SHARED);
        char *block = memset(block_of(100), 9, 100);
        in_a_child(free_inherited, block);
        EXPECT(all_bytes_are(block, 100, 9));
    }
}

CASE(a_thread_that_uses_two_pools_in_turn_gets_each_ones_blocks) {
    rdmalloc_pool *pools[2];
    void *blocks[2];
    for (int i = 0; i < 2; i++) {
        OPEN_POOL(.flags = i ? SHARED : 0);
        pools[i] = pool;
    }
    for (int round = 0; round < 6; round++) {
        rdmalloc_keys keys;
        for (int i = 0; i < 2; i++) EXPECT_OK(rdmalloc_pool_alloc(pools[i], 64, 0, &blocks[i], NULL));
        for (int i = 0; i < 2; i++) EXPECT_OK(rdmalloc_pool_keys(pools[i], blocks[i], &keys));
        for (int i = 0; i < 2; i++) free(blocks[(i + round) % 2]);
    }
    for (int i = 0; i < 2; i++) EXPECT_OK(rdmalloc_pool_close(pools[i]));
}
