/* A device that only counts, to time a cache's own work with more regions than io_uring holds. */
#include "../device.h"

_Atomic long registrations, deregistrations;

void device_open(void) {}

int device_register(void *addr, size_t length, struct registration *registration) {
    (void)length;
    *registration = (struct registration){(uint32_t)++registrations, addr};
    return 0;
}

void device_deregister(void *handle) {
    (void)handle;
    deregistrations++;
}

const char *device_read(const void *addr, size_t length, uint32_t key) {
    (void)addr, (void)length, (void)key;
    errno = ENOTSUP;
    fail("a device that reads", __FILE__, __LINE__);
}
