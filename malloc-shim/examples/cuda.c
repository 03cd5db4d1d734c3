/* Memory that a GPU and a NIC can both reach: a pool that is pinned for one and registered with the other, malloc's
 * blocks pinned on demand, and the GPU's own memory adopted. CUDA is loaded at run time, so building needs none of it.
 *
 *   cc cuda.c -lrdmalloc -libverbs && ./a.out */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <rdmalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(call) must(#call, call, rdmalloc_last_error)
#define MUST_CUDA(call) must(#call, call, see_cuda_h)

static const char *see_cuda_h(void) { return "see CUresult in cuda.h"; }

static void must(const char *call, int status, const char *(*explain)(void)) {
    if (!status) return;
    fprintf(stderr, "%s gave %d: %s\n", call, status, explain());
    exit(1);
}

/* ---- What is needed of cuda.h. ---- */

typedef unsigned long long CUdeviceptr;

enum { CUDA_ERROR_INVALID_VALUE = 1, CUDA_ERROR_OUT_OF_MEMORY = 2 };
enum { CU_MEMHOSTREGISTER_PORTABLE = 1, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6, CU_POINTER_ATTRIBUTE_BUFFER_ID = 7 };

#define CUDA_FUNCTIONS(F)                                                                                              \
    F(cuInit, unsigned flags)                                                                                          \
    F(cuDeviceGet, int *device, int ordinal)                                                                           \
    F(cuDevicePrimaryCtxRetain, void **context, int device)                                                            \
    F(cuCtxPushCurrent_v2, void *context)                                                                              \
    F(cuCtxPopCurrent_v2, void **context)                                                                              \
    F(cuMemHostRegister_v2, void *addr, size_t length, unsigned flags)                                                 \
    F(cuMemHostUnregister, void *addr)                                                                                 \
    F(cuMemAlloc_v2, CUdeviceptr *memory, size_t length)                                                               \
    F(cuMemFree_v2, CUdeviceptr memory)                                                                                \
    F(cuMemcpyHtoDAsync_v2, CUdeviceptr to, const void *from, size_t length, void *stream)                             \
    F(cuMemcpyDtoHAsync_v2, void *to, CUdeviceptr from, size_t length, void *stream)                                   \
    F(cuStreamSynchronize, void *stream)                                                                               \
    F(cuPointerGetAttribute, void *value, int attribute, CUdeviceptr memory)                                           \
    F(cuPointerSetAttribute, const void *value, int attribute, CUdeviceptr memory)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
CUDA_FUNCTIONS(DECLARE)

static const char *loader_error(void) { return dlerror(); }

/* Returns the first GPU's context, and makes it this thread's. */
static void *open_cuda(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW), *context;
    must("loading CUDA", !library, loader_error);
#define LOAD(name, ...) must("loading CUDA", !(*(void **)&name = dlsym(library, #name)), loader_error);
    CUDA_FUNCTIONS(LOAD)
    int device;
    MUST_CUDA(cuInit(0));
    MUST_CUDA(cuDeviceGet(&device, 0));
    MUST_CUDA(cuDevicePrimaryCtxRetain(&context, device));
    MUST_CUDA(cuCtxPushCurrent_v2(context));
    return context;
}

/* ---- The backend that pins. It has no keys. Its context is CUDA's, which the calling thread may lack. ---- */

static int errno_of(int result) {
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return ENOMEM;
    /* Not EINVAL, after which rdmalloc would evict to see whether that helps. */
    return result == CUDA_ERROR_INVALID_VALUE ? EFAULT : result ? EIO : 0;
}

static int pin(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    (void)access, (void)keys;
    if (cuCtxPushCurrent_v2(context)) return EIO;
    int result = cuMemHostRegister_v2(addr, length, CU_MEMHOSTREGISTER_PORTABLE);
    cuCtxPopCurrent_v2(&context);
    return errno_of(result);
}

static int unpin(void *context, const rdmalloc_keys *keys) {
    if (cuCtxPushCurrent_v2(context)) return EIO;
    int result = cuMemHostUnregister(keys->addr);
    cuCtxPopCurrent_v2(&context);
    return errno_of(result);
}

/* CUDA keeps one list of pinned pages for the process, so a process has one such domain. Unpinning can wait for running
 * kernels, which a free should not, so the domain defers. */
static rdmalloc_domain *open_pinning(void *context) {
    static const rdmalloc_backend backend = {.size = sizeof backend, .reg = pin, .dereg = unpin};
    rdmalloc_options options = {.size = sizeof options, .flags = RDMALLOC_NO_OVERLAP | RDMALLOC_DEFER};
    rdmalloc_domain *domain;
    MUST(rdmalloc_domain_open(&backend, context, &options, &domain));
    return domain;
}

/* ---- The identity of the GPU's memory, which tells rdmalloc of a cuMemFree. ---- */

static int buffer_id(void *context, const void *addr, uint64_t *identity) {
    (void)context;
    return errno_of(cuPointerGetAttribute(identity, CU_POINTER_ATTRIBUTE_BUFFER_ID, (uintptr_t)addr));
}

