/* rdmalloc: a malloc that keeps memory registrations right.
 *
 * Calls return 0 or a positive errno value, and rdmalloc_last_error() then names the cause.
 * Structs that may grow begin with their size. In those that you fill in, a zero field means the
 * default, SIZE_MAX means no limit, and an unknown non-zero tail is E2BIG. In those that rdmalloc
 * fills in, set size first: no more than that is written. Every call is thread-safe.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef RDMALLOC_H
#define RDMALLOC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_pd;
struct iovec;

/* ---- Domains: the places to register with ---- */

typedef struct rdmalloc_domain rdmalloc_domain;

/* The values of ibv_access_flags. 0 is local read; remote write and atomic imply local write. */
enum {
    RDMALLOC_LOCAL_WRITE = 1,
    RDMALLOC_REMOTE_WRITE = 2,
    RDMALLOC_REMOTE_READ = 4,
    RDMALLOC_REMOTE_ATOMIC = 8,
    RDMALLOC_RELAXED_ORDERING = 1 << 20
};

/* What happens to memory that is freed while registered. The default is RDMALLOC_REUSE's, or revoke. */
enum {
    RDMALLOC_REUSE_DEFAULT,
    RDMALLOC_REUSE_REVOKE, /* it is deregistered before any of it is handed out again */
    RDMALLOC_REUSE_KEEP    /* it stays registered, on the same pages, for its next owner */
};

/* rdmalloc_options.flags */
enum {
    RDMALLOC_DEFER = 1,      /* only calls that name the domain call its backend */
    RDMALLOC_BACKGROUND = 2, /* rdmalloc's own thread may call the backend; implied for verbs */
    RDMALLOC_NOTIFIER = 4,   /* cache the program's private anonymous mappings, through userfaultfd */
    RDMALLOC_ON_DEMAND = 8,  /* verbs only: regions that pin nothing */
    /* The backend refuses regions that share a page, as cudaHostRegister does, and is never asked for any. A miss
     * registers all of a large block, a span of small blocks, an adopted range, a data segment or the calling thread's
     * stack. Hits take a lock, except in pools. A lease with only local rights takes whatever region is there, and
     * freed memory may be reused under a local-only region as with RDMALLOC_REUSE_KEEP. An acquire fails with EBUSY if
     * it shares a page with a leased region, or a pool's, that cannot serve it: one that is exact or retired, has other
     * remote rights or ordering, or covers only part of it. Local leases on the heap, pools, static data and the
     * thread's stack do not do that to one another, unless a budget has cut a region short or realloc has resized a
     * leased block. */
    RDMALLOC_NO_OVERLAP = 16
};

/* rdmalloc_options.idle_ns */
#define RDMALLOC_AT_RELEASE UINT64_C(1)
#define RDMALLOC_UNTIL_EVICTED UINT64_MAX

typedef struct {
    size_t size;
    uint32_t reuse, flags;
    size_t max_bytes, max_regions; /* hard budgets; the defaults bound only unleased regions */
    size_t max_region_length;      /* the longest range that the backend takes */
    uint64_t idle_ns;              /* how long an unused region stays registered */
} rdmalloc_options;

/* handle: the ibv_mr, or the backend's own (NULL is fine). io_uring: lkey is the buffer index.
 * addr and length are the region's, and are set before reg is called. */
typedef struct {
    uint32_t lkey, reserved;
    uint64_t rkey;
    void *handle, *addr;
    size_t length;
} rdmalloc_keys;

/* Both return 0 or a positive errno value, run one at a time, and may call malloc and free.
 * ENOMEM, ENOSPC, EAGAIN and ENOBUFS from reg mean "no room": rdmalloc evicts and retries. EINVAL may mean that
 * or a bad buffer. To find out which, rdmalloc evicts up to two unleased regions, and may call reg for parts of the
 * range. After a few bad buffers in a row, it seldom evicts for the next.
 * Any other value is returned to the caller, and evicts nothing.
 * EAGAIN from dereg means "not yet", as while a peer has not answered. The region and its freed memory wait, and
 * rdmalloc_domain_progress asks again. A call that promises a dead key (flush, close, revoke, invalidate) asks too,
 * and gives EAGAIN. Any other error strands the region: its pages are kept until a flush, trim or close succeeds. */
