/* What rdmalloc's threads and descriptors must leave to the program. */
#include "cases.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <rdmalloc.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static int refuse_range(void *context, void *addr, size_t length, unsigned access, rdmalloc_keys *keys) {
    (void)context, (void)addr, (void)length, (void)access, (void)keys;
    return EFAULT;
}

static int refuse_keys(void *context, const rdmalloc_keys *keys) {
    (void)context, (void)keys;
    return EINVAL;
}

/* Starts the background thread and the notifier's. */
static void start_our_threads(void) {
    static const rdmalloc_backend backend = {sizeof backend, refuse_range, refuse_keys};
    rdmalloc_options options = {.size = sizeof options, .flags = RDMALLOC_NOTIFIER};
    rdmalloc_domain *domain;
    need_userfaultfd();
    EXPECT_EQ(rdmalloc_domain_open(&backend, NULL, &options, &domain), 0);
    EXPECT_THAT(thread_count(), >=, 3);
}

CASE(no_thread_of_ours_takes_a_signal) {
    start_our_threads();
    sigset_t all, pending;
    sigfillset(&all);
    EXPECT(!sigprocmask(SIG_BLOCK, &all, NULL));
    /* A thread that had one of these unblocked would end the process. */
    const int signals[] = {SIGTERM, SIGINT, SIGUSR1, SIGALRM, SIGPROF, SIGRTMIN};
    for (size_t i = 0; i < COUNT(signals); i++) EXPECT(!kill(getpid(), signals[i]));
    EXPECT(!sigpending(&pending));
    for (size_t i = 0; i < COUNT(signals); i++) EXPECT(sigismember(&pending, signals[i]));
}

static void count_descriptors(size_t *open, size_t *inherited) {
    DIR *folder = opendir("/proc/self/fd");
    EXPECT(folder);
    for (struct dirent *entry; (entry = readdir(folder));) {
        ++*open;
        *inherited += !(fcntl(atoi(entry->d_name), F_GETFD) & FD_CLOEXEC);
    }
    closedir(folder);
}

CASE(no_descriptor_of_ours_survives_exec) {
    size_t open[2] = {0}, inherited[2] = {0};
    count_descriptors(&open[0], &inherited[0]);
    start_our_threads();
    count_descriptors(&open[1], &inherited[1]);
    EXPECT_THAT(open[1], >, open[0]);
    EXPECT_EQ(inherited[1], inherited[0]);
}
