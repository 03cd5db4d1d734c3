/* Preloaded, this makes the kernel seem to have pages of PAGE bytes: it reports that size, aligns and rounds
 * mappings to it, and stops the program where such a kernel would refuse an address. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef PAGE
#define PAGE 65536
#endif
enum { REAL_PAGE = 4096 };

long __sysconf(int name);

/* libc's syscall, which this library hides, and which dlsym could not find without allocating. */
static long kernel(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static long rounded(long length) { return (length + PAGE - 1UL) & -(unsigned long)PAGE; }

static long aligned(long address) {
    if (address % PAGE) abort();
    return address;
}

/* A place where `length` bytes fit, at a page boundary; or an error. */
static long reserve(long hint, long length) {
    const long flags = MAP_PRIVATE | MAP_ANONYMOUS;
    if (hint && hint % PAGE == 0 &&
        kernel(SYS_mmap, hint, length, PROT_NONE, flags | MAP_FIXED_NOREPLACE, -1, 0) == hint)
        return hint;
    long room = kernel(SYS_mmap, 0, length + PAGE, PROT_NONE, flags, -1, 0), start = rounded(room + 1);
    if (room < 0) return room;
    kernel(SYS_munmap, room, start - room, 0, 0, 0, 0);
    kernel(SYS_munmap, start + length, room + PAGE - start, 0, 0, 0, 0);
    return start;
}

static long map(long hint, long length, long protection, long flags, long file, long offset) {
    if (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE))
        return kernel(SYS_mmap, aligned(hint), length, protection, flags, file, offset);
    long start = reserve(hint, length);
    if (start < 0) return start;
    long result = kernel(SYS_mmap, start, length, protection, flags | MAP_FIXED, file, offset);
    if (result < 0) kernel(SYS_munmap, start, length, 0, 0, 0, 0);
    return result;
}

static long residency(long start, long length, unsigned char *present) {
    long error = 0;
    for (long at = 0; at < length && !error; at += PAGE)
        error = kernel(SYS_mincore, start + at, REAL_PAGE, (long)present++, 0, 0, 0);
    return error;
}

static long emulate(long number, long a, long b, long c, long d, long e, long f) {
    switch (number) {
    case SYS_mmap:
        return map(a, rounded(b), c, d, e, f);
    case SYS_mincore:
        return residency(aligned(a), b, (unsigned char *)c);
    case SYS_munmap:
    case SYS_madvise:
    case SYS_mprotect:
    case SYS_msync:
        return kernel(number, aligned(a), rounded(b), c, 0, 0, 0);
    case SYS_mremap:
        /* Left to choose, the real kernel would move it to one of its own page boundaries. */
        if (d == MREMAP_MAYMOVE) {
            if (kernel(number, aligned(a), rounded(b), rounded(c), 0, 0, 0) == a) return a;
            if ((e = reserve(0, rounded(c))) < 0) return e;
            d |= MREMAP_FIXED;
        }
        return kernel(number, aligned(a), rounded(b), rounded(c), d, d & MREMAP_FIXED ? aligned(e) : 0, 0);
    default:
        return kernel(number, a, b, c, d, e, f);
    }
}

long syscall(long number, ...) {
    long argument[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++) argument[i] = va_arg(arguments, long);
    va_end(arguments);
    long result = emulate(number, argument[0], argument[1], argument[2], argument[3], argument[4], argument[5]);
    if (result >= 0 || result < -4095) return result;
    errno = -result;
    return -1;
}

void *mmap(void *start, size_t length, int protection, int flags, int file, off_t offset) {
    return (void *)syscall(SYS_mmap, start, length, (long)protection, (long)flags, (long)file, offset);
}

void *mremap(void *start, size_t length, size_t new_length, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    void *target = flags & MREMAP_FIXED ? va_arg(arguments, void *) : NULL;
    va_end(arguments);
    return (void *)syscall(SYS_mremap, start, length, new_length, (long)flags, target);
}

int munmap(void *start, size_t length) { return syscall(SYS_munmap, start, length); }
int madvise(void *start, size_t length, int advice) { return syscall(SYS_madvise, start, length, (long)advice); }
int mprotect(void *start, size_t length, int access) { return syscall(SYS_mprotect, start, length, (long)access); }
int mincore(void *start, size_t length, unsigned char *present) { return syscall(SYS_mincore, start, length, present); }
int getpagesize(void) { return PAGE; }

long sysconf(int name) {
    if (name == _SC_PHYS_PAGES) return __sysconf(name) / (PAGE / REAL_PAGE);
    return name == _SC_PAGESIZE ? PAGE : __sysconf(name);
}
