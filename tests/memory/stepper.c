#include "stepper.h"

#include "cases.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <time.h>

#ifdef __x86_64__
#include <x86intrin.h>

enum { TRAP_FLAG = 0x100, MAX_STEPS = 300, MIN_STEPS = 10, PATIENCE_NS = 3000000, SECOND_NS = 1000000000 };

static sem_t go, done;
static volatile int steps_left;
static volatile bool intruder_is_done;

static void *intrude_on_demand(void *race) {
    for (;;) {
        EXPECT_EQ(sem_wait(&go), 0);
        ((struct race *)race)->intruder();
        sem_post(&done);
    }
    return NULL;
}

/* The stopped thread may have a lock that the intruder needs. Giving up early only makes a milder race. */
static void on_step(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    if (--steps_left) return;
    int saved = errno;
    struct timespec until;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
    sem_post(&go);
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + PATIENCE_NS) / SECOND_NS;
    until.tv_nsec = (until.tv_nsec + PATIENCE_NS) % SECOND_NS;
    intruder_is_done = !sem_timedwait(&done, &until);
    errno = saved;
}

void at_every_step(struct race race) {
    pthread_t intruder;
    EXPECT(!sem_init(&go, 0, 0) && !sem_init(&done, 0, 0));
    EXPECT_EQ(sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL), 0);
    EXPECT_EQ(pthread_create(&intruder, NULL, intrude_on_demand, &race), 0);
    int step = 0;
    while (!steps_left && ++step <= MAX_STEPS) {
        case_context("the intruder at step %d", step);
        race.prepare();
        steps_left = step;
        intruder_is_done = false;
        __writeeflags(__readeflags() | TRAP_FLAG);
        race.stepped();
        __writeeflags(__readeflags() & ~TRAP_FLAG);
        if (steps_left) sem_post(&go);
        if (!intruder_is_done) EXPECT_EQ(sem_wait(&done), 0);
        race.judge();
    }
    EXPECT_THAT(step, >, MIN_STEPS);
}
#endif
