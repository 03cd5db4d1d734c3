/* What the cases need from a device. Each test program links one: the ledger, io_uring or verbs. */
#ifndef DEVICE_H
#define DEVICE_H

#include <rdmalloc.h>
#include <stdbool.h>

struct device;

struct device *device_create(void);
int device_open_domain(struct device *device, const rdmalloc_options *options, rdmalloc_domain **domain);

/* Both go through the key, move at most TRANSFER_LIMIT bytes, and return false if the device refuses. */
enum { TRANSFER_LIMIT = 4096 };
bool device_read(struct device *device, const rdmalloc_keys *keys, const void *addr, size_t length, void *into);
bool device_write(struct device *device, const rdmalloc_keys *keys, void *addr, size_t length, const void *from);

#endif
