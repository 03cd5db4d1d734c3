/* Something that reads memory through a registration, as a NIC does. One file of devices/ is linked in. */
#ifndef DEVICE_H
#define DEVICE_H

#include "../support/bench.h"

enum { LONGEST_READ = 128 << 10 };

struct registration {
    uint32_t key;
    void *handle;
};

void device_open(void);
/* Returns 0 or an errno value. */
int device_register(void *addr, size_t length, struct registration *registration);
void device_deregister(void *handle);
/* The bytes that the device saw, valid until the next read. */
const char *device_read(const void *addr, size_t length, uint32_t key);

/* Counted by the device, so that no cache reports on itself. */
extern _Atomic long registrations, deregistrations;

#endif
