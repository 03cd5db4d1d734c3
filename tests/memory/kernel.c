#include "kernel.h"

#include "cases.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct kernel kernel = {.descriptor = -1};

static long (*real_syscall)(long number, ...);

static long refuse(int error) {
    errno = error;
    return -1;
}

static void hold_while(_Atomic bool *flag) {
    while (*flag) sleep_ms(1);
}

long syscall(long number, ...) {
    long arguments[6];
    va_list list;
    va_start(list, number);
    for (size_t i = 0; i < COUNT(arguments); i++) arguments[i] = va_arg(list, long);
    va_end(list);
    if (!real_syscall) real_syscall = dlsym(RTLD_NEXT, "syscall");

    bool reads_events = number == SYS_read && (int)arguments[0] == kernel.descriptor;
    if (number == SYS_userfaultfd && kernel.userfaultfd_error) return refuse(kernel.userfaultfd_error);
    if (number == SYS_ioctl && _IOC_TYPE(arguments[1]) == 'f' && kernel.lacks_mapping_query) return refuse(ENOTTY);
    if ((number == SYS_ioctl || number == SYS_fstat) && kernel.forbids_ioctl_and_fstat) return refuse(EPERM);
    long result =
        real_syscall(number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
    if (number == SYS_userfaultfd) kernel.descriptor = result;
    if (number == SYS_mmap && (size_t)arguments[1] >= 4 * MIB && atomic_exchange(&kernel.awaits_long_mapping, false))
        hold_while(&kernel.holds_after_mapping);
    if (number == SYS_ppoll) hold_while(&kernel.holds_before_read);
    if (reads_events && result > 0) hold_while(&kernel.holds_after_read);
    return result;
}
