//! The allocator: size classes, thread heaps, and large blocks.
//!
//! A thread keeps a short stack of free blocks for each size class, its bin. `malloc` pops and `free`
//! pushes, so the block that is reused is the one still in cache. Behind the bins, each span has a
//! bitmap of its free blocks. A block that another thread frees goes home in a batch, and its owner takes
//! the whole batch as a bin.
//!
//! Each function fails with a null pointer, and leaves `errno` alone.

mod allowance;
mod backing;
mod bin;
mod block;
pub mod checked;
pub mod classes;
mod fork;
mod free;
mod heap_pool;
pub mod held;
mod inbox;
mod large;
mod lending;
mod lookout;
mod outbox;
mod reclaim;
mod resize;
mod shelf;
mod span_cache;
mod span_lists;
mod stagger;
mod tag;
mod thread_heap;
mod usage;
mod zeros;

pub(crate) use free::free_foreign;
pub use free::{free, free_sized, free_with, usable_size};
pub use large::take_for_pool;
pub use resize::reallocate;
pub use usage::{cached_bytes, foreign_frees, live_bytes, peak_large_bytes, shared_lock_count};

use crate::os::{Extent, numa};
use crate::span::{decay, policy, purge, release, store};
use block::Block;
use classes::{LINE, MIN_ALIGNMENT, PAGE};
use core::ptr::{self, NonNull};
use span_lists::Refill;
use thread_heap::{Bins, ThreadHeap};

/// The fast path of [`allocate_aligned`] alone.
#[inline(always)]
pub fn try_allocate(size: usize, alignment: usize) -> Option<NonNull<u8>> {
    Bins::current().for_class(classes::class_for(size, alignment)?).pop().map(Block::into_pointer)
}

/// The rest of [`allocate_aligned`].
#[cold]
#[inline(never)]
pub fn allocate_slowly(size: usize, alignment: usize) -> *mut u8 {
    let Some(class) = classes::class_for(size, alignment) else { return large::allocate(size, alignment) };
    allocate_small(class, size).map_or(ptr::null_mut(), |new| new.first.into_pointer().as_ptr())
}

#[inline(never)]
fn allocate_small(class: usize, size: usize) -> Option<Refill> {
    let class = stagger::class_in_use(class, size);
    match heap_pool::own() {
        Some(heap) => heap.refill_and_pop(class),
        None => allocate_without_heap(class),
    }
}

#[cold]
fn allocate_without_heap(class: usize) -> Option<Refill> {
    heap_pool::with_borrowed(|heap| {
        let new = heap.refill_and_pop(class)?;
        if checked::is_on() {
            checked::hand_out(new.first);
        }
        Some(new)
    })
}

/// A block that is aligned for any type.
#[inline(always)]
pub fn allocate(size: usize) -> *mut u8 {
    allocate_aligned(size, MIN_ALIGNMENT)
}

/// `alignment` is a power of two.
#[inline(always)]
pub fn allocate_aligned(size: usize, alignment: usize) -> *mut u8 {
    try_allocate(size, alignment).map_or_else(|| allocate_slowly(size, alignment), NonNull::as_ptr)
}

/// A block of zeros. In a block of several pages, it makes none resident that was not.
#[inline(always)]
pub fn allocate_zeroed(size: usize, alignment: usize) -> *mut u8 {
    if size > 2 * PAGE {
        return allocate_zeroed_pages(size, alignment);
    }
    let block = allocate_aligned(size, alignment);
    if !block.is_null() {
        // SAFETY: the block has that many bytes.
        unsafe { block.write_bytes(0, size) };
    }
    block
}

#[inline(never)]
fn allocate_zeroed_pages(size: usize, alignment: usize) -> *mut u8 {
    let Some(class) = classes::class_for(size, alignment) else { return large::allocate_zeroed(size, alignment) };
    let Some(Refill { first, is_zeroed }) = allocate_small(class, size) else { return ptr::null_mut() };
    first.set_next(None);
    if !is_zeroed {
        // SAFETY: the block is new, and one of this size starts and ends on a line.
        unsafe { zeros::clear(Extent::at(first.address(), size.next_multiple_of(LINE))) };
    }
    first.into_pointer().as_ptr()
}

/// Prepares the heap for `fork`, for threads that exit, and for decay. The first allocation does this too.
pub fn start() {
    static COLLECTOR: decay::Collector = reclaim::old;
    decay::install(&COLLECTOR);
    numa::start();
    heap_pool::prepare_for_thread_exits();
    fork::register();
}

/// Tells the heap that the process has a domain, so that blocks keep to whole pages where that matters, and more is kept.
pub fn expect_registrations() {
    purge::forbid();
    if policy::note_domain() {
        ThreadHeap::current().map(ThreadHeap::sweep);
    }
}

/// Returns every free block that this thread can reach to its span, and every empty span to the store.
pub fn flush() {
    reclaim::everything();
}

/// Panics unless the invariants of the store and of every thread heap hold. No lock may be held.
pub fn validate() {
    heap_pool::all().for_each(|heap| heap.backing.validate(|class| heap.tag(class)));
    store::lock().validate();
}

/// Gives back every free page that nothing holds, and returns how many bytes that was.
pub fn trim() -> usize {
    checked::flush();
    flush();
    if cfg!(debug_assertions) {
        validate();
    }
    reclaim::purge() + release::trim()
}
