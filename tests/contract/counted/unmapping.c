/* The notifier's event reader never waits for a lock that an unmapping thread may hold. */
#include "ledger.h"

#include <sys/mman.h>

static char *watched;

static void unmap_the_watched_pages(struct device *device) {
    device->during_call = NULL;
    EXPECT_EQ(munmap(watched, MIB), 0);
}

/* munmap returns only once its event has been read, and here the unmapping thread has the domain. */
CASE(a_backend_may_unmap_what_the_notifier_watches) {
    need_userfaultfd();
    struct rig rig = OPEN_RIG(.flags = RDMALLOC_NOTIFIER);
    rdmalloc_keys keys = keys_of(rig, watched = map_pages(NULL, MIB), MIB, LOCAL);
    EXPECT(key_opens(rig, &keys, watched));
    rig.device->during_call = unmap_the_watched_pages;
    keys_of(rig, malloc(1), 1, LOCAL);
    EXPECT(keys_of(rig, map_pages(watched, MIB), MIB, LOCAL).lkey != keys.lkey);
}