typedef struct {
    size_t size;
    int (*reg)(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys);
    int (*dereg)(void *context, const rdmalloc_keys *keys);
} rdmalloc_backend;

/* options may be NULL. The context, PD or ring must outlive the domain. */
int rdmalloc_domain_open(const rdmalloc_backend *backend, void *context, const rdmalloc_options *options,
                         rdmalloc_domain **domain);
int rdmalloc_domain_open_verbs(struct ibv_pd *pd, const rdmalloc_options *options, rdmalloc_domain **domain);
/* With slots == 0 the domain makes the ring's buffer table, and removes it when it closes.
 * Otherwise it uses slots first_slot to first_slot + slots - 1 of a table that you made.
 * Close the domain before the ring. Under a memlock limit rdmalloc's own thread empties idle slots, unless the domain
 * has an idle time or defers, or the ring is SINGLE_ISSUER.
 * A ring has no peers: rkey is 0, and remote rights are accepted but open nothing. Read-only memory is EFAULT.
 * A SINGLE_ISSUER ring needs no option. Any thread may hit, clone, release and free; what that leaves to deregister
 * waits for the ring's own thread, for its next miss or rdmalloc_domain_progress. On another thread a call that needs
 * the ring, such as a miss, a revoke or the close, gives EEXIST. So close the domain before that thread exits. */
int rdmalloc_domain_open_io_uring(int ring_fd, unsigned first_slot, unsigned slots, const rdmalloc_options *options,
                                  rdmalloc_domain **domain);

/* Changes max_bytes, max_regions and idle_ns, and evicts what no longer fits. A zero field goes back
 * to its default. The other fields cannot change, and are not read. */
int rdmalloc_domain_set_limits(rdmalloc_domain *domain, const rdmalloc_options *options);
/* Deregisters every region that is not leased, except those of pools. */
int rdmalloc_domain_flush(rdmalloc_domain *domain);
/* Deregisters only what is retired or expired, and asks again about all that was "not yet", which is no error. */
int rdmalloc_domain_progress(rdmalloc_domain *domain);
/* 1 if rdmalloc_domain_progress has work to do, else 0. Cheap enough for a polling loop. A region that was "not yet"
 * counts as work after a pause, which doubles from 1 ms to 128 ms; make progress sooner if you know the answer. */
int rdmalloc_domain_needs_progress(const rdmalloc_domain *domain);
/* A descriptor that is readable (POLLIN) exactly while rdmalloc_domain_needs_progress gives 1, for poll, select, epoll
 * (also with EPOLLET) or IORING_OP_POLL_ADD. Only wait on it: do not read, write or close it. Each call gives the same
 * one. It takes three of the process's descriptors, which close at exec and with the domain, so stop waiting on it
 * first. A forked child gets EPERM here; the copy that it inherits tells of the parent's work. */
int rdmalloc_domain_progress_fd(rdmalloc_domain *domain, int *fd);
/* EBUSY while it has a lease or a pool; after a failure it stays open. */
int rdmalloc_domain_close(rdmalloc_domain *domain);
/* For a destructor: closes the domain, or gives the close's error. Either way its backend and hooks are never called
 * again, so their context may go, and the domain may not be named again. After an error the regions that could not be
 * deregistered keep their keys and their pages for good. Leases may still be released; a pool cannot grow or close. */
int rdmalloc_domain_abandon(rdmalloc_domain *domain);

/* ---- Hooks: your own data on each region, and news of its end, with any backend ---- */

/* The region is registered with these rights, and has no lease yet. *data starts as NULL; store what the region is to
 * carry. After an error the region is deregistered with no further hook, and the value counts as one from reg. */
typedef int (*rdmalloc_on_register)(void *context, const rdmalloc_keys *keys, unsigned access, void **data);
/* The region is retired: no new acquire will get it, as its memory was freed, or it was evicted, replaced, invalidated
 * or revoked. Its key still works, and it may still have leases. Return 0 to let it go after the last of those, or
 * EAGAIN for "not yet". Until it has returned 0 it is called again, with no lease left, wherever dereg would be, and
 * its value counts as one from dereg. A pool that fails to close keeps its regions, which then retire a second time. */
typedef int (*rdmalloc_on_retire)(void *context, const rdmalloc_keys *keys, void *data);
/* The region is deregistered, so its key is dead, and its freed memory is not yet reused. Free the data here. */
typedef void (*rdmalloc_on_deregister)(void *context, const rdmalloc_keys *keys, void *data);

