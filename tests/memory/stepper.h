/* Single-steps a thread: to let another run after a chosen instruction, or to see what it executes. */
#ifndef STEPPER_H
#define STEPPER_H

#include <stddef.h>

struct race {
    /* `stepped` runs on the calling thread, and `intruder` always on the same other one. */
    void (*prepare)(void), (*stepped)(void), (*intruder)(void), (*judge)(void);
};

/* Runs the race once for each of the first instructions of `stepped`. */
void at_every_step(struct race race);

/* Runs a function, and counts its atomic read-modify-writes, fences and system calls. */
int synchronizing_steps(void (*function)(void));

/* Runs a function, and counts its instructions. */
size_t instructions_of(void (*function)(void));

#endif
