/* Stands between the library and libc's syscall(), to hold a thread up or to play an older kernel. */
#ifndef KERNEL_H
#define KERNEL_H

#include <stdbool.h>

struct kernel {
    /* The reader stops before it looks for events, or when it has read some. */
    _Atomic bool holds_before_read, holds_after_read;
    /* The next thread that maps several MiB clears the first flag, and then stops for as long as the second is set. */
    _Atomic bool awaits_long_mapping, holds_after_mapping;
    _Atomic int userfaultfd_error;
    _Atomic bool lacks_mapping_query, forbids_ioctl_and_fstat;
    /* The last userfaultfd that was made. */
    _Atomic int descriptor;
};

extern struct kernel kernel;

#endif