/* Any may be NULL. They run when and where the domain's backend may be called, one at a time with its calls:
 * - on the thread of a call on a domain, lease or pool, of invalidate, retire, trim, rdmalloc_set or fork, or of free
 *   or realloc of a registered large block. After a small free, on_retire waits for such a call, as for progress;
 * - on rdmalloc's own thread too, with RDMALLOC_BACKGROUND, on verbs, and on a ring under a memlock limit;
 * - with RDMALLOC_DEFER, only in calls that name the domain; for a SINGLE_ISSUER ring, only on its thread.
 * They may call malloc and free, and clone and release leases. A call that needs this domain's backend is EDEADLK. */
typedef struct {
    size_t size;
    rdmalloc_on_register on_register;
    rdmalloc_on_retire on_retire;
    rdmalloc_on_deregister on_deregister;
} rdmalloc_hooks;

/* Copies the hooks, or with NULL removes them. EBUSY if the domain has a region, so call it before the first acquire
 * or pool. The context must outlive the domain. */
int rdmalloc_domain_set_hooks(rdmalloc_domain *domain, const rdmalloc_hooks *hooks, void *context);

/* ---- Leases: a region kept alive for a transfer ---- */

/* May be copied to another place or thread, and is released once. */
typedef struct {
    rdmalloc_keys keys;
    uint64_t opaque[3];
} rdmalloc_lease;

/* The flags of rdmalloc_acquire_with and rdmalloc_acquire_iov. */
enum {
    RDMALLOC_ACQUIRE_EXACT = 1, /* a key for only these bytes, which no other lease shares meanwhile */
    RDMALLOC_ACQUIRE_TRY = 2,   /* a hit or EAGAIN: never calls or waits for the backend */
    /* A region with more rights may serve, a pool's too, so the key may open more to a peer than was asked. A miss
     * registers what was asked. RDMALLOC_RELAXED_ORDERING is no right, and must still match. */
    RDMALLOC_ACQUIRE_AT_LEAST = 4
};

/* Covers the whole range or fails; EMSGSIZE past the domain's max_region_length. */
int rdmalloc_acquire(rdmalloc_domain *domain, const void *addr, size_t length, unsigned access, rdmalloc_lease *lease);
int rdmalloc_acquire_with(rdmalloc_domain *domain, const void *addr, size_t length, unsigned access, unsigned flags,
                          rdmalloc_lease *lease);
/* Fills leases[0] to leases[count - 1], or leaves none held. */
int rdmalloc_acquire_iov(rdmalloc_domain *domain, const struct iovec *buffers, size_t count, unsigned access,
                         unsigned flags, rdmalloc_lease *leases);
/* Makes a second lease on the same bytes with the same keys, for any memory: also exact, uncached, retired or freed.
 * The two are released independently, in any order and on any thread. It calls no backend, and takes one lock. The
 * clone of a lease that is all zeros is all zeros. An error (ENOMEM; EPERM in a forked child) writes nothing. */
int rdmalloc_lease_clone(const rdmalloc_lease *lease, rdmalloc_lease *clone);
/* What on_register stored for the region of a lease that is held; NULL if nothing. It takes no lock. */
void *rdmalloc_lease_data(const rdmalloc_lease *lease);
/* This and rdmalloc_release_revoke do nothing to a lease that is all zeros, however often. A failed rdmalloc_acquire
 * or rdmalloc_acquire_with writes nothing to its lease, so one that starts as zeros may be released on every path.
 * A release does not zero it. */
void rdmalloc_release(rdmalloc_lease *lease);
/* Releases the lease and deregisters its region before it returns: 0 means that the key is dead.
 * It counts as a call that names the domain. After an error the lease is still held: EBUSY if
 * another lease or a pool shares the key, as only a clone does an exact one. After EAGAIN ("not yet")
 * call it again, or release the lease and leave the rest to progress. */
int rdmalloc_release_revoke(rdmalloc_lease *lease);
/* Deregisters every region that overlaps the range. Call it before you remap or discard heap or
 * static memory. EBUSY under a lease, in a pool, or until a domain that defers, or whose ring is
 * another thread's, has made progress. */
