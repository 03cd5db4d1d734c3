/* Linux 5.19 to 6.3 charge for an emptied slot's pages for up to a second more. The guest's kernel is one of them. */
#include "rig.h"

CASE(blocks_are_served_in_turn_far_beyond_the_limit) {
    struct rig rig = open_rig(NULL);
    for (int i = 0; i < 24; i++) {
        case_context("block %d", i);
        char *block = malloc(MIB);
        expect_transfers(rig, block, MIB);
        free(block);
    }
}
