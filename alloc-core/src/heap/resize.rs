//! `realloc`.

use super::classes::{CLASSES, MAX_SMALL, MIN_ALIGNMENT};
use super::thread_heap::Tag;
use super::{allocate_aligned, free, large, usable_size};
use crate::os::{SLICE, text};
use crate::span::{Span, State, map, relocate, store};
use core::ptr;

/// Returns the block with at least `size` bytes, or null with the block as it was.
///
/// # Safety
/// `pointer` is a block that the caller has, with at least this alignment. On success it is given up.
#[inline]
pub unsafe fn reallocate(pointer: *mut u8, size: usize, alignment: usize) -> *mut u8 {
    let Some(tag) = Tag::at(pointer.addr()) else {
        // SAFETY: the caller's promise.
        return unsafe { reallocate_large(pointer, size, alignment) };
    };
    let usable = CLASSES[tag.class()].size as usize;
    if size <= usable && size.max(alignment).max(MIN_ALIGNMENT) * 2 >= usable {
        return pointer;
    }
    // SAFETY: the caller's promise.
    unsafe { copy_to_new(pointer, usable, size, alignment) }
}

#[inline(never)]
unsafe fn reallocate_large(pointer: *mut u8, size: usize, alignment: usize) -> *mut u8 {
    let address = pointer.addr();
    let usable = usable_size(pointer);
    let Some(span) = map::span_at(address).filter(|_| usable > 0) else {
        text::misuse(address, "realloc of a pointer that is not from rdmalloc, or that was freed");
    };
    if span.state() == State::Pool && size <= usable {
        // A copy would not be in the pool.
        return pointer;
    }
    if span.state() == State::Large && (size > MAX_SMALL / 2 || alignment > SLICE) {
        if address != span.start() {
            text::misuse(address, "realloc of a pointer into the middle of a block");
        }
        let Some(length) = large::length_for(size) else { return ptr::null_mut() };
        if length <= span.len() {
            shrink(span, length);
            return pointer;
        }
        if let Some(grown) = relocate::grow_large(span, length, alignment) {
            return grown.extent().as_ptr();
        }
    }
    // SAFETY: the caller's promise.
    unsafe { copy_to_new(pointer, usable, size, alignment) }
}

/// Frees the tail as a block of its own, so that it waits for a lease as any block does.
fn shrink(span: &'static Span, length: usize) {
    if length < span.len()
        && let Some(tail) = store::lock_to_split().map(|mut store| store.split_large(span, length))
    {
        large::free(tail);
    }
}

#[inline]
unsafe fn copy_to_new(pointer: *mut u8, usable: usize, size: usize, alignment: usize) -> *mut u8 {
    let new = allocate_aligned(size, alignment);
    if new.is_null() {
        return if size <= usable { pointer } else { new };
    }
    // SAFETY: both blocks have that many bytes, and the caller gives the old one up.
    unsafe {
        pointer.copy_to_nonoverlapping(new, usable.min(size));
        free(pointer);
    }
    new
}
