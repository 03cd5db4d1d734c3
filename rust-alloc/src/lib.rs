//! A global allocator that keeps RDMA and io_uring registrations right.

use rdmalloc_core::heap;
use std::alloc::{GlobalAlloc, Layout};

/// The allocator.
///
/// ```
/// #[global_allocator]
/// static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Rdmalloc;

// SAFETY: the heap gives distinct blocks of the size and alignment asked, and never unwinds.
unsafe impl GlobalAlloc for Rdmalloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        heap::allocate_aligned(layout.size(), layout.align())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        heap::allocate_zeroed(layout.size(), layout.align())
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { heap::free_sized(block, layout.size()) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { heap::reallocate(block, size, layout.align()) }
    }
}