int rdmalloc_invalidate(const void *addr, size_t length);
/* Invalidates a range that may be leased: it retires every region that overlaps it, in every domain, so that later
 * acquires get new keys. Leases keep their old keys, and the pages that those had. Each region is deregistered as soon
 * as it can be, which this does not wait for; on_deregister tells. EBUSY in a pool. */
int rdmalloc_retire(const void *addr, size_t length);

/* ---- Adopted memory: a shared segment, hugetlbfs, a library's data, a GPU's memory ---- */

/* For an owner that frees without disowning, as CUDA's users do. It writes a number that is the same throughout the
 * allocation at addr, and that no other allocation in the range has had: CU_POINTER_ATTRIBUTE_BUFFER_ID. It returns 0,
 * or a positive errno value with which the acquire fails. Each acquire calls it, a miss several times, on the caller's
 * thread and with no lock held; several threads may at once. A region made under another number is never used again. It
 * must return: it may not throw, longjmp or be cancelled. An acquire whose ends have different numbers is EINVAL. */
typedef int (*rdmalloc_identity)(void *context, const void *addr, uint64_t *identity);

/* rdmalloc_adopt_options.flags */
enum { RDMALLOC_ADOPT_DMABUF = 1 /* verbs domains register the range with ibv_reg_dmabuf_mr */ };

typedef struct {
    size_t size;
    uint64_t tag; /* yours; a backend gets it from rdmalloc_query_adopted */
    uint32_t flags;
    /* With RDMALLOC_ADOPT_DMABUF. Keep it open until the range is disowned. A work request names the memory by its
     * address, as ever. If the identity changes, acquires fail with ESTALE, since the dma-buf is the old memory. */
    int32_t dmabuf_fd;
    uint64_t dmabuf_offset;     /* of addr, and as far into its page as addr is */
    rdmalloc_identity identity; /* may be NULL */
    void *context;              /* for identity */
} rdmalloc_adopt_options;

/* Every domain, open now or later, caches the range as it does one large block, and no key for it reaches outside it.
 * It needs no alignment. rdmalloc never reads or writes it, so it need not be mapped; rdmalloc then puts nothing
 * there, though other code may. Leave its pages in place until it is disowned or invalidated, unless it has an
 * identity. A forked child has it adopted too. options may be NULL.
 * EEXIST if it overlaps an adopted range; EINVAL if it overlaps the heap or a pool, is empty or starts at NULL.
 * An acquire that reaches outside it is registered for its lease alone, as memory that is not adopted. */
int rdmalloc_adopt(const void *addr, size_t length, const rdmalloc_adopt_options *options);
/* Deregisters the range that starts at addr in every domain: after 0, no key opens it. After an error it is still
 * adopted, so do not unmap it. EBUSY under a lease or a pool; also until progress, in a domain that has RDMALLOC_DEFER
 * or another thread's SINGLE_ISSUER ring, and in any if a backend or hook makes the call. EAGAIN if a deregistration is
 * delayed; EIO if one failed. ENOENT if addr is in no adopted range, and EINVAL if it is not the start of one. */
int rdmalloc_disown(const void *addr);
/* For a destructor: as rdmalloc_disown, but it fails only with ENOENT or EINVAL. Regions that cannot go yet serve no
 * further acquire, and go when they can; until then their keys open the old pages, and rdmalloc_query_adopted no longer
 * finds them. A range that has a pool stays adopted until that closes. It must not race with an acquire there. */
int rdmalloc_abandon(const void *addr);
/* The options of the adopted range that contains all of this one, or ENOENT. dmabuf_offset is that of addr. A backend's
 * reg and dereg may call it with their region's range. */
int rdmalloc_query_adopted(const void *addr, size_t length, rdmalloc_adopt_options *options);

/* ---- Pools: memory that is born registered ---- */

typedef struct rdmalloc_pool rdmalloc_pool;

/* rdmalloc_pool_options.flags, in any combination. With none, the pool's memory is the heap's. */
enum {
    /* Reserved huge pages (vm.nr_hugepages) of the default size, to which initial_bytes is rounded up and max_bytes
     * down. Where too few are reserved, opening or growing gives ENOMEM: it never falls back to small pages. */
    RDMALLOC_POOL_HUGE_PAGES = 1,
    /* A memfd that other processes can map: see rdmalloc_pool_fd. A forked child shares the blocks with its parent. */
    RDMALLOC_POOL_SHARED = 2,
    /* Bound to the NUMA node that `node` names. EINVAL if there is no such node. -1, as sysfs gives for a device that
     * has no node, binds to none. */
    RDMALLOC_POOL_ON_NODE = 4
};

