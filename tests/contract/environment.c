/* Run with RDMALLOC_REUSE=keep RDMALLOC_MAX_REGIONS=5 RDMALLOC_MAX_BYTES=3M. */
#include "rig/ledger.h"

CASE(variables_set_the_policy_and_hard_budgets) {
    struct rig rig = open_rig(NULL);
    rdmalloc_lease lease;
    char *block = malloc(MIB);
    rdmalloc_keys keys = keys_of(rig, block, MIB, LOCAL);
    free(block);
    EXPECT(reclaim(rig, block, MIB) && key_opens(rig, &keys, block));
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(4 * MIB), 4 * MIB, LOCAL, &lease), ENOMEM, "RDMALLOC_MAX_BYTES");
    for (int i = 0; i < 5; i++) lease = lease_of(rig, malloc(1), 1, REMOTE);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(1), 1, REMOTE, &lease), ENOMEM, "RDMALLOC_MAX_REGIONS");
}