/* ---- A program that uses them. ---- */

enum { MESSAGE = 1000, MESSAGES = 200, GPU_BYTES = 2 << 20 };

static uint64_t registrations(const rdmalloc_domain *domain) {
    rdmalloc_domain_stats stats = {.size = sizeof stats};
    MUST(rdmalloc_domain_get_stats(domain, &stats));
    return stats.registrations;
}

/* Copies small blocks to the GPU, all at once. Each is pinned for as long as its lease lasts, even after free. */
static void upload(rdmalloc_domain *pinned, CUdeviceptr on_gpu) {
    rdmalloc_lease leases[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        char *block = malloc(MESSAGE);
        if (!block) abort();
        memset(block, i, MESSAGE);
        MUST(rdmalloc_acquire(pinned, block, MESSAGE, 0, &leases[i]));
        MUST_CUDA(cuMemcpyHtoDAsync_v2(on_gpu + i * MESSAGE, block, MESSAGE, NULL));
        free(block);
    }
    MUST_CUDA(cuStreamSynchronize(NULL));
    for (int i = 0; i < MESSAGES; i++) rdmalloc_release(&leases[i]);
    MUST(rdmalloc_domain_progress(pinned));
    printf("small_blocks=%d pinnings=%" PRIu64 "\n", MESSAGES, registrations(pinned));
}

/* Copies them back into blocks that the NIC can send as they are. */
static void stage(rdmalloc_domain *pinned, rdmalloc_domain *nic, CUdeviceptr on_gpu) {
    rdmalloc_pool *pool;
    MUST(rdmalloc_pool_open(nic, &(rdmalloc_pool_options){.size = sizeof(rdmalloc_pool_options)}, &pool));
    MUST(rdmalloc_pool_attach(pool, pinned, RDMALLOC_LOCAL_WRITE));
    uint64_t before = registrations(pinned) + registrations(nic);
    struct ibv_sge entries[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        void *block;
        rdmalloc_keys keys;
        MUST(rdmalloc_pool_alloc(pool, MESSAGE, 0, &block, &keys));
        MUST_CUDA(cuMemcpyDtoHAsync_v2(block, on_gpu + i * MESSAGE, MESSAGE, NULL));
        entries[i] = (struct ibv_sge){.addr = (uintptr_t)block, .length = MESSAGE, .lkey = keys.lkey};
    }
    MUST_CUDA(cuStreamSynchronize(NULL));
    /* A transport would post the entries here. */
    int corrupt = 0;
    for (int i = 0; i < MESSAGES; i++) {
        unsigned char *block = (unsigned char *)(uintptr_t)entries[i].addr;
        corrupt += block[0] != i || memcmp(block, block + 1, MESSAGE - 1);
        rdmalloc_free(block);
    }
    uint64_t further = registrations(pinned) + registrations(nic) - before;
    printf("pool_blocks=%d corrupt=%d further_registrations=%" PRIu64 "\n", MESSAGES, corrupt, further);
    MUST(rdmalloc_pool_close(pool));
}

/* Gives the NIC the GPU's memory itself, which needs the nvidia-peermem module. */
static void send_directly(rdmalloc_domain *nic, CUdeviceptr on_gpu) {
    char *start = (char *)(uintptr_t)on_gpu;
    uint64_t before = registrations(nic);
    MUST_CUDA(cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, on_gpu));
    rdmalloc_adopt_options options = {.size = sizeof options, .identity = buffer_id};
    MUST(rdmalloc_adopt(start, GPU_BYTES, &options));
    int error = 0;
    for (int i = 0; i < MESSAGES && !error; i++) {
        rdmalloc_lease lease = {0};
        error = rdmalloc_acquire(nic, start + i * MESSAGE, MESSAGE, RDMALLOC_REMOTE_READ, &lease);
        rdmalloc_release(&lease);
    }
    if (error)
        printf("the NIC cannot reach the GPU's memory: %s\n", rdmalloc_last_error());
    else
        printf("direct_leases=%d direct_registrations=%" PRIu64 "\n", MESSAGES, registrations(nic) - before);
    MUST(rdmalloc_disown(start));
}

int main(void) {
    rdmalloc_domain *pinned = open_pinning(open_cuda()), *nic;
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *device = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    struct ibv_pd *pd = device ? ibv_alloc_pd(device) : NULL;
    if (!pd) return fputs("this machine has no verbs device\n", stderr), 1;
    ibv_free_device_list(devices);
    MUST(rdmalloc_domain_open_verbs(pd, NULL, &nic));

    CUdeviceptr on_gpu;
    MUST_CUDA(cuMemAlloc_v2(&on_gpu, GPU_BYTES));
    upload(pinned, on_gpu);
    stage(pinned, nic, on_gpu);
    send_directly(nic, on_gpu);
    MUST_CUDA(cuMemFree_v2(on_gpu));

    MUST(rdmalloc_domain_close(pinned));
    MUST(rdmalloc_domain_close(nic));
    return ibv_dealloc_pd(pd) || ibv_close_device(device);
}
