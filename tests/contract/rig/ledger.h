/* A stand-in device that writes down every backend call, checks each, and can be made to refuse. It pins nothing. */
#ifndef LEDGER_H
#define LEDGER_H

#include "rig.h"

#include <pthread.h>

struct entry {
    rdmalloc_keys keys;
    unsigned access;
    bool live;
};

struct device {
    /* Set by a case. A limit of zero is none. */
    size_t room_regions, room_bytes;
    /* What it says beyond room_regions, if not ENOMEM. */
    int full_error;
    /* As libibverbs after ibv_fork_init, for regions that share no page. */
    bool hides_pages;
    _Atomic int reg_error, dereg_error;
    void (*during_call)(struct device *device);

    /* An entry's index is its lkey; entry 0 is unused. */
    struct entry *entries;
    _Atomic size_t calls, registrations, regions, bytes, most_regions, most_bytes;
    /* Calls on a thread other than the device's maker. */
    _Atomic size_t calls_elsewhere;
    _Atomic bool in_call;
    pthread_t maker;
};

extern const rdmalloc_backend ledger_backend;

struct entry *entry_of(struct rig rig, const rdmalloc_keys *keys);
/* Whether a live region that has all of these rights overlaps the range. */
bool is_registered(struct rig rig, const void *start, size_t length, unsigned access);

#endif
