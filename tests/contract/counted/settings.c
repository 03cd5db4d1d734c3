/* Policies and budgets that come from settings, and from the job. */
#include "ledger.h"

#include <unistd.h>

static bool stays_registered_when_freed(struct rig rig) {
    char *block = malloc(MIB);
    keys_of(rig, block, MIB, LOCAL);
    free(block);
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    return rig.device->regions;
}

CASE(an_option_beats_a_setting) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_REUSE", "keep"));
    EXPECT_OK(rdmalloc_set("RDMALLOC_MAX_REGIONS", "5"));
    EXPECT_OK(rdmalloc_set("RDMALLOC_MAX_BYTES", "3 MiB"));
    struct rig plain = open_rig(NULL), chosen = OPEN_RIG(.reuse = REVOKE, .max_regions = 9, .max_bytes = 2 * MIB);
    EXPECT(stats_of(plain).max_regions == 5 && stats_of(plain).max_bytes == 3 * MIB);
    EXPECT(stats_of(chosen).max_regions == 9 && stats_of(chosen).max_bytes == 2 * MIB);
    EXPECT(!stays_registered_when_freed(chosen) && stays_registered_when_freed(plain));
}

POLICY_CASE(a_setting_changes_open_domains_and_is_hard) {
    struct rig rig = OPEN_RIG(.reuse = reuse);
    for (int i = 0; i < 10; i++) keys_of(rig, malloc(64), 64, REMOTE);
    EXPECT_OK(rdmalloc_set("RDMALLOC_MAX_REGIONS", "1"));
    rdmalloc_lease lease = lease_of(rig, malloc(64), 64, REMOTE), refused;
    EXPECT_EQ(rig.device->regions, 1);
    EXPECT_ERROR(rdmalloc_acquire(rig.domain, malloc(64), 64, REMOTE, &refused), ENOMEM, "RDMALLOC_MAX_REGIONS");
    rdmalloc_release(&lease);
    EXPECT_OK(rdmalloc_set("RDMALLOC_IDLE", "0"));
    keys_of(rig, malloc(64), 64, REMOTE);
    EXPECT_EQ(rig.device->regions, 0);
}

POLICY_CASE(one_budget_lies_above_all_domains) {
    EXPECT_OK(rdmalloc_set("RDMALLOC_TOTAL_BYTES", "4 MiB"));
    struct rig idle = OPEN_RIG(.reuse = reuse), busy = OPEN_RIG(.reuse = reuse);
    rdmalloc_lease lease;
    for (int i = 0; i < 4; i++) keys_of(idle, malloc(MIB), MIB, LOCAL);
    for (int i = 0; i < 4; i++) {
        lease = lease_of(busy, malloc(MIB), MIB, LOCAL);
        EXPECT_THAT(idle.device->bytes + busy.device->bytes, <=, 4 * MIB);
    }
    EXPECT_ERROR(rdmalloc_acquire(idle.domain, malloc(MIB), MIB, LOCAL, &lease), ENOMEM, "RDMALLOC_TOTAL_BYTES");
}

CASE(ranks_share_the_nodes_memory) {
    size_t memory = sysconf(_SC_PHYS_PAGES) * page_size();
    setenv("SLURM_STEP_TASKS_PER_NODE", "1024(x4),6", 1);
    struct rig rig = open_rig(NULL);
    size_t budget = stats_of((struct rig){0}).max_bytes;
    EXPECT_THAT(budget, <=, memory / 1024);
    rdmalloc_lease lease = lease_of(rig, malloc(2 * budget), 2 * budget, LOCAL);
    rdmalloc_release(&lease);
    EXPECT_OK(rdmalloc_domain_progress(rig.domain));
    EXPECT_THAT(rig.device->bytes, <=, budget);
}
