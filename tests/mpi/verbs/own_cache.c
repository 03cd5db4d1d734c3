/* A program with its own registration cache, keyed by address, which never hears of free. It knows nothing of
 * rdmalloc, and prints how many sends carried old bytes.
 *
 *   own_cache import|dlsym */
#include "verbs_link.h"

#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 20, LENGTH = 128 << 10 };

int main(int argc, char **argv) {
    static char sink[LENGTH];
    struct verbs_link link;
    verbs_link_open(&link);
    struct ibv_mr *(*reg_mr)(struct ibv_pd *, void *, size_t, int) = ibv_reg_mr;
    if (argc > 1 && !strcmp(argv[1], "dlsym"))
        reg_mr = dlvsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_reg_mr", "IBVERBS_1.1");
    uint32_t sink_key = reg_mr(link.pd, sink, LENGTH, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)->rkey;

    struct ibv_mr *cache[ROUNDS] = {0};
    int corrupt = 0, hits = 0;
    for (int round = 0; round < ROUNDS; round++) {
        char *buffer = memset(malloc(40 << 20), round + 1, LENGTH);
        struct ibv_mr **entry = cache;
        while (*entry && (*entry)->addr != buffer) entry++;
        hits += *entry != NULL;
        if (!*entry) *entry = reg_mr(link.pd, buffer, LENGTH, IBV_ACCESS_LOCAL_WRITE);
        struct verbs_bytes from = {buffer, (*entry)->lkey}, to = {sink, sink_key};
        if (verbs_link_move(&link, IBV_WR_RDMA_WRITE, from, to, LENGTH)) return puts("a send failed"), 1;
        corrupt += memcmp(sink, buffer, LENGTH) != 0;
        free(buffer);
        if (round % 5 == 4) malloc_trim(0);
    }
    printf("corrupt=%d hits=%d\n", corrupt, hits);
    return 0;
}
