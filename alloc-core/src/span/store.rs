//! The one owner of all spans: splits them, hands them out, takes them back and merges them.
//!
//! Invariants, under the lock: spans do not overlap; each slice's map entry names its span; a free
//! span is in `FreeSpans`; and no two adjacent free spans have the same state.

use super::descriptor::Fate;
use super::free_spans::FreeSpans;
use super::{Purpose, QueueAdapter, Span, SpanQueue, State, grow, holder, map, search};
use crate::os::{Extent, Guard, Isolated, Lock, fork, meta};

/// The most descriptors that one operation takes.
const SPARES_NEEDED: usize = 3;

pub struct Store {
    pub(super) free: FreeSpans,
    spares: SpanQueue,
    spare_count: usize,
    /// Counts calls of [`unblock`](Self::unblock), so that a refusal that is out of date is noticed.
    pub(super) unblocks: u64,
    pub mapped_bytes: usize,
    /// In large blocks that are in use.
    pub large_bytes: usize,
    pub peak_large_bytes: usize,
}

static STORE: Isolated<Lock<Store>> = Isolated(Lock::new(Store {
    free: FreeSpans::new(),
    spares: SpanQueue::new(QueueAdapter::NEW),
    spare_count: 0,
    unblocks: 0,
    mapped_bytes: 0,
    large_bytes: 0,
    peak_large_bytes: 0,
}));

#[inline]
pub fn lock() -> Guard<'static, Store> {
    STORE.lock()
}

pub fn across_fork(phase: fork::Phase) {
    STORE.across_fork(phase);
}

/// Locks the store with enough descriptors in hand to split spans. It may map, so no lock may be held.
#[inline]
pub fn lock_to_split() -> Option<Guard<'static, Store>> {
    let store = lock();
    if store.can_split() { Some(store) } else { add_spares(store) }
}

