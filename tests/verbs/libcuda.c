/* A libcuda.so.1 with no GPU, for the CUDA example. As the driver does, it refuses to pin a page twice. It is stricter
 * in that it also refuses to copy memory that is not pinned, and fails a process that leaves any pinned.
 *
 * Copies happen only at the synchronization. The GPU's memory is ordinary memory, so Soft-RoCE can register it. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT = 201, ALREADY_REGISTERED = 712, NOT_REGISTERED };
enum { SYNC_MEMOPS = 6, BUFFER_ID, MOST = 1024 };

static struct range { uintptr_t start, end; } pinned[MOST], on_gpu;
static struct copy {
    void *to;
    const void *from;
    size_t length;
} copies[MOST];
static size_t pinned_count, copy_count;
static uint64_t allocations;
static __thread int contexts;

static int contains(struct range range, uintptr_t start, size_t length) {
    return range.start <= start && start + length <= range.end;
}

static int is_pinned(const void *addr, size_t length) {
    for (size_t i = 0; i < pinned_count; i++)
        if (contains(pinned[i], (uintptr_t)addr, length)) return 1;
    return 0;
}

int cuInit(unsigned flags) { return flags ? INVALID_VALUE : SUCCESS; }

int cuDeviceGet(int *device, int ordinal) { return (*device = ordinal) ? INVALID_VALUE : SUCCESS; }

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &on_gpu;
    return device ? INVALID_VALUE : SUCCESS;
}

int cuCtxPushCurrent_v2(void *context) {
    contexts += context == &on_gpu;
    return context == &on_gpu ? SUCCESS : INVALID_CONTEXT;
}

int cuCtxPopCurrent_v2(void **context) {
    *context = &on_gpu;
    return contexts-- ? SUCCESS : INVALID_CONTEXT;
}

int cuMemHostRegister_v2(void *addr, size_t length, unsigned flags) {
    uintptr_t page = getpagesize(), start = (uintptr_t)addr, end = start + length;
    if (!contexts) return INVALID_CONTEXT;
    if (!length || flags > 15) return INVALID_VALUE;
    for (size_t i = 0; i < pinned_count; i++)
        if (pinned[i].start / page <= (end - 1) / page && start / page <= (pinned[i].end - 1) / page)
            return ALREADY_REGISTERED;
    if (pinned_count == MOST) return OUT_OF_MEMORY;
    pinned[pinned_count++] = (struct range){start, end};
    return SUCCESS;
}

int cuMemHostUnregister(void *addr) {
    if (!contexts) return INVALID_CONTEXT;
    for (size_t i = 0; i < pinned_count; i++) {
        if (pinned[i].start != (uintptr_t)addr) continue;
        pinned[i] = pinned[--pinned_count];
        return SUCCESS;
    }
    return NOT_REGISTERED;
}

/* One allocation at a time. */
int cuMemAlloc_v2(uintptr_t *memory, size_t length) {
    void *start =
        on_gpu.start ? MAP_FAILED : mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return OUT_OF_MEMORY;
    *memory = (uintptr_t)start;
    on_gpu = (struct range){*memory, *memory + length};
    allocations++;
    return SUCCESS;
}

int cuMemFree_v2(uintptr_t memory) {
    if (memory != on_gpu.start || munmap((void *)memory, on_gpu.end - memory)) return INVALID_VALUE;
    on_gpu = (struct range){0};
    return SUCCESS;
}

static int enqueue(struct copy copy, uintptr_t device, const void *host, const void *stream) {
    if (stream || copy_count == MOST || !contains(on_gpu, device, copy.length) || !is_pinned(host, copy.length))
        return INVALID_VALUE;
    copies[copy_count++] = copy;
    return SUCCESS;
}

int cuMemcpyHtoDAsync_v2(uintptr_t to, const void *from, size_t length, void *stream) {
    return enqueue((struct copy){(void *)to, from, length}, to, from, stream);
}

int cuMemcpyDtoHAsync_v2(void *to, uintptr_t from, size_t length, void *stream) {
    return enqueue((struct copy){to, (void *)from, length}, from, to, stream);
}

int cuStreamSynchronize(void *stream) {
    for (const struct copy *copy = copies; copy < copies + copy_count; copy++) {
        if (stream || !(is_pinned(copy->to, copy->length) || is_pinned(copy->from, copy->length))) return INVALID_VALUE;
        memcpy(copy->to, copy->from, copy->length);
    }
    copy_count = 0;
    return SUCCESS;
}

int cuPointerGetAttribute(uint64_t *value, int attribute, uintptr_t memory) {
    *value = allocations;
    return attribute == BUFFER_ID && contains(on_gpu, memory, 1) ? SUCCESS : INVALID_VALUE;
}

int cuPointerSetAttribute(const unsigned *value, int attribute, uintptr_t memory) {
    return *value <= 1 && attribute == SYNC_MEMOPS && contains(on_gpu, memory, 1) ? SUCCESS : INVALID_VALUE;
}

__attribute__((destructor)) static void expect_nothing_pinned(void) {
    if (!pinned_count) return;
    fprintf(stderr, "libcuda: %zu ranges are still pinned\n", pinned_count);
    _exit(1);
}
