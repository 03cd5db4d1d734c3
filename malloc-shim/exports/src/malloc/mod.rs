//! The malloc family, with glibc's results and `errno` values.

use core::ffi::{c_int, c_void};
use core::ptr;
use rdmalloc_core::heap::{self, classes::MIN_ALIGNMENT};
use rdmalloc_core::os::errno;
use rdmalloc_core::register;

#[inline(always)]
pub fn or_enomem(block: *mut u8) -> *mut c_void {
    if block.is_null() { failure(libc::ENOMEM) } else { block.cast() }
}

#[cold]
pub fn failure(errno: c_int) -> *mut c_void {
    errno::set(errno);
    ptr::null_mut()
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    #[cold]
    #[inline(never)]
    extern "C" fn slowly(size: usize) -> *mut c_void {
        or_enomem(heap::allocate_slowly(size))
    }
    heap::try_allocate(size).map_or_else(|| slowly(size), |block| block.as_ptr().cast())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { heap::free(block.cast()) }
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    or_enomem(heap::allocate_zeroed(count.saturating_mul(size), MIN_ALIGNMENT))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    if block.is_null() {
        return or_enomem(heap::allocate(size));
    }
    // SAFETY: the caller's promise.
    unsafe {
        if size == 0 {
            heap::free(block.cast());
            return ptr::null_mut();
        }
        or_enomem(heap::reallocate(block.cast(), size, MIN_ALIGNMENT))
    }
}

#[unsafe(no_mangle)]
extern "C" fn memalign(alignment: usize, size: usize) -> *mut c_void {
    match alignment.checked_next_power_of_two() {
        Some(alignment) => or_enomem(heap::allocate_aligned(size, alignment)),
        None => failure(libc::EINVAL),
    }
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
    if alignment.is_power_of_two() { or_enomem(heap::allocate_aligned(size, alignment)) } else { failure(libc::EINVAL) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(result: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    if !alignment.is_power_of_two() || alignment < size_of::<usize>() {
        return libc::EINVAL;
    }
    let block = heap::allocate_aligned(size, alignment);
    if block.is_null() {
        return libc::ENOMEM;
    }
    // SAFETY: the caller's promise.
    unsafe { result.write(block.cast()) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn malloc_usable_size(block: *const c_void) -> usize {
    heap::usable_size(block.cast())
}

#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_pad: usize) -> c_int {
    c_int::from(register::trim() > 0)
}

/// `M_TRIM_THRESHOLD` and `M_MMAP_MAX` can ask that no page leave its address.
#[unsafe(no_mangle)]
extern "C" fn mallopt(parameter: c_int, value: c_int) -> c_int {
    use rdmalloc_core::os::settings;
    if (parameter == libc::M_TRIM_THRESHOLD && settings::means_never(value as u64))
        || (parameter == libc::M_MMAP_MAX && value == 0)
    {
        settings::make_pages_stay();
    }
    1
}
