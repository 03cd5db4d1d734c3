/* Where another thread may be in the middle of a hit or a release, a membarrier must come first. The race that it
 * settles is too narrow to meet, so these cases count the calls. */
#include "ledger.h"

#include <linux/membarrier.h>
#include <stdarg.h>
#include <sys/syscall.h>

static _Atomic size_t barriers, sleeps;
static _Atomic bool forbids_membarrier, holds_the_first_sleep;

long syscall(long number, ...) {
    long words[6], result;
    va_list arguments;
    va_start(arguments, number);
    for (size_t i = 0; i < COUNT(words); i++) words[i] = va_arg(arguments, long);
    va_end(arguments);
    if (number == SYS_membarrier && forbids_membarrier) return errno = EPERM, -1;
    if (number == SYS_nanosleep && !sleeps++)
        while (holds_the_first_sleep) sleep_ms(1);
    register long r10 __asm__("r10") = words[3], r8 __asm__("r8") = words[4], r9 __asm__("r9") = words[5];
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(words[0]), "S"(words[1]), "d"(words[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    barriers += number == SYS_membarrier && (int)words[0] == MEMBARRIER_CMD_PRIVATE_EXPEDITED;
    if (result >= 0 || result < -4095) return result;
    errno = -result;
    return -1;
}

static struct rig rig;
static char *block;

static void *hit(void *unused) {
    for (int i = 0; i < 3; i++) keys_of(rig, block, MIB, LOCAL);
    return unused;
}

static void begin(uint32_t reuse) {
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0) < 0) case_skip("membarrier is forbidden here");
    rig = OPEN_RIG(.reuse = reuse);
    block = malloc(MIB);
    hit(NULL);
    barriers = 0;
}

static void expect_a_barrier(struct device *device) {
    EXPECT_THAT(barriers, >, 0);
    device->during_call = NULL;
}

CASE(a_region_that_only_this_thread_has_hit_needs_none) {
    begin(REVOKE);
    free(block);
    EXPECT(!rig.device->regions && !barriers);
}

CASE(one_comes_before_a_region_that_another_thread_has_hit_is_deregistered) {
    begin(REVOKE);
    on_another_thread(hit, NULL);
    rig.device->during_call = expect_a_barrier;
    EXPECT_OK(rdmalloc_domain_flush(rig.domain));
    EXPECT(!rig.device->during_call);
}

CASE(one_comes_before_it_is_revoked) {
    begin(REVOKE);
    on_another_thread(hit, NULL);
    rdmalloc_lease lease = lease_of(rig, block, MIB, LOCAL);
    rig.device->during_call = expect_a_barrier;
    EXPECT_OK(rdmalloc_release_revoke(&lease));
    EXPECT(!rig.device->during_call);
}

CASE(one_follows_a_free_under_a_hits_lease) {
    begin(KEEP);
    lease_of(rig, block, MIB, LOCAL);
    free(block);
    EXPECT_THAT(barriers, >, 0);
}

CASE(one_is_needed_once_threads_share_their_bits) {
    begin(REVOKE);
    on_threads_at_once(32, hit, NULL, 0);
    block = malloc(MIB);
    hit(NULL);
    rig.device->during_call = expect_a_barrier;
    free(block);
    EXPECT(!rig.device->during_call);
}

static void *flush(void *domain) {
    EXPECT_OK(rdmalloc_domain_flush(domain));
    return NULL;
}

/* Without the call, a pause lets the stores of hits that passed no fence come into view. */
CASE(when_membarrier_begins_to_fail_every_thread_that_needs_one_pauses) {
    pthread_t first;
    begin(REVOKE);
    struct rig other = rig;
    begin(REVOKE);
    forbids_membarrier = holds_the_first_sleep = true;
    EXPECT_EQ(pthread_create(&first, NULL, flush, other.domain), 0);
    EXPECT_SOON(sleeps == 1);
    on_another_thread(flush, rig.domain);
    EXPECT_EQ(sleeps, 2);
    holds_the_first_sleep = false;
    pthread_join(first, NULL);
    hit(NULL);
    on_another_thread(flush, rig.domain);
    EXPECT_EQ(sleeps, 2);
}
