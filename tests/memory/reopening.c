/* A domain's record is reused. A call that has ended its lease must not take the next domain there for its own. */
#include "ledger.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct rig first, next;
static _Atomic bool interrupts;

static void *replace_the_domain(void *unused) {
    EXPECT_OK(rdmalloc_domain_close(first.domain));
    next = OPEN_RIG(.flags = RDMALLOC_DEFER);
    char *block = malloc(64);
    keys_of(next, block, 64, REMOTE);
    free(block);
    return unused;
}

int munmap(void *start, size_t length) {
    if (__atomic_exchange_n(&interrupts, false, __ATOMIC_SEQ_CST)) on_another_thread(replace_the_domain, NULL);
    return syscall(SYS_munmap, start, length);
}

CASE(a_revocation_leaves_the_next_domain_in_its_record_alone) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_BACKGROUND", "off"));
    EXPECT_OK(rdmalloc_set("RDMALLOC_KEEP_BYTES", "0"));
    first = open_rig(NULL);
    char *block = malloc(40 * MIB);
    rdmalloc_lease lease = lease_of(first, block, 1, REMOTE);
    free(block);
    interrupts = true;
    EXPECT_OK(rdmalloc_release_revoke(&lease));
    EXPECT(next.domain == first.domain);
    EXPECT_EQ(next.device->calls, 1);
}
