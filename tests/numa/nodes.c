#include "nodes.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static cpu_set_t cpus_of(int node) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(node, &cpus);
    return cpus;
}

void move_to_node(int node) {
    cpu_set_t cpus = cpus_of(node);
    EXPECT_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

void on_node(int node, void *(*function)(void *), void *argument) {
    cpu_set_t cpus = cpus_of(node);
    pthread_attr_t attributes;
    pthread_t thread;
    EXPECT_EQ(pthread_attr_init(&attributes), 0);
    EXPECT_EQ(pthread_attr_setaffinity_np(&attributes, sizeof cpus, &cpus), 0);
    EXPECT_EQ(pthread_create(&thread, &attributes, function, argument), 0);
    EXPECT_EQ(pthread_join(thread, NULL), 0);
    pthread_attr_destroy(&attributes);
}

int node_of(const void *addr) {
    int status;
    /* With no target nodes, move_pages only reports. */
    EXPECT_EQ(syscall(SYS_move_pages, 0, 1L, &addr, NULL, &status, 0), 0);
    EXPECT(status >= 0 || status == -ENOENT || status == -EFAULT);
    return status < 0 ? UNPLACED : status;
}

size_t percent_on(int node, const char *start, size_t length) {
    /* A sample, since the guest is slow. */
    size_t step = length / 200, there = 0;
    for (size_t i = 0; i < 200; i++) there += node_of(start + i * step) == node;
    return there / 2;
}

char *touch(char *start, size_t length) {
    EXPECT(start);
    for (size_t at = 0; at < length; at += 4 * KIB) start[at] = 1;
    start[length - 1] = 1;
    return start;
}

void fill_and_free(size_t size) { free(touch(malloc(size), size)); }