#[cold]
fn add_spares(store: Guard<'static, Store>) -> Option<Guard<'static, Store>> {
    #[derive(Default)]
    #[repr(align(64))]
    struct OwnLines(Span);

    drop(store);
    let batch: &[OwnLines; 8] = meta::leak(Default::default())?;
    let mut store = lock();
    batch.iter().for_each(|spare| store.recycle(&spare.0));
    Some(store)
}

/// A span that was free, and is now the caller's.
pub struct Taken {
    pub span: &'static Span,
    /// Outside this range it is all zeros.
    pub dirty: Extent,
}

/// Takes `length` bytes at a multiple of `alignment`, both whole slices. It releases no page.
pub fn take(length: usize, alignment: usize, purpose: Purpose) -> Option<Taken> {
    let mut store = lock_to_split()?;
    match search::find(&store.free, length, alignment, purpose) {
        search::Found::Free(range) => Some(store.hand_out(range, purpose)),
        short => {
            drop(store);
            grow::take_new(short, length, alignment, purpose)
        }
    }
}

impl Store {
    pub(super) fn can_split(&self) -> bool {
        self.spare_count >= SPARES_NEEDED
    }

    pub(super) fn describe(&mut self, extent: Extent, state: State) -> &'static Span {
        let span = self.spares.pop_back().expect("`lock_to_split` provides descriptors");
        self.spare_count -= 1;
        span.set_extent(extent);
        span.set_state(state);
        span.set_held(false);
        span
    }

    pub(super) fn recycle(&mut self, span: &'static Span) {
        span.set_state(State::InTransit);
        self.spares.push_back(span);
        self.spare_count += 1;
    }

    /// The spans that overlap a range, in order.
    pub fn spans_in(&self, mut range: Extent) -> impl Iterator<Item = &'static Span> {
        core::iter::from_fn(move || map::first_span_in(range).inspect(|span| range.start = span.extent().end))
    }

    pub(super) fn is_free(&self, range: Extent) -> bool {
        search::free_run_end(range.start, range.end, Purpose::Large) >= range.end
    }

    pub(super) fn hand_out(&mut self, range: Extent, purpose: Purpose) -> Taken {
        let taken = self.cut(range);
        taken.span.set_state(purpose.state());
        if purpose == Purpose::Large {
            self.count_large(range.len());
        }
        taken
    }

    pub(super) fn count_large(&mut self, added_bytes: usize) {
        self.large_bytes += added_bytes;
        self.peak_large_bytes = self.peak_large_bytes.max(self.large_bytes);
    }

    /// Makes one span, in transit, of a range that lies in one or more free spans.
    pub(super) fn cut(&mut self, range: Extent) -> Taken {
        let (mut dirty, mut held, mut reusable) = (None, false, None);
        let mut address = range.start;
        while address < range.end {
            let source = map::span_at(address).expect("the range is free");
            debug_assert!(source.state().is_free());
            let (whole, part) = (source.extent(), range.clip(source.extent()));
            if source.state() != State::Clean {
                dirty = Some(part.hull(dirty.unwrap_or(part)));
            }
            held |= source.state() == State::Held;
            if part == whole {
                self.free.remove(source);
                if part == range { reusable = Some(source) } else { self.recycle(source) }
            } else {
                self.cut_around(source, part);
            }
            address = part.end;
        }
        let span = reusable.unwrap_or_else(|| {
            let span = self.describe(range, State::InTransit);
            map::point(range, Some(span));
            span
        });
        span.set_state(State::InTransit);
        span.set_held(held);
        Taken { span, dirty: dirty.unwrap_or(Extent::at(range.start, 0)) }
    }

    /// Leaves the rest of `source` free. The longer side keeps the descriptor, and so its map entries.
    fn cut_around(&mut self, source: &'static Span, part: Extent) {
        let whole = source.extent();
        let (before, after) = (Extent { end: part.start, ..whole }, Extent { start: part.end, ..whole });
        let (longer, shorter) = if before.len() > after.len() { (before, after) } else { (after, before) };
        self.free.resize(source, longer);
        if !shorter.is_empty() {
            let rest = self.describe(shorter, source.state());
            rest.fate.set(source.fate.get());
            rest.freed_at.set(source.freed_at.get());
            map::point(shorter, Some(rest));
            self.free.insert(rest);
        }
    }

    /// Splits a large block, and returns its tail as another. Needs [`lock_to_split`].
    pub fn split_large(&mut self, span: &'static Span, length: usize) -> &'static Span {
        let tail = self.describe(Extent { start: span.start() + length, ..span.extent() }, State::Large);
        tail.set_held(span.is_held());
        span.set_extent(Extent::at(span.start(), length));
        map::point(tail.extent(), Some(tail));
        tail
    }

    /// Adds the free range behind a large block to it.
    pub(super) fn extend_large(&mut self, span: &'static Span, addition: Extent) {
        let taken = self.cut(addition).span;
        span.set_held(span.is_held() || taken.is_held());
        span.set_extent(span.extent().hull(addition));
        map::point(addition, Some(span));
        self.count_large(addition.len());
        self.recycle(taken);
    }

    /// Takes back a span in which no block is in use, as dirty or held memory to be kept for a while.
    pub fn give(&mut self, span: &'static Span, state: State, now: u64) -> &'static Span {
        self.give_with_fate(span, state, Fate::Kept, now)
    }

    /// Takes back a span, merges it with its like on both sides, and returns the result.
    pub(super) fn give_with_fate(&mut self, span: &'static Span, state: State, fate: Fate, now: u64) -> &'static Span {
        debug_assert!(state.is_free() && !span.state().is_free() && !span.is_queued());
        if span.block_size() != 0 || span.watch().is_some() {
            map::clear_tag(span);
            span.set_block_size(0);
            holder::drop_watch(span);
        }
        let given = span.extent();
        let like = |address| map::span_at(address).filter(|other| other.state() == state);
        let neighbours = [like(given.start.wrapping_sub(1)), like(given.end)];
        let merged = neighbours.iter().flatten().fold(given, |merged, other| merged.hull(other.extent()));
        // The longest part keeps its descriptor, so that the fewest map entries change.
        let keeper = neighbours.into_iter().flatten().fold(span, |a, b| if b.len() > a.len() { b } else { a });
        for part in neighbours.into_iter().flatten().chain([span]).filter(|&part| !core::ptr::eq(part, keeper)) {
            if part.state().is_free() {
                self.free.remove(part);
            }
            map::point(part.extent(), Some(keeper));
            self.recycle(part);
        }
        // A little that comes and goes must not keep a lot beside it young.
        if keeper.state().is_free() && fate == Fate::Kept && given.len() < merged.len() / 4 {
            self.free.resize(keeper, merged);
            return keeper;
        }
        if keeper.state().is_free() {
            self.free.remove(keeper);
        }
        keeper.set_extent(merged);
        keeper.set_state(state);
        keeper.fate.set(fate);
        keeper.freed_at.set(now);
        self.free.insert(keeper);
        keeper
    }

    /// Changes the state of a free span, and keeps its age.
    pub fn restate(&mut self, span: &'static Span, state: State) -> &'static Span {
        self.withdraw(span, State::InTransit);
        self.give_with_fate(span, state, span.fate.get(), span.freed_at.get())
    }

    /// Notes that the clean memory in a range is about to become resident. Needs [`lock_to_split`].
    pub fn make_dirty(&mut self, range: Extent, now: u64) {
        let mut rest = range;
        while let Some(span) = map::first_span_in(rest) {
            let part = rest.clip(span.extent());
            if span.state() == State::Clean && self.can_split() {
                let taken = self.cut(part).span;
                self.give(taken, State::Dirty, now);
            }
            rest.start = part.end;
        }
    }

    /// Takes a whole free span out of the index.
    pub fn withdraw(&mut self, span: &'static Span, state: State) {
        self.free.remove(span);
        span.set_state(state);
    }

    /// Tells the store that the holder may now agree to a release that it refused.
    pub fn unblock(&mut self) {
        self.unblocks += 1;
        self.make_due(Fate::Blocked);
    }

    pub(super) fn make_due(&mut self, fate: Fate) {
        while let Some(span) = self.free.oldest(fate) {
            self.free.remove(span);
            span.fate.set(Fate::Due);
            self.free.insert(span);
        }
    }

    /// Freed memory whose pages have not gone back.
    pub fn kept_bytes(&self) -> usize {
        [Fate::Kept, Fate::Due, Fate::Blocked].into_iter().map(|fate| self.free.bytes(fate)).sum()
    }
}
