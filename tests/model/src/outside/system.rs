//! libc's functions, replaced: the linker binds rdmalloc's calls to these.

use super::faults::{self, Site};
use super::{CALLBACKS, device};
use crate::oracle::{self, call};
use libc::{c_int, c_long};
use rdmalloc_core::os::{Extent, errno};
use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};

type Arguments = [usize; 6];

thread_local! {
    static UNWATCHED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` with its calls going straight to the kernel.
pub fn unwatched<T>(work: impl FnOnce() -> T) -> T {
    let before = UNWATCHED.replace(true);
    let result = work();
    UNWATCHED.set(before);
    result
}

/// libc's own definition. No lock guards the look-up, as locks make system calls.
fn next(name: &CStr, cache: &AtomicPtr<c_void>) -> *mut c_void {
    if cache.load(Relaxed).is_null() {
        // SAFETY: the name is a C string.
        cache.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }, Relaxed);
    }
    cache.load(Relaxed)
}

fn kernel(number: c_long, [a, b, c, d, e, f]: Arguments) -> Result<usize, i32> {
    static SYSCALL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: that is its type, and the call is one that the caller has vouched for.
    errno::checked(|| unsafe {
        let syscall: unsafe extern "C" fn(c_long, ...) -> isize = std::mem::transmute(next(c"syscall", &SYSCALL));
        syscall(number, a, b, c, d, e, f)
    })
}

/// `is_hooked` says that it came through a wrapper that UCX, Open MPI and libfabric would hear.
fn watch(number: c_long, arguments: Arguments, is_hooked: bool) -> Result<usize, i32> {
    let site = match number {
        _ if UNWATCHED.get() => return kernel(number, arguments),
        libc::SYS_mmap => Site::Mmap,
        libc::SYS_munmap => Site::Munmap,
        libc::SYS_madvise => Site::Madvise,
        libc::SYS_mremap => Site::Mremap,
        libc::SYS_process_vm_readv => Site::Sample,
        libc::SYS_msync => Site::Msync,
        libc::SYS_membarrier => Site::Membarrier,
        libc::SYS_openat => Site::Openat,
        libc::SYS_io_uring_register => return device::watch_ring(arguments, || kernel(number, arguments)),
        _ => return kernel(number, arguments),
    };
    let [start, length, third, flags, target, _] = arguments;
    let range = Extent { start, end: start.wrapping_add(length) };
    let is_only_announced = site == Site::Mremap && length == third && flags as c_int == 0;
    let releases = match site {
        Site::Mmap => flags as c_int & libc::MAP_FIXED != 0,
        Site::Madvise => [libc::MADV_DONTNEED, libc::MADV_FREE, libc::MADV_REMOVE].contains(&(third as c_int)),
        _ => site == Site::Munmap || site == Site::Mremap,
    };
    if is_hooked && releases {
        oracle::lock().hooks_hear(is_only_announced);
        CALLBACKS.get().filter(|_| is_only_announced).inspect(|callbacks| (callbacks.let_go)(range));
    }
    // They hook `mmap` too, whatever its flags.
    if is_hooked && (releases || call::is_running()) {
        super::reenter();
    }
    if releases && !is_only_announced {
        oracle::lock().pages_leave(range);
    }
    if site == Site::Mremap && flags as c_int & libc::MREMAP_FIXED != 0 {
        oracle::lock().pages_leave(Extent::at(target, third));
    }
    faults::at(site)?;
    kernel(number, arguments)
}

fn answer(number: c_long, arguments: Arguments, is_hooked: bool) -> isize {
    errno::preserved(|| watch(number, arguments, is_hooked)).map_or_else(|error| (errno::set(error), -1).1, |n| n as _)
}

// On both supported ABIs, integer arguments arrive in the same registers whether or not a function is variadic.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> isize {
    answer(number, [a, b, c, d, e, f], false)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(start: usize, length: usize, access: c_int, flags: c_int, file: c_int, at: usize) -> isize {
    answer(libc::SYS_mmap, [start, length, access as usize, flags as usize, file as usize, at], true)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: usize, length: usize) -> c_int {
    answer(libc::SYS_munmap, [start, length, 0, 0, 0, 0], true) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(start: usize, length: usize, advice: c_int) -> c_int {
    answer(libc::SYS_madvise, [start, length, advice as usize, 0, 0, 0], true) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(start: usize, length: usize, new_length: usize, flags: c_int, target: usize) -> isize {
    answer(libc::SYS_mremap, [start, length, new_length, flags as usize, target, 0], true)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_readv(
    id: c_int,
    to: usize,
    tos: usize,
    from: usize,
    froms: usize,
    flags: usize,
) -> isize {
    answer(libc::SYS_process_vm_readv, [id as usize, to, tos, from, froms, flags], false)
}

/// The time that rdmalloc's calls see, in nanoseconds; zero for the real time.
pub static CLOCK: AtomicU64 = AtomicU64::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: &mut libc::timespec) -> c_int {
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    match CLOCK.load(Relaxed) {
        now @ 1.. if call::is_running() => {
            *time = libc::timespec { tv_sec: (now / 1_000_000_000) as _, tv_nsec: (now % 1_000_000_000) as _ };
            0
        }
        // SAFETY: that is its type.
        _ => unsafe {
            let real: extern "C" fn(libc::clockid_t, &mut libc::timespec) -> c_int =
                std::mem::transmute(next(c"clock_gettime", &REAL));
            real(clock, time)
        },
    }
}