typedef struct {
    size_t size;
    uint32_t access, reserved;
    size_t initial_bytes; /* registered at once; default 2 MiB, or all of an adopted range */
    size_t max_bytes;     /* the cap on growth; default none */
    uint32_t flags;
    int32_t node; /* with RDMALLOC_POOL_ON_NODE, and else 0 */
    /* NULL, or the start of an adopted range, whose whole aligned units of 4096 bytes are then the pool's memory. It
     * takes no flags, and the range has no identity. Its backends see the tag and the dma-buf. Only a realloc that
     * moves a block reads it, so it may be a GPU's. It is not zeroed. A range has one pool at a time, and is disowned
     * after that has closed; both are EBUSY before. */
    const void *adopted;
} rdmalloc_pool_options;

/* options may be NULL. A pool is a few chunks, each with one region in each of its domains, and its blocks share their
 * chunk's keys. An acquire within a block, in one of those domains and with the pool's rights there, is a hit.
 * None of the domains closes before the pool. Calls on a pool count as calls that name them all. */
int rdmalloc_pool_open(rdmalloc_domain *domain, const rdmalloc_pool_options *options, rdmalloc_pool **pool);
/* Registers the pool, as it is and as it grows, in one more domain, with these rights. A failure leaves nothing there.
 * EEXIST if the pool serves it already; ENOSPC past 256 domains; EMSGSIZE if a chunk that is in use is longer than the
 * domain's max_region_length. */
int rdmalloc_pool_attach(rdmalloc_pool *pool, rdmalloc_domain *domain, unsigned access);
/* alignment is a power of two, or 0 for malloc's. keys may be NULL, and are those in the domain that the pool was
 * opened on. Backends are called only when the pool grows, which happens in all of its domains or fails.
 * Give the block back with free, or with rdmalloc_free, on any thread.
 *
 * A pool also grows on a thread that its SINGLE_ISSUER ring refuses. The ring's own thread registers the new chunk: in
 * rdmalloc_domain_progress, for which it is woken, or when it first asks for keys or acquires there. Until then
 * another thread that asks for that ring's keys gets EAGAIN, and from this call no block. So let workers pass NULL.
 * If the ring's thread has tried and failed, they get that error instead, such as ENOMEM, and it tries again. */
int rdmalloc_pool_alloc(rdmalloc_pool *pool, size_t length, size_t alignment, void **block, rdmalloc_keys *keys);
/* The keys of any address in one of the pool's blocks, with no backend call; ENOENT for another. They are no lease, and
 * last until the block is freed. The first gives those in the domain that the pool was opened on. The second gives
 * those in any domain that it serves, and EINVAL for another. */
int rdmalloc_pool_keys(const rdmalloc_pool *pool, const void *addr, rdmalloc_keys *keys);
int rdmalloc_pool_keys_in(const rdmalloc_pool *pool, const rdmalloc_domain *domain, const void *addr,
                          rdmalloc_keys *keys);
/* For a pool with RDMALLOC_POOL_SHARED, and else EINVAL: its memfd, and where any address in one of its blocks lies in
 * that. addr and offset may both be NULL. The descriptor is the pool's, and closes with it and at exec, so pass it over
 * a socket or dup it. Map it with MAP_SHARED, from an offset rounded down to a page, or to a huge one. A pool has one
 * file, which grows and never gets shorter. A trim frees its pages; a close leaves them to those who still map it. */
int rdmalloc_pool_fd(const rdmalloc_pool *pool, const void *addr, int *fd, uint64_t *offset);
/* Takes back the free blocks that threads have cached, and then deregisters and gives back every chunk that has no
 * block in use, the first one too. Returns their bytes. A chunk that a backend fails to deregister stays in the pool,
 * and rdmalloc_last_error says so. In an adopted range a chunk is only deregistered. */
size_t rdmalloc_pool_trim(rdmalloc_pool *pool);
/* EBUSY while it has a block or a lease; after a failure it stays open. Here and in a trim, the regions of a
 * SINGLE_ISSUER ring that refuses this thread are left to its progress call, and the memory waits for that. If one of
 * them is a freed block's own, made for other rights than the pool's, the close gives EAGAIN until then. */
