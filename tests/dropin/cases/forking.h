/* What the cases about fork share. */
#ifndef FORKING_H
#define FORKING_H

#include "cases.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Reaches the slow paths of small and large blocks. */
static inline void use_the_heap(void) {
    void *blocks[12];
    for (size_t i = 0; i < COUNT(blocks); i++) EXPECT((blocks[i] = malloc(i % 2 ? 60000 : 200000)));
    for (size_t i = 0; i < COUNT(blocks); i++) free(blocks[i]);
}

static volatile sig_atomic_t forks, is_child, child_returns, child_status;

static inline void fork_at_signal(int signal) {
    (void)signal;
    int status;
    pid_t child = fork();
    is_child = child == 0;
    if (is_child) alarm(60);
    if (is_child && child_returns) return;
    if (is_child) _exit(0);
    child_status |= waitpid(child, &status, 0) == child ? status : -1;
    forks++;
}

/* Interrupts `work` with a signal whose handler forks. If there is an `in_child`, the child returns from the handler,
 * finishes that work, and calls it. */
static inline void fork_in_signal_handlers(void (*work)(void), void (*in_child)(void)) {
    timer_t timer;
    child_returns = in_child != NULL;
    EXPECT(signal(SIGUSR1, fork_at_signal) != SIG_ERR);
    EXPECT(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGUSR1}, &timer));
    for (int round = 0; round < 200 && !is_child; round++) {
        EXPECT(!timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 300000 + 997 * round}, NULL));
        while (forks == round && !is_child) work();
    }
    if (is_child) in_child(), _exit(0);
    EXPECT_EQ(child_status, 0);
}

#endif
