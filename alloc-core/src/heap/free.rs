//! `free`: one look-up and one test for a thread's own small block, and a cold path for all else.

use super::bin::Bin;
use super::block::Block;
use super::classes::{CLASSES, MAX_SMALL, class_of};
use super::tag::Tag;
use super::thread_heap::ThreadHeap;
use super::{checked, heap_pool, large, usage};
use crate::os::settings::FOREIGN_FREE;
use crate::os::{Extent, errno, text};
use crate::span::{HoldTable, Span, State, Strays, holder, map};
use core::ptr;

/// Leaves `errno` as it was.
///
/// # Safety
/// `pointer` is null, or a block that the caller has and gives up.
#[inline(always)]
pub unsafe fn free(pointer: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe { free_with(pointer, pass_to_pool) }
}

/// As [`free`], for a caller that can name the holder's `pool_freed`, which spares a pool's block an indirect jump.
///
/// # Safety
/// As for [`free`].
#[inline(always)]
pub unsafe fn free_with(pointer: *mut u8, pool_freed: PoolFreed) {
    #[inline(never)]
    unsafe extern "C" fn free_far_from_home(address: usize) {
        if address != 0 {
            // SAFETY: the caller's promise.
            unsafe { free_tagged(address, map::tag(address), pass_to_pool) }
        }
    }
    let address = pointer.expose_provenance();
    // SAFETY: the caller's promise.
    unsafe {
        match map::home_tag(address) {
            Some(tag) => free_tagged(address, tag, pool_freed),
            None => free_far_from_home(address),
        }
    }
}

#[inline(always)]
unsafe fn free_tagged(address: usize, tag: usize, pool_freed: PoolFreed) {
    // SAFETY: such a tag is the address of the bin for a small block that nothing holds.
    unsafe {
        if Tag::is_fast(tag) {
            free_own(&*ptr::with_exposed_provenance(tag), address)
        } else {
            crate::os::unlikely();
            free_elsewhere(address, tag, pool_freed)
        }
    }
}

/// # Safety
/// The block is free, nothing holds it, and its tag names this bin of the thread's heap.
#[inline(always)]
unsafe fn free_own(bin: &Bin, address: usize) {
    // SAFETY: the caller's promise.
    let block = unsafe { Block::at(address) };
    if !bin.push_and_count_down(block) {
        free_own_slowly(block, bin);
    }
}

#[cold]
#[inline(never)]
pub(super) extern "C" fn free_own_slowly(block: Block, bin: &Bin) {
    // SAFETY: the bin is a heap's.
    let tag = unsafe { Tag::of(bin) };
    tag.owner().free_own_slowly(block, tag.class());
}

/// As [`free`]. With the size, the bin is known before the address map has answered.
///
/// # Safety
/// As for [`free`]. Any size is safe.
#[inline(always)]
pub unsafe fn free_sized(pointer: *mut u8, size: usize) {
    let address = pointer.expose_provenance();
    let tag = map::tag(address);
    if size <= MAX_SMALL {
        let bin = Tag::fast_for(class_of(size));
        if bin == tag {
            // SAFETY: the tag says that it is a small block of this heap's that nothing holds.
            return unsafe { free_own(&*ptr::with_exposed_provenance(bin), address) };
        }
    }
    // SAFETY: the caller's promise.
    unsafe { free_elsewhere(address, tag, pass_to_pool) }
}

type PoolFreed = extern "C" fn(usize, map::PoolTag);

extern "C" fn pass_to_pool(address: usize, tag: map::PoolTag) {
    (holder::get().expect("only a holder has pools").pool_freed)(address, tag)
}

/// For a block that does not go into one of the thread's bins.
#[inline(always)]
unsafe fn free_elsewhere(address: usize, raw_tag: usize, pool_freed: PoolFreed) {
    match map::PoolTag::of(raw_tag) {
        Some(tag) => pool_freed(address, tag),
        // SAFETY: the caller's promise.
        None => unsafe { free_slowly(address, raw_tag) },
    }
}