int rdmalloc_pool_close(rdmalloc_pool *pool);

/* ---- The heap ---- */

/* 1 if the process's malloc is rdmalloc's. If not, malloc'ed memory is registered for each lease. */
int rdmalloc_is_live(void);
/* rdmalloc's own heap, live or not. alignment is a power of two, or 0 for malloc's. */
void *rdmalloc_alloc(size_t length, size_t alignment);
void rdmalloc_free(void *block);
/* Deregisters and gives back all freed memory that it can. Returns the bytes given back. */
size_t rdmalloc_trim(void);

/* ---- Looking inside ---- */

enum { RDMALLOC_SPAN_FREE, RDMALLOC_SPAN_SMALL, RDMALLOC_SPAN_LARGE, RDMALLOC_SPAN_POOL, RDMALLOC_SPAN_WAITING };

/* block is NULL in a free span. In a span of small blocks it may be one that is not in use. */
typedef struct {
    size_t size;
    void *span;
    size_t span_length;
    void *block;
    size_t block_length;
    uint32_t regions, foreign_regions; /* those that overlap the span */
    uint32_t state, reserved;          /* RDMALLOC_SPAN_* */
} rdmalloc_span_info;

enum {
    RDMALLOC_REGION_CACHED,   /* serves acquires */
    RDMALLOC_REGION_UNCACHED, /* ends with its lease */
    RDMALLOC_REGION_POOL,
    RDMALLOC_REGION_WAITING,  /* waits for deregistration */
    RDMALLOC_REGION_STRANDED, /* deregistration failed; its pages are kept */
    RDMALLOC_REGION_FOREIGN   /* made by other code */
};

typedef struct {
    size_t size;
    rdmalloc_domain *domain; /* NULL for a foreign region */
    rdmalloc_keys keys;
    uint32_t access, state; /* RDMALLOC_REGION_* */
    size_t leases;
} rdmalloc_region_info;

typedef struct {
    size_t size;
    uint64_t hits, misses, evictions;
    uint64_t registrations, deregistrations, failed_registrations, failed_deregistrations;
    uint64_t backend_ns; /* time spent in the backend */
    size_t regions, pinned_bytes;
    size_t waiting_bytes, stranded_bytes;             /* parts of pinned_bytes */
    size_t max_bytes, max_regions, max_region_length; /* in force */
    size_t peak_pinned_bytes;
} rdmalloc_domain_stats;

typedef struct {
    size_t size;
    size_t mapped_bytes;   /* address space that the heap holds */
    size_t live_bytes;     /* blocks in use */
    size_t kept_bytes;     /* freed, and kept for reuse */
    size_t waiting_bytes;  /* freed, and held back by a lease or a region */
    size_t metadata_bytes; /* not part of mapped_bytes */
    size_t pinned_bytes, regions, domains, foreign_regions;
    uint64_t foreign_reuses; /* blocks freed for reuse under a foreign region */
    uint64_t foreign_frees;  /* pointers given to free that were not ours */
} rdmalloc_stats;

/* Any interior pointer; ENOENT if it is not ours. */
int rdmalloc_query(const void *addr, rdmalloc_span_info *info);
/* visit runs with no lock held, and may call anything. A non-zero result ends the walk and is
 * returned. What changes meanwhile may be missed. A NULL domain walks all regions, foreign ones too. */
int rdmalloc_walk_spans(int (*visit)(void *context, const rdmalloc_span_info *span), void *context);
int rdmalloc_walk_regions(rdmalloc_domain *domain, int (*visit)(void *context, const rdmalloc_region_info *region),
                          void *context);
/* A NULL domain sums all domains, closed ones too, and gives the process's budget. */
int rdmalloc_domain_get_stats(const rdmalloc_domain *domain, rdmalloc_domain_stats *stats);
int rdmalloc_get_stats(rdmalloc_stats *stats);

/* The settings, by their variables' names and in their spelling: ("RDMALLOC_KEEP_BYTES", "64 MiB").
 * ENOENT for an unknown name, EINVAL for a bad value, EPERM for one that is fixed at start-up,
 * ERANGE if value has too little room. */
int rdmalloc_set(const char *name, const char *value);
int rdmalloc_get(const char *name, char *value, size_t room);

const char *rdmalloc_last_error(void); /* this thread's */
const char *rdmalloc_version(void);

#ifdef __cplusplus
}
#endif

#endif
