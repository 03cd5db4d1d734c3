//! The five ways to ask for an alignment, which differ in what they make of a bad one.

use super::{failure, or_enomem};
use core::ffi::{CStr, c_int, c_void};
use rdmalloc_core::heap;
use rdmalloc_core::os::pages;

fn with_alignment_rounded_up(alignment: usize, size: usize) -> *mut c_void {
    match alignment.checked_next_power_of_two() {
        Some(alignment) => or_enomem(heap::allocate_aligned(size, alignment)),
        None => failure(libc::EINVAL),
    }
}

export! {
    memalign | __libc_memalign(alignment: usize, size: usize) -> *mut c_void {
        with_alignment_rounded_up(alignment, size)
    }
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
    if !alignment.is_power_of_two() && glibc_refuses_odd_alignments() {
        return failure(libc::EINVAL);
    }
    with_alignment_rounded_up(alignment, size)
}

/// Before glibc 2.38 `aligned_alloc` was `memalign`, and a program on such a system may count on that.
#[cold]
fn glibc_refuses_odd_alignments() -> bool {
    // SAFETY: it returns a constant C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    let numbers = version.to_str().unwrap_or_default().split('.').map_while(|number| number.parse::<u32>().ok());
    numbers.ge([2, 38])
}

export! {
    posix_memalign | __posix_memalign(result: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
        if !alignment.is_power_of_two() || alignment < size_of::<usize>() {
            return libc::EINVAL;
        }
        let block = or_enomem(heap::allocate_aligned(size, alignment));
        if block.is_null() {
            return libc::ENOMEM;
        }
        // SAFETY: the caller gives a place for the result.
        unsafe { result.write(block) };
        0
    }
}

export! {
    /// A block that is aligned to a page is a whole number of pages long, so these are one function.
    valloc | pvalloc | __libc_valloc | __libc_pvalloc(size: usize) -> *mut c_void {
        crate::verbs::mvapich2::pass_its_test();
        or_enomem(heap::allocate_aligned(size, pages::size()))
    }
}