/// The C ABI says that it cannot unwind, which lets the fast paths jump to it.
#[inline(never)]
unsafe extern "C" fn free_slowly(address: usize, raw_tag: usize) {
    if Tag::is_fast(raw_tag ^ map::HAS_STRAYS) && Strays::at(address).is_some_and(|strays| !strays.has(address)) {
        // SAFETY: but for that flag, the tag is the address of the bin for a small block that nothing holds.
        return unsafe { free_own(&*ptr::with_exposed_provenance(raw_tag ^ map::HAS_STRAYS), address) };
    }
    match (Tag::of_plain_block(raw_tag, address), ThreadHeap::current()) {
        // SAFETY: the tag says that it is a small block that nothing holds.
        (Some(tag), Some(heap)) => heap.free(unsafe { Block::at(address) }, tag),
        _ => match map::span_at(address) {
            // SAFETY: the caller's promise.
            Some(span) => unsafe { free_rarely(span, address) },
            None if address == 0 => {}
            None => free_foreign(address),
        },
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn free_rarely(span: &'static Span, address: usize) {
    match span.state() {
        // SAFETY: the caller's promise.
        State::Small => unsafe { free_small(span, address) },
        State::Large if address != span.base() => text::misuse(address, "free of a pointer into the middle of a block"),
        State::Large if checked::is_on() => checked::free_large(span),
        State::Large => large::free(span),
        State::Lost => {}
        _ => text::misuse(address, "double free"),
    }
}

/// For a stray, a span that has a hold table, or a thread that has no heap.
#[inline(never)]
unsafe fn free_small(span: &'static Span, address: usize) {
    let tag = Tag::at(address).unwrap_or_else(|| text::misuse(address, "double free"));
    let heap = ThreadHeap::current().or_else(heap_pool::heap_for_freeing);
    let is_checked = heap.is_none() && checked::is_on();
    if is_checked {
        checked::check_small(span, address);
    }
    // A span with a hold table keeps its class, so the strays are asked after the table has been seen.
    let (holds, size) = (span.holds(), CLASSES[tag.class()].size as usize);
    let stray = Strays::block_at(address);
    if stray.is_some_and(|stray| stray.start != address) {
        text::misuse(address, "free of a pointer into the middle of a block");
    }
    // SAFETY: the caller gave the block up. It is written only if nothing holds it.
    let (block, owner) = (unsafe { Block::at(address) }, &tag.owner().backing);
    owner.stray_inbox().refuse_repeat(block);
    if let Some(held) = holds.and_then(|holds| stray.or_else(|| held_block(holds, span, address))) {
        usage::count_freed_elsewhere(held.len());
        pass_to_holder(span, held);
        // The holder lets blocks go through the inbox, where they would lie until this thread next allocates.
        if let Some(heap) = heap.filter(|&heap| ptr::eq(heap, tag.owner())) {
            heap.free_inbox(tag.class());
        }
        return;
    }
    if let Some(stray) = stray {
        usage::count_freed_elsewhere(stray.len());
        return owner.free_stray(block);
    }
    match heap {
        Some(heap) => heap.free(block, tag),
        None if is_checked => checked::free_small(block, size),
        None => {
            usage::count_freed_elsewhere(size);
            tag.deliver(block, block, 1);
        }
    }
}

fn held_block(holds: &HoldTable, span: &Span, address: usize) -> Option<Extent> {
    let block = span.block_index(address);
    if holds.waiting.contains(block) {
        text::misuse(address, "double free");
    }
    holds.held.contains(block).then(|| span.block(block))
}

pub(super) fn pass_to_holder(span: &'static Span, block: Extent) {
    let holder = holder::get().expect("only a holder holds blocks");
    errno::preserved(|| (holder.freed)(span, block));
}

#[cold]
#[inline(never)]
pub(crate) extern "C" fn free_foreign(address: usize) {
    if FOREIGN_FREE.is("abort") {
        text::misuse(
            address,
            "free of a pointer that is not from rdmalloc, or a double free (see RDMALLOC_FOREIGN_FREE)",
        );
    }
    usage::count_foreign_free();
}

/// The size of the block at an address, if that is a small one.
#[inline(always)]
pub(super) fn small_size(address: usize) -> Option<usize> {
    let raw = map::tag(address);
    let size = CLASSES[Tag::from_raw(raw)?.class()].size as usize;
    Some(if raw & map::HAS_STRAYS == 0 { size } else { Strays::block_at(address).map_or(size, Extent::len) })
}

/// The bytes that the block at `pointer` may use; zero if it is not a block of ours.
#[inline]
pub fn usable_size(pointer: *const u8) -> usize {
    let address = pointer.addr();
    if let Some(size) = small_size(address) {
        return size;
    }
    match map::span_at(address).map(|span| (span, span.state())) {
        Some((span, State::Large | State::Lost)) => {
            span.block_at(address).map_or(0, |block| block.end.saturating_sub(address))
        }
        _ => holder::get().and_then(|holder| (holder.pool_block)(address)).map_or(0, Extent::len),
    }
}
