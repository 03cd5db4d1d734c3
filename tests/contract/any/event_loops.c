/* The descriptor that is readable while progress has work. */
#include "waiting.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static int open_descriptors(void) {
    int count = 0;
    for (int fd = 0; fd < 256; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

CASE(it_is_readable_from_a_free_until_progress) {
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER), other = OPEN_RIG(.flags = RDMALLOC_DEFER);
    /* There may be work before there is a descriptor. */
    free(registered_block(rig, 100));
    EXPECT(has_work(rig));
    FOR_EACH_SIZE(size) {
        char *block = registered_block(rig, size);
        EXPECT(!has_work(rig));
        on_another_thread(free_it, block);
        EXPECT(has_work(rig) && has_work(rig) && !has_work(other));
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        EXPECT(!has_work(rig) && !stats_of(rig).regions);
    }
}

static void *free_each(void *blocks) {
    for (char **block = blocks; *block; block++) free(*block);
    return NULL;
}

CASE(an_edge_triggered_loop_misses_nothing) {
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    int loop = epoll_create1(0);
    char *blocks[201] = {0};
    pthread_t thread;
    EXPECT_EQ(epoll_ctl(loop, EPOLL_CTL_ADD, progress_fd_of(rig), &event), 0);
    for (size_t i = 0; i + 1 < COUNT(blocks); i++) blocks[i] = registered_block(rig, 100);
    EXPECT_EQ(pthread_create(&thread, NULL, free_each, blocks), 0);
    while (stats_of(rig).regions) {
        EXPECT_EQ(epoll_wait(loop, &event, 1, PATIENCE_MS), 1);
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    }
    pthread_join(thread, NULL);
    EXPECT_EQ(epoll_wait(loop, &event, 1, 0), 0);
}

CASE(an_idle_time_wakes_the_loop_with_no_thread_of_ours) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER, .idle_ns = 30 * 1000 * 1000);
    for (int round = 0; round < 3; round++) {
        registered_block(rig, LARGE);
        EXPECT(is_readable(progress_fd_of(rig), PATIENCE_MS) && has_work(rig));
        EXPECT_OK(rdmalloc_domain_progress(rig.domain));
        EXPECT(!stats_of(rig).regions && !has_work(rig));
    }
}

CASE(an_unmap_wakes_the_loop_with_no_background_thread) {
    need_userfaultfd();
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER | RDMALLOC_NOTIFIER);
    char *pages = map_pages(NULL, LARGE);
    keys_of(rig, pages, LARGE, LOCAL);
    EXPECT(stats_of(rig).regions == 1 && !has_work(rig));
    EXPECT_EQ(munmap(pages, LARGE), 0);
    EXPECT(is_readable(progress_fd_of(rig), PATIENCE_MS));
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT(!stats_of(rig).regions && !has_work(rig));
}

static struct rig inherited;

static void use_the_parents_domain(void *block) {
    int fd;
    EXPECT_ERROR(rdmalloc_domain_progress_fd(inherited.domain, &fd), EPERM, "fork");
    free(block);
    EXPECT_EQ(rdmalloc_domain_progress(inherited.domain), EPERM);
    EXPECT_EQ(rdmalloc_domain_needs_progress(inherited.domain), 0);
    struct rig own = OPEN_RIG(.flags = RDMALLOC_DEFER);
    EXPECT(!has_work(own));
    free(registered_block(own, 100));
    EXPECT(has_work(own));
}

CASE(a_child_neither_rings_nor_silences_its_parent) {
    inherited = OPEN_RIG(.flags = RDMALLOC_DEFER);
    char *block = registered_block(inherited, MIB);
    EXPECT(!has_work(inherited));
    in_a_child(use_the_parents_domain, block);
    EXPECT(!has_work(inherited));
    free(block);
    in_a_child(use_the_parents_domain, NULL);
    EXPECT(has_work(inherited));
}

CASE(it_is_made_once_and_closes_with_the_domain) {
    /* Our thread opens files now and then. */
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_DEFER, .idle_ns = 1000 * 1000);
    int before = open_descriptors(), fd = progress_fd_of(rig), copy = dup(fd);
    EXPECT(progress_fd_of(rig) == fd && fcntl(fd, F_GETFD) == FD_CLOEXEC && open_descriptors() == before + 4);
    free(registered_block(rig, MIB));
    EXPECT_OK(rdmalloc_domain_close(rig.domain));
    EXPECT(open_descriptors() == before + 1 && !is_readable(copy, 20));
    EXPECT_ERROR(rdmalloc_domain_progress_fd(rig.domain, &fd), EINVAL, "closed");
}

CASE(what_keeps_it_from_being_made_is_named) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    struct rig rig = open_rig(NULL);
    struct rlimit usual;
    int before = open_descriptors(), fd = dup(STDERR_FILENO);
    EXPECT(!close(fd) && !getrlimit(RLIMIT_NOFILE, &usual));
    EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){fd + 2, usual.rlim_max}), 0);
    EXPECT_ERROR(rdmalloc_domain_progress_fd(rig.domain, &fd), EMFILE, "ulimit -n");
    EXPECT(!setrlimit(RLIMIT_NOFILE, &usual) && open_descriptors() == before && !has_work(rig));
    EXPECT_ERROR(rdmalloc_domain_progress_fd(rig.domain, NULL), EINVAL, "descriptor is NULL");
    EXPECT_ERROR(rdmalloc_domain_progress_fd(NULL, &fd), EINVAL, "domain is NULL");
}
