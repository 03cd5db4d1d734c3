//! gperftools as a global allocator, with its sized free.

use std::alloc::{GlobalAlloc, Layout};

#[link(name = "libtcmalloc_minimal.so.4", modifiers = "+verbatim")]
unsafe extern "C" {
    safe fn tc_malloc(size: usize) -> *mut u8;
    safe fn tc_memalign(alignment: usize, size: usize) -> *mut u8;
    fn tc_free(block: *mut u8);
    fn tc_free_sized(block: *mut u8, size: usize);
}

/// What every block is aligned to.
const ALIGNMENT: usize = 8;

pub struct Gperftools;

// SAFETY: both calls return null, or a block of the layout's size and alignment.
unsafe impl GlobalAlloc for Gperftools {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() <= ALIGNMENT { tc_malloc(layout.size()) } else { tc_memalign(layout.align(), layout.size()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is from `alloc`, and only one from `tc_malloc` is freed by its size.
        unsafe { if layout.align() <= ALIGNMENT { tc_free_sized(block, layout.size()) } else { tc_free(block) } }
    }
}
