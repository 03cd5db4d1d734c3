/* A ring takes remote rights, since code that serves a NIC too asks for them. The checked mode says what they are
 * worth. */
#include "uring.h"

#include <sys/mman.h>
#include <unistd.h>

CASE(remote_rights_give_no_remote_key) {
    char check[8], said[256] = "";
    struct rig rig = open_rig(NULL);
    int errors = memfd_create("errors", 0), usual = dup(STDERR_FILENO);
    EXPECT_OK(rdmalloc_get("RDMALLOC_CHECK", check, sizeof check));
    dup2(errors, STDERR_FILENO);
    keys_of(rig, malloc(100), 100, LOCAL);
    off_t after_local = lseek(errors, 0, SEEK_CUR);
    uint64_t rkeys = keys_of(rig, malloc(100), 100, REMOTE).rkey | keys_of(rig, malloc(MIB), MIB, REMOTE).rkey;
    dup2(usual, STDERR_FILENO);
    EXPECT(!rkeys && !after_local && pread(errors, said, sizeof said - 1, 0) >= 0);
    if (strcmp(check, "on"))
        EXPECT(!*said);
    else
        EXPECT(strstr(said, "no remote keys") && strchr(said, '\n') == strrchr(said, '\n'));
}
