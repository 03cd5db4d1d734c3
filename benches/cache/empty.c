/* The floor under any cache in a shared library: rdmalloc's calls, doing nothing.
 * The scenarios link with this, and librdmalloc.so is preloaded over it. */
#include <errno.h>
#include <rdmalloc.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

int rdmalloc_is_live(void) { return 0; }

const char *rdmalloc_last_error(void) { return "this is the empty library"; }

int rdmalloc_domain_open(const rdmalloc_backend *backend, void *context, const rdmalloc_options *options,
                         rdmalloc_domain **domain) {
    return 0;
}

int rdmalloc_acquire(rdmalloc_domain *domain, const void *addr, size_t length, unsigned access, rdmalloc_lease *lease) {
    return 0;
}

void rdmalloc_release(rdmalloc_lease *lease) {}

int rdmalloc_adopt(const void *addr, size_t length, const rdmalloc_adopt_options *options) { return ENOTSUP; }

int rdmalloc_pool_open(rdmalloc_domain *domain, const rdmalloc_pool_options *options, rdmalloc_pool **pool) {
    return ENOTSUP;
}

int rdmalloc_pool_alloc(rdmalloc_pool *pool, size_t length, size_t alignment, void **block, rdmalloc_keys *keys) {
    return ENOTSUP;
}

int rdmalloc_pool_attach(rdmalloc_pool *pool, rdmalloc_domain *domain, unsigned access) { return ENOTSUP; }

int rdmalloc_domain_open_io_uring(int ring_fd, unsigned first_slot, unsigned slots, const rdmalloc_options *options,
                                  rdmalloc_domain **domain) {
    return ENOTSUP;
}

int rdmalloc_domain_get_stats(const rdmalloc_domain *domain, rdmalloc_domain_stats *stats) { return ENOTSUP; }
