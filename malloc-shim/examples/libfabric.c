/* An rdmalloc backend over libfabric's fi_mr_reg. The program reads from itself, and checks every byte.
 *
 *   cc libfabric.c -lrdmalloc -lfabric && FI_PROVIDER='verbs;ofi_rxm' ./a.out */
#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdmalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- The backend. Its context is the fid_domain, and a region's handle is its fid_mr. ---- */

static int fabric_reg(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    uint64_t rights = FI_SEND | FI_WRITE;
    if (access & RDMALLOC_LOCAL_WRITE) rights |= FI_RECV | FI_READ;
    if (access & RDMALLOC_REMOTE_READ) rights |= FI_REMOTE_READ;
    /* libfabric has one right for both. */
    if (access & (RDMALLOC_REMOTE_WRITE | RDMALLOC_REMOTE_ATOMIC)) rights |= FI_REMOTE_WRITE;
    struct fid_mr *mr;
    int error = fi_mr_reg(context, addr, length, rights, 0, 0, 0, &mr, NULL);
    if (error) return -error;
    keys->handle = mr;
    keys->rkey = fi_mr_key(mr);
    return 0;
}

static int fabric_dereg(void *context, const rdmalloc_keys *keys) {
    (void)context;
    return -fi_close(keys->handle);
}

static const rdmalloc_backend backend = {sizeof backend, fabric_reg, fabric_dereg};

/* ---- A program that uses it. ---- */

#define MUST(call) must(#call, call)

enum { LENGTH = 256 << 10, BUFFERS = 8, READS_A_BUFFER = 4 };

static struct fid_fabric *fabric;
static struct fid_domain *fabric_domain;
static struct fid_av *addresses;
static struct fid_cq *completions;
static struct fid_ep *endpoint;
static fi_addr_t self;

/* libfabric's errors are negative, and rdmalloc's positive. */
static void must(const char *call, long error) {
    if (!error) return;
    fprintf(stderr, "%s: %s\n", call, error < 0 ? fi_strerror(-error) : rdmalloc_last_error());
    exit(1);
}

static void open_endpoint(void) {
    struct fi_info *info, *hints = fi_allocinfo();
    if (!hints) abort();
    hints->caps = FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    /* rdmalloc's calls to the backend are not serialized with the program's own use of libfabric. */
    hints->domain_attr->threading = FI_THREAD_SAFE;
    MUST(fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info));
    MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
    MUST(fi_domain(fabric, info, &fabric_domain, NULL));
    MUST(fi_av_open(fabric_domain, &(struct fi_av_attr){.count = 1}, &addresses, NULL));
    MUST(fi_cq_open(fabric_domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &completions, NULL));
    MUST(fi_endpoint(fabric_domain, info, &endpoint, NULL));
    MUST(fi_ep_bind(endpoint, &addresses->fid, 0));
    MUST(fi_ep_bind(endpoint, &completions->fid, FI_TRANSMIT | FI_RECV));
    MUST(fi_enable(endpoint));
    char name[FI_NAME_MAX];
    MUST(fi_getname(&endpoint->fid, name, &(size_t){sizeof name}));
    MUST(fi_av_insert(addresses, name, 1, &self, 0, NULL) == 1 ? 0 : -FI_EINVAL);
    fi_freeinfo(info);
    fi_freeinfo(hints);
}

static void read_through_fabric(rdmalloc_domain *domain, char *to, const char *from) {
    rdmalloc_lease local, remote;
    MUST(rdmalloc_acquire(domain, to, LENGTH, RDMALLOC_LOCAL_WRITE, &local));
    MUST(rdmalloc_acquire(domain, from, LENGTH, RDMALLOC_REMOTE_READ, &remote));
    void *descriptor = fi_mr_desc(local.keys.handle);
    ssize_t result;
    while ((result = fi_read(endpoint, to, LENGTH, descriptor, self, (uintptr_t)from, remote.keys.rkey, NULL)) ==
           -FI_EAGAIN)
        fi_cq_read(completions, NULL, 0);
    MUST(result);
    while ((result = fi_cq_read(completions, &(struct fi_cq_entry){0}, 1)) == -FI_EAGAIN) continue;
    MUST(result < 0 ? result : 0);
    rdmalloc_release(&remote);
    rdmalloc_release(&local);
}

int main(void) {
    /* With the provider's own cache on, fi_close leaves the key alive, and with every right. */
    setenv("FI_MR_CACHE_MAX_COUNT", "0", 1);
    open_endpoint();
    rdmalloc_domain *domain;
    MUST(rdmalloc_domain_open(&backend, fabric_domain, NULL, &domain));

    int corrupt = 0;
    for (int i = 0; i < BUFFERS; i++) {
        char *from = malloc(LENGTH), *to = calloc(1, LENGTH);
        if (!from || !to) abort();
        for (int j = 0; j < READS_A_BUFFER; j++) {
            memset(from, i * READS_A_BUFFER + j + 1, LENGTH);
            read_through_fabric(domain, to, from);
            corrupt += memcmp(to, from, LENGTH) != 0;
        }
        free(from);
        free(to);
    }

    rdmalloc_domain_stats stats = {.size = sizeof stats};
    MUST(rdmalloc_domain_get_stats(domain, &stats));
    printf("reads=%d corrupt=%d registrations=%" PRIu64 " hits=%" PRIu64 "\n", BUFFERS * READS_A_BUFFER, corrupt,
           stats.registrations, stats.hits);
    MUST(rdmalloc_domain_close(domain));
    struct fid *opened[] = {&endpoint->fid, &completions->fid, &addresses->fid, &fabric_domain->fid, &fabric->fid};
    for (size_t i = 0; i < sizeof opened / sizeof *opened; i++) MUST(fi_close(opened[i]));
    return corrupt != 0;
}
