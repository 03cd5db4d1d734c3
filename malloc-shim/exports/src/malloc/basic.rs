//! `malloc`, `calloc`, `realloc` and the forms of `free`.

use super::or_enomem;
use core::ffi::c_void;
use core::ptr;
use rdmalloc_core::heap::{self, classes::MIN_ALIGNMENT};
use rdmalloc_core::register;

#[inline(always)]
fn allocate(size: usize) -> *mut c_void {
    /// The C ABI says that it cannot unwind, which lets the fast path jump to it.
    #[cold]
    #[inline(never)]
    extern "C" fn slowly(size: usize) -> *mut c_void {
        or_enomem(heap::allocate_slowly(size, MIN_ALIGNMENT))
    }
    heap::try_allocate(size, MIN_ALIGNMENT).map_or_else(|| slowly(size), |block| block.as_ptr().cast())
}

export! {
    malloc | __libc_malloc(size: usize) -> *mut c_void {
        allocate(size)
    }
}

export! {
    calloc | __libc_calloc(count: usize, size: usize) -> *mut c_void {
        or_enomem(heap::allocate_zeroed(count.saturating_mul(size), MIN_ALIGNMENT))
    }
}

export! {
    realloc | __libc_realloc(block: *mut c_void, size: usize) -> *mut c_void {
        if block.is_null() {
            return allocate(size);
        }
        // SAFETY: the caller has the block, and gives it up.
        unsafe {
            if size == 0 {
                heap::free(block.cast());
                return ptr::null_mut();
            }
            or_enomem(heap::reallocate(block.cast(), size, MIN_ALIGNMENT))
        }
    }
}

export! {
    free | cfree | __libc_free(block: *mut c_void) -> () {
        // SAFETY: the caller has the block, and gives it up.
        unsafe { heap::free_with(block.cast(), register::free_pooled) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_sized(block: *mut c_void, size: usize) {
    // SAFETY: the caller has the block, and gives it up.
    unsafe { heap::free_sized(block.cast(), size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_aligned_sized(block: *mut c_void, _alignment: usize, _size: usize) {
    // SAFETY: the caller has the block, and gives it up.
    unsafe { heap::free(block.cast()) }
}

#[unsafe(no_mangle)]
extern "C" fn malloc_usable_size(block: *const c_void) -> usize {
    heap::usable_size(block.cast())
}
