//! The allocator: size classes, thread heaps, and large blocks.
//!
//! A thread keeps a short stack of free blocks for each size class, its bin. `malloc` pops and `free`
//! pushes, so the block that is reused is the one still in cache. Behind the bins, each span has its
//! own free list. A block that another thread frees goes home in a batch, and its owner takes the
//! whole batch as a bin.
//!
//! Each function fails with a null pointer, and leaves `errno` alone.

mod bin;
mod block;
pub mod checked;
pub mod classes;
mod fork;
mod free;
pub mod held;
mod inbox;
mod large;
mod outbox;
mod resize;
mod roster;
mod stock;
mod thread_heap;

pub use free::{free, free_sized, usable_size};
pub use resize::reallocate;
pub use roster::{foreign_frees, live_small_bytes};

use crate::span::release;
use classes::{MAX_SMALL, MIN_ALIGNMENT};
use core::ptr;
use thread_heap::{Bins, ThreadHeap};

/// The fast path of [`allocate`] alone.
#[inline(always)]
pub fn try_allocate(size: usize) -> Option<ptr::NonNull<u8>> {
    if size > MAX_SMALL {
        return None;
    }
    Bins::current().for_size(size).pop().map(block::Block::into_pointer)
}

/// The rest of [`allocate`].
#[cold]
#[inline(never)]
pub fn allocate_slowly(size: usize) -> *mut u8 {
    if size > MAX_SMALL {
        return large::allocate(size, MIN_ALIGNMENT, false);
    }
    let class = classes::class_of(size);
    let block = match ThreadHeap::current() {
        Some(heap) => heap.refill_and_pop(class),
        None => allocate_without_heap(class),
    };
    block.map_or(ptr::null_mut(), |block| block.into_pointer().as_ptr())
}

#[cold]
fn allocate_without_heap(class: usize) -> Option<block::Block> {
    roster::with_heap(|heap| {
        let block = heap.refill_and_pop(class)?;
        if checked::is_on() {
            checked::hand_out(block);
        }
        Some(block)
    })
}

/// A block that is aligned for any type.
#[inline(always)]
pub fn allocate(size: usize) -> *mut u8 {
    try_allocate(size).map_or_else(|| allocate_slowly(size), ptr::NonNull::as_ptr)
}

/// `alignment` is a power of two.
#[inline(always)]
pub fn allocate_aligned(size: usize, alignment: usize) -> *mut u8 {
    match classes::size_for(size, alignment) {
        Some(size) => allocate(size),
        None => large::allocate(size, alignment, false),
    }
}

/// A block of zeros. It touches no page that is known to be zero.
#[inline(always)]
pub fn allocate_zeroed(size: usize, alignment: usize) -> *mut u8 {
    let Some(padded) = classes::size_for(size, alignment).filter(|&size| size <= MAX_SMALL) else {
        return large::allocate(size, alignment, true);
    };
    let block = allocate(padded);
    if !block.is_null() {
        // SAFETY: the block has that many bytes.
        unsafe { block.write_bytes(0, size) };
    }
    block
}

/// Prepares the heap for `fork` and for threads that exit. The first allocation does this too.
pub fn start() {
    roster::prepare_for_thread_exits();
    fork::register();
}

/// Returns the free blocks of this thread, and of those that have exited, to their spans.
pub fn flush() {
    roster::flush_own_and_idle();
}

/// Gives back every free page that nothing holds, and returns how many bytes that was.
pub fn trim() -> usize {
    checked::flush();
    flush();
    release::trim()
}
