//! Where blocks lay that were freed and stayed registered. A new block goes there if it fits.
//!
//! A cache hits only if one region covers the whole buffer. Best fit would put each buffer at the end of the one before,
//! so that buffers of varying sizes seldom lay within an earlier one.

use super::store::{self, Taken};
use super::{LONG, Request, State, policy, search, take};
use crate::os::{Extent, SLICE};

/// The latest few places, none within an older one. They are only hints: a region may have gone since.
pub struct Places {
    blocks: [Extent; 16],
    next: usize,
}

impl Places {
    pub(super) const fn new() -> Self {
        Self { blocks: [Extent::at(0, 0); _], next: 0 }
    }

    /// A long block is left to best fit, as cutting it from the middle of a free run could waste much.
    pub fn note(&mut self, block: Extent) {
        if block.len() < LONG && !self.blocks.iter().any(|known| known.contains(block)) {
            self.blocks[self.next] = block;
            self.next = (self.next + 1) % self.blocks.len();
        }
    }
}

/// A span for a block of `size` bytes at the shortest such place that is free, and where in it the block starts.
pub fn take(size: usize, alignment: usize, request: &Request) -> Option<(Taken, usize)> {
    (size < LONG && policy::serves_other_caches()).then_some(())?;
    let mut store = store::lock_to_split()?;
    let span_at = |place: &Extent| Extent::at(place.start, size).round_out(SLICE);
    let is_usable = |place: &&Extent| {
        place.len() >= size
            && place.start.is_multiple_of(alignment)
            && search::is_free(span_at(place), request)
            && store.spans_in(span_at(place)).all(|span| span.state() == State::LargeOnly || span.is_held())
    };
    let place = *store.registered.blocks.iter().filter(is_usable).min_by_key(|place| place.len())?;
    let taken = store.hand_out(span_at(&place), request);
    drop(store);
    Some((take::prepare(taken, request), place.start))
}
