//! `realloc`.

use super::classes::{LINE, MAX_SMALL, MIN_ALIGNMENT, PAGE};
use super::free::small_size;
use super::{allocate_aligned, free, large, usable_size, usage, zeros};
use crate::os::radix::ADDRESS_LIMIT;
use crate::os::{Extent, SLICE, text};
use crate::span::{Span, State, map, recycle, relocate, store};
use core::ptr;

/// A large block can grow in place, so a block that is growing is one from this size on.
const GROWS_AS_LARGE: usize = MAX_SMALL / 2;

/// Returns the block with at least `size` bytes and this alignment, or null with the block as it was.
///
/// # Safety
/// `pointer` is a block that the caller has. On success it is given up.
#[inline]
pub unsafe fn reallocate(pointer: *mut u8, size: usize, alignment: usize) -> *mut u8 {
    let Some(usable) = small_size(pointer.addr()) else {
        // SAFETY: the caller's promise.
        return unsafe { reallocate_large(pointer, size, alignment) };
    };
    // A block that is shrunk to fit moves, unless that would save little.
    let least = if usable > PAGE { usable / 4 * 3 } else { usable / 2 };
    if fits(pointer, usable, size, alignment) && size.max(alignment).max(MIN_ALIGNMENT) >= least {
        return pointer;
    }
    // SAFETY: the caller's promise.
    unsafe { copy_to_new(pointer, usable, size, alignment) }
}

#[inline(always)]
fn fits(pointer: *mut u8, usable: usize, size: usize, alignment: usize) -> bool {
    size <= usable && (alignment <= MIN_ALIGNMENT || pointer.addr() & (alignment - 1) == 0)
}

#[inline(never)]
unsafe fn reallocate_large(pointer: *mut u8, size: usize, alignment: usize) -> *mut u8 {
    let address = pointer.addr();
    let usable = usable_size(pointer);
    if usable == 0 {
        text::misuse(address, "realloc of a pointer that is not from rdmalloc, or that was freed");
    }
    if size >= ADDRESS_LIMIT {
        return ptr::null_mut();
    }
    let Some(span) = map::span_at(address).filter(|span| span.state() != State::Pool) else {
        // It is a pool's, and a copy would not be.
        // SAFETY: the caller's promise.
        return if size <= usable { pointer } else { unsafe { copy_to_new(pointer, usable, size, alignment) } };
    };
    if span.state() == State::Large && address != span.base() {
        text::misuse(address, "realloc of a pointer into the middle of a block");
    }
    let is_best_large = size > MAX_SMALL || (size > GROWS_AS_LARGE && size >= usable / 4 * 3) || alignment > SLICE;
    let stays_large = span.state() == State::Large && is_best_large;
    if stays_large
        && address.is_multiple_of(alignment)
        && let Some(resized) = resize_large(span, size, alignment)
    {
        return resized.payload().as_ptr();
    }
    // SAFETY: the caller's promise.
    unsafe { copy_to_new(pointer, usable, size, alignment) }
}

/// Changes a large block's size without copying it.
fn resize_large(span: &'static Span, size: usize, alignment: usize) -> Option<&'static Span> {
    let (old, offset) = (span.payload(), span.base() - span.start());
    let wanted_end = large::end_of(offset, size, alignment);
    let length = wanted_end.next_multiple_of(SLICE);
    let span = if length > span.len() { relocate::grow_large(span, length, alignment)? } else { span };
    // A span from the thread's cache may be longer than its block, which must not lose that room by growing.
    let is_shrunk = size < old.len() && length < span.len();
    let tail = is_shrunk.then(|| store::lock_to_split().map(|mut store| store.split_large(span, length))).flatten();
    // Within its span a block never gets shorter, as a lease may lie on its end.
    let end = (span.start() + wanted_end).max(span.payload().end).min(span.extent().end);
    if end - span.base() != old.len() {
        span.set_payload(Extent { start: span.base(), end });
        usage::count_large(span.payload().len() as isize - old.len() as isize);
    }
    // The tail is freed as a block of its own, so that it waits for a lease as any block does.
    if let Some(tail) = tail {
        recycle::examine_tail(tail);
        large::give_up(tail);
    }
    Some(span)
}

#[inline]
unsafe fn copy_to_new(pointer: *mut u8, usable: usize, size: usize, alignment: usize) -> *mut u8 {
    let length = usable.min(size);
    // SAFETY: both blocks have that many bytes, and the caller gives the old one up.
    unsafe {
        let new = if length > 2 * PAGE {
            copy_pages(pointer, length, size, alignment)
        } else {
            let new = allocate_aligned(size, alignment);
            if !new.is_null() {
                pointer.copy_to_nonoverlapping(new, length);
            }
            new
        };
        if new.is_null() {
            return if fits(pointer, usable, size, alignment) { pointer } else { new };
        }
        free(pointer);
        new
    }
}

/// A new block of `size` bytes, with the first `length` of an old one. Pages of zeros stay untouched.
///
/// # Safety
/// The old block has that many. A block of several pages starts and ends on a line.
#[inline(never)]
unsafe fn copy_pages(old: *mut u8, length: usize, size: usize, alignment: usize) -> *mut u8 {
    let source = Extent::at(old.expose_provenance(), length.next_multiple_of(LINE));
    let (new, dirty) = if size > MAX_SMALL || (size > GROWS_AS_LARGE && size > length) {
        let Some(new) = large::take_block(size, alignment, large::Outlook::Growing) else { return ptr::null_mut() };
        (new.span.payload().as_ptr(), new.dirty)
    } else {
        let new = allocate_aligned(size, alignment);
        (new, Extent::at(new.expose_provenance(), source.len()))
    };
    if !new.is_null() {
        // SAFETY: the caller's promise.
        let copied = unsafe { zeros::copy(source, new.addr(), dirty) };
        map::span_at(source.start).inspect(|old| recycle::note_copy(old, length, copied));
    }
    new
}
