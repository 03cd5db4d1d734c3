/* Stops one thread after a chosen number of instructions, and lets another run meanwhile. */
#ifndef STEPPER_H
#define STEPPER_H

struct race {
    /* `stepped` runs on the calling thread, and `intruder` always on the same other one. */
    void (*prepare)(void), (*stepped)(void), (*intruder)(void), (*judge)(void);
};

/* Runs the race once for each of the first instructions of `stepped`. */
void at_every_step(struct race race);

#endif
