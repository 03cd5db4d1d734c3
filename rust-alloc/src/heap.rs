//! The heap itself.

use rdmalloc_core::heap::{self, classes::PAGE};
use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;

/// The allocator. As the global one, it makes every `Vec` and `Box` memory whose registrations are cached.
///
/// A byte buffer (of alignment 1) whose size is a multiple of 4 KiB starts at a multiple of 4 KiB, so it works with
/// `O_DIRECT`. Other blocks have the alignment that they ask for, and at least 16.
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
        heap::allocate_aligned(layout.size(), alignment_for(layout.size(), layout.align()))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        heap::allocate_zeroed(layout.size(), alignment_for(layout.size(), layout.align()))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { heap::free_sized(block, layout.size()) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { heap::reallocate(block, size, alignment_for(size, layout.align())) }
    }
}

/// Byte buffers of whole pages start on a page, as `O_DIRECT` needs.
#[inline(always)]
fn alignment_for(size: usize, asked: usize) -> usize {
    if asked == 1 && size.is_multiple_of(PAGE) { PAGE } else { asked }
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
