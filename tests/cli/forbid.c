/* Runs a program with part of the kernel out of its reach.
 *
 *   forbid container PROGRAM...   io_uring and userfaultfd fail, as under a container's usual seccomp profile
 *   forbid features PROGRAM...    userfaultfd opens, and refuses the features that are asked of it
 *   forbid new PROGRAM...         the system calls, and the madvise and mremap flags, that Linux 4.18 lacks fail */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define FAIL_IF(test, value, error)                                                                                    \
    BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define FAIL_ABOVE(call, argument, value)                                                                              \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4), LOAD(args[argument]), FAIL_IF(BPF_JGT, value, EINVAL), ALLOW

/* Every architecture numbers its later calls from here. */
enum { FIRST_CALL_OF_LINUX_5 = 424 };

static struct sock_filter container[] = {
    LOAD(nr),
    FAIL_IF(BPF_JEQ, SYS_io_uring_setup, EPERM),
    FAIL_IF(BPF_JEQ, SYS_userfaultfd, EPERM),
    ALLOW,
};

static struct sock_filter features[] = {
    LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3), LOAD(args[1]), FAIL_IF(BPF_JEQ, UFFDIO_API, EINVAL),
    ALLOW,
};

static struct sock_filter newer[] = {
    LOAD(nr),
    FAIL_IF(BPF_JGE, FIRST_CALL_OF_LINUX_5, ENOSYS),
    FAIL_ABOVE(SYS_madvise, 2, MADV_KEEPONFORK),
    FAIL_ABOVE(SYS_mremap, 3, MREMAP_MAYMOVE | MREMAP_FIXED),
    ALLOW,
};

int main(int argc, char **argv) {
    struct sock_fprog filter = {sizeof container / sizeof *container, container};
    if (argc > 1 && !strcmp(argv[1], "new")) filter = (struct sock_fprog){sizeof newer / sizeof *newer, newer};
    if (argc > 1 && !strcmp(argv[1], "features"))
        filter = (struct sock_fprog){sizeof features / sizeof *features, features};
    if (argc > 2 && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        execvp(argv[2], argv + 2);
    perror("forbid");
    return 125;
}
