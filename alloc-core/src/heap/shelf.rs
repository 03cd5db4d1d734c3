//! A few places in front of a thread's span cache, which the thread uses without its heap's lock.
//!
//! That lock would cost a work array four atomic operations, which is most of its time. Here it costs one. Each place is
//! reserved for one length, under the lock, and counts against the cache's grant whether it is filled or not.

use crate::os::SLICE;
use crate::span::Span;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8};

const PLACES: usize = 8;

/// All zeros is an empty shelf.
pub struct Shelf {
    /// The length for which each place is reserved, in slices, or zero. Written under the lock. Relaxed: a thread that
    /// has missed the end of a reservation leaves one span there, which the next visit finds.
    slices: [AtomicU8; PLACES],
    /// Only the heap's thread fills a place, and any thread may empty one. Release and acquire hand the span over.
    spans: [AtomicPtr<Span>; PLACES],
}

impl Shelf {
    #[inline]
    fn places(&self) -> impl Iterator<Item = (usize, &AtomicPtr<Span>)> {
        self.slices.iter().map(|slices| usize::from(slices.load(Relaxed)) * SLICE).zip(&self.spans)
    }

    /// A span with at least `length` bytes, and at most `longest`. For the heap's thread.
    #[inline]
    pub fn take(&self, length: usize, longest: usize) -> Option<&'static Span> {
        let mut fitting = self.places().filter(|(reserved, _)| reserved.wrapping_sub(length) <= longest - length);
        fitting.find_map(|(_, place)| empty(place))
    }

    pub fn has(&self, length: usize) -> bool {
        self.places().any(|(reserved, place)| reserved == length && !is_empty(place))
    }

    /// False if no place is reserved for the span. For the heap's thread.
    #[inline]
    pub fn put(&self, span: &'static Span) -> bool {
        let length = span.len();
        let is_for_it = |(reserved, place): &(usize, &AtomicPtr<Span>)| *reserved == length && is_empty(place);
        self.places().find(is_for_it).map(|(_, place)| place.store(ptr::from_ref(span).cast_mut(), Release)).is_some()
    }

    /// False if every place is taken. For the heap's thread, under the lock.
    pub fn reserve(&self, length: usize) -> bool {
        let vacant = self.places().position(|(reserved, place)| reserved == 0 && is_empty(place));
        vacant.map(|index| self.slices[index].store((length / SLICE) as u8, Relaxed)).is_some()
    }

    /// Ends every reservation, and gives up the spans. Under the lock.
    pub fn clear(&self) -> impl Iterator<Item = &'static Span> {
        self.slices.iter().for_each(|slices| slices.store(0, Relaxed));
        self.spans.iter().filter_map(empty)
    }

    pub fn is_empty(&self) -> bool {
        self.spans.iter().all(is_empty)
    }

    /// The bytes in the reserved places.
    pub fn bytes(&self) -> usize {
        self.places().filter(|(_, place)| !is_empty(place)).map(|(reserved, _)| reserved).sum()
    }
}

#[inline]
fn is_empty(place: &AtomicPtr<Span>) -> bool {
    // Relaxed: the span is not looked at.
    place.load(Relaxed).is_null()
}

#[inline]
fn empty(place: &AtomicPtr<Span>) -> Option<&'static Span> {
    // SAFETY: a place holds null or a descriptor, which lives for good.
    (!is_empty(place)).then(|| unsafe { place.swap(ptr::null_mut(), Acquire).as_ref() })?
}
