#include "ledger.h"

#include <sys/mman.h>

enum { MAX_ENTRIES = 1 << 20, RKEY_OFFSET = 7000000 };

static bool is_mapped(const void *addr, size_t length) {
    uintptr_t start = (uintptr_t)addr & -page_size();
    return !msync((void *)start, (uintptr_t)addr + length - start, MS_ASYNC);
}

static void advise_if_hiding(struct device *device, const rdmalloc_keys *keys, int advice) {
    uintptr_t start = (uintptr_t)keys->addr & -page_size();
    if (device->hides_pages) EXPECT_EQ(madvise((void *)start, (uintptr_t)keys->addr + keys->length - start, advice), 0);
}

static void begin_call(struct device *device) {
    if (__atomic_exchange_n(&device->in_call, true, __ATOMIC_SEQ_CST)) FAIL("two backend calls ran at once");
    device->calls++;
    device->calls_elsewhere += !pthread_equal(pthread_self(), device->maker);
    if (device->during_call) device->during_call(device);
}

static int end_call(struct device *device, int error) {
    device->in_call = false;
    return error;
}

static int ledger_reg(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    struct device *device = context;
    begin_call(device);
    EXPECT(length && keys->addr == addr && keys->length == length);
    EXPECT(access & LOCAL || !(access & (RDMALLOC_REMOTE_WRITE | RDMALLOC_REMOTE_ATOMIC)));
    if (device->reg_error) return end_call(device, device->reg_error);
    if (!is_mapped(addr, length)) return end_call(device, EFAULT);
    if (device->room_regions && device->regions == device->room_regions)
        return end_call(device, device->full_error ?: ENOMEM);
    if (device->room_bytes && device->bytes + length > device->room_bytes) return end_call(device, ENOMEM);

    advise_if_hiding(device, keys, MADV_DONTFORK);
    size_t index = device->registrations + 1;
    EXPECT_THAT(index, <, MAX_ENTRIES);
    keys->lkey = index;
    keys->rkey = index + RKEY_OFFSET;
    keys->handle = &device->entries[index];
    device->entries[index] = (struct entry){*keys, access, true};
    device->registrations++;
    if (++device->regions > device->most_regions) device->most_regions = device->regions;
    if ((device->bytes += length) > device->most_bytes) device->most_bytes = device->bytes;
    return end_call(device, 0);
}

static int ledger_dereg(void *context, const rdmalloc_keys *keys) {
    struct device *device = context;
    struct entry *entry = &device->entries[keys->lkey];
    begin_call(device);
    EXPECT(entry->live && !memcmp(keys, &entry->keys, sizeof *keys));
    if (device->dereg_error) return end_call(device, device->dereg_error);
    advise_if_hiding(device, keys, MADV_DOFORK);
    entry->live = false;
    device->regions--;
    device->bytes -= keys->length;
    return end_call(device, 0);
}

const rdmalloc_backend ledger_backend = {sizeof ledger_backend, ledger_reg, ledger_dereg};

/* Outside the heap, so that the books do not change what they record. */
struct device *device_create(void) {
    struct device *device = (struct device *)map_pages(NULL, sizeof *device);
    device->entries = (struct entry *)map_pages(NULL, MAX_ENTRIES * sizeof *device->entries);
    device->maker = pthread_self();
    return device;
}

int device_open_domain(struct device *device, const rdmalloc_options *options, rdmalloc_domain **domain) {
    return rdmalloc_domain_open(&ledger_backend, device, options, domain);
}

static bool allows(struct device *device, const rdmalloc_keys *keys, const void *addr, size_t length, unsigned access) {
    const struct entry *entry = &device->entries[keys->lkey];
    return entry->live && covers(&entry->keys, addr, length) && (entry->access & access) == access;
}

bool device_read(struct device *device, const rdmalloc_keys *keys, const void *addr, size_t length, void *into) {
    return allows(device, keys, addr, length, 0) && memcpy(into, addr, length);
}

bool device_write(struct device *device, const rdmalloc_keys *keys, void *addr, size_t length, const void *from) {
    return allows(device, keys, addr, length, LOCAL) && memcpy(addr, from, length);
}

struct entry *entry_of(struct rig rig, const rdmalloc_keys *keys) {
    struct entry *entry = &rig.device->entries[keys->lkey];
    EXPECT(!memcmp(keys, &entry->keys, sizeof *keys));
    return entry;
}

bool is_registered(struct rig rig, const void *start, size_t length, unsigned access) {
    for (size_t index = 1; index <= rig.device->registrations; index++) {
        const struct entry *entry = &rig.device->entries[index];
        if (entry->live && (entry->access & access) == access &&
            overlap(entry->keys.addr, entry->keys.length, start, length))
            return true;
    }
    return false;
}
