//! The heap itself.

use rdmalloc_core::heap;
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

/// The allocator. As the global one, it makes every `Vec` and `Box` memory whose registrations are cached.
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

/// Whether Rust's global allocator draws on this heap.
///
/// If it does not, everything stays correct, but a `Vec` or `Box` is registered anew for each lease.
/// A preloaded `librdmalloc.so` is another heap, and does not count.
#[must_use]
pub fn is_live() -> bool {
    let sample = black_box(Box::new(0u8));
    rdmalloc_core::owns(&raw const *sample)
}

/// Deregisters and gives back all freed memory that it can, and returns how many bytes that was.
pub fn trim() -> usize {
    rdmalloc_core::register::trim()
}
