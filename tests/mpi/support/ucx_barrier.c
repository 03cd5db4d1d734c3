/* MPICH has no barrier between closing its UCX endpoints and destroying its worker. So under any malloc a rank may
 * leave while the other still waits for its answer, for good. Preloaded, this keeps each of two ranks answering until
 * both are there. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *mark_of(int rank) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/closed.%d", getenv("PROBE_FOLDER"), rank);
    return path;
}

void ucp_worker_destroy(void *worker) {
    void *ucp = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
    unsigned (*progress)(void *) = dlsym(ucp, "ucp_worker_progress");
    void (*destroy)(void *) = dlsym(ucp, __func__);
    int rank = atoi(getenv("PMI_RANK"));
    close(creat(mark_of(rank), 0600));
    while (access(mark_of(1 - rank), F_OK)) progress(worker);
    destroy(worker);
}
