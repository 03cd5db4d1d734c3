#include "cache.h"

#include <malloc.h>

struct cache cache;

/* The cache that is keyed by address, and never hears of free. */
static struct entry {
    char *addr;
    size_t length;
    struct registration registration;
} entries[16384];
static size_t entry_count;

struct registration find_or_register(char *addr, size_t length) {
    for (struct entry *entry = entries; entry < entries + entry_count; entry++)
        if (entry->addr <= addr && addr + length <= entry->addr + entry->length) return entry->registration;
    struct registration registration;
    NEED(!(errno = device_register(addr, length, &registration)));
    if (cache.kind == BY_ADDRESS) {
        NEED(entry_count < COUNT(entries));
        entries[entry_count++] = (struct entry){addr, length, registration};
    }
    return registration;
}

static int register_for_rdmalloc(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    (void)context, (void)access;
    struct registration registration = {0};
    int error = device_register(addr, length, &registration);
    keys->lkey = registration.key;
    keys->handle = registration.handle;
    return error;
}

static int deregister_for_rdmalloc(void *context, const rdmalloc_keys *keys) {
    (void)context;
    device_deregister(keys->handle);
    return 0;
}

static void open_domain(uint32_t reuse, size_t max_regions) {
    static const rdmalloc_backend backend = {sizeof backend, register_for_rdmalloc, deregister_for_rdmalloc};
    rdmalloc_options options = {
        .size = sizeof options, .reuse = reuse, .max_regions = max_regions, .max_bytes = max_regions ? SIZE_MAX : 0};
    NEED_RDMALLOC(rdmalloc_domain_open(&backend, NULL, &options, &cache.domain));
    cache.kind = RDMALLOC;
}

void cache_open(const char *name, size_t max_regions) {
    if (!strcmp(name, "none")) {
        cache.kind = UNCACHED;
    } else if (!strcmp(name, "address")) {
        cache.kind = BY_ADDRESS;
    } else if (!strcmp(name, "mallopt")) {
        cache.kind = BY_ADDRESS;
        NEED(mallopt(M_TRIM_THRESHOLD, -1) && mallopt(M_MMAP_MAX, 0));
    } else if (!strcmp(name, "ucx")) {
        cache.kind = UCX;
        cache.ucx = ucx_open(max_regions ? max_regions : SIZE_MAX);
    } else if (!strcmp(name, "empty")) {
        NEED(!rdmalloc_is_live());
        open_domain(RDMALLOC_REUSE_DEFAULT, max_regions);
    } else {
        NEED(!strcmp(name, "keep") || !strcmp(name, "revoke"));
        NEED(rdmalloc_is_live());
        open_domain(strcmp(name, "keep") ? RDMALLOC_REUSE_REVOKE : RDMALLOC_REUSE_KEEP, max_regions);
    }
}
