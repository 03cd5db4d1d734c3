/* As a plain malloc, the heap asks little of the kernel. */
#include "shapes.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_##action)
#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), RETURN(ALLOW)

/* Ends the process at any call but these, which are all in systemd's @system-service. So does MAP_FIXED_NOREPLACE,
 * which Linux 4.17 to 4.18.14 checked on the first page only. */
static void confine(void) {
    // clang-format off
    struct sock_filter rules[] = {
        LOAD(nr),
        ALLOW(read), ALLOW(write), ALLOW(openat), ALLOW(close), ALLOW(exit), ALLOW(exit_group),
        ALLOW(munmap), ALLOW(mremap), ALLOW(mprotect), ALLOW(madvise), ALLOW(msync), ALLOW(munlock),
        ALLOW(mbind), ALLOW(get_mempolicy), ALLOW(getcpu), ALLOW(sched_getaffinity), ALLOW(sched_yield),
        ALLOW(process_vm_readv), ALLOW(gettid), ALLOW(getpid), ALLOW(prlimit64), ALLOW(sysinfo), ALLOW(capget), ALLOW(getrusage), ALLOW(clock_gettime),
        ALLOW(futex), ALLOW(nanosleep), ALLOW(clone), ALLOW(clone3), ALLOW(rseq), ALLOW(set_robust_list),
        ALLOW(rt_sigaction), ALLOW(rt_sigprocmask),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 3),
        LOAD(args[3]),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, MAP_FIXED_NOREPLACE, 1, 0),
        RETURN(ALLOW),
        RETURN(KILL_PROCESS),
    };
    // clang-format on
    EXPECT(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT(rules), rules}))
        case_skip("the system has no seccomp filters");
}

static void *use_every_kind_of_block(void *unused) {
    for (size_t size = 100; size < 100 * MIB; size *= 9) {
        on_another_thread(free_all, fill(size, 64 * MIB));
        free(realloc(realloc(calloc(1, size), 5 * size), size / 2));
        malloc_trim(0);
    }
    return unused;
}

CASE(a_service_runs_under_its_filter) {
    confine();
    on_another_thread(use_every_kind_of_block, NULL);
}

CASE(the_heap_grows_around_the_programs_own_mappings) {
    char *own[8];
    for (size_t i = 0; i < COUNT(own); i++) {
        size_t size = i % 2 ? 40 * MIB : MIB;
        char *block = written(size), *wanted = (char *)((uintptr_t)block / MIB * MIB) + size + 6 * MIB;
        own[i] = memset(mmap(wanted, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 7, MIB);
        EXPECT(block = realloc(block, size + 16 * MIB));
        memset(block, 1, size + 16 * MIB);
        fill(MIB, 16 * MIB);
    }
    for (size_t i = 0; i < COUNT(own); i++) EXPECT(all_bytes_are(own[i], MIB, 7));
}
