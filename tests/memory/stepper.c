#include "stepper.h"

#include "cases.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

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

static volatile int synchronizations;
static volatile size_t instructions;

static void on_watched_step(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    const unsigned char *code = (const unsigned char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    /* Past the prefixes for operand size and registers. */
    while (*code == 0x66 || *code >> 4 == 4) code++;
    bool is_locked = *code == 0xf0, exchanges_memory = *code >> 1 == 0x43 && code[1] < 0xc0;
    bool is_call_or_fence = *code == 0x0f && (code[1] == 0x05 || (code[1] == 0xae && code[2] == 0xf0));
    instructions++;
    synchronizations += is_locked || exchanges_memory || is_call_or_fence;
}

size_t instructions_of(void (*function)(void)) {
    struct sigaction action = {.sa_sigaction = on_watched_step, .sa_flags = SA_SIGINFO};
    EXPECT_EQ(sigaction(SIGTRAP, &action, NULL), 0);
    instructions = synchronizations = 0;
    __writeeflags(__readeflags() | TRAP_FLAG);
    function();
    __writeeflags(__readeflags() & ~TRAP_FLAG);
    return instructions;
}

int synchronizing_steps(void (*function)(void)) {
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0) < 0) case_skip("without membarrier a hit needs a fence");
    instructions_of(function);
    return synchronizations;
}
#endif
