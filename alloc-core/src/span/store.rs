//! The one owner of all spans: splits them, hands them out, takes them back and merges them.
//!
//! Invariants, under the lock: spans do not overlap; each slice's map entry names its span; a free
//! span is in `FreeSpans`; and no two adjacent free spans are alike in state, node and being blocked.

use super::descriptor::{Fate, History, Leftovers};
use super::free_spans::FreeSpans;
use super::registered::Places;
use super::waiting::Waiting;
use super::{HUGE, QueueAdapter, Request, Span, SpanQueue, State, holder, map};
use crate::os::order::{Rank, Ranked};
use crate::os::{Extent, Guard, Isolated, Lock, SLICE, fork, meta, numa};

/// The most descriptors that one operation takes.
const SPARES_NEEDED: usize = 3;

pub struct Store {
    pub(super) free: FreeSpans,
    pub(super) waiting: Waiting,
    pub registered: Places,
    spares: SpanQueue,
    spare_count: usize,
    /// Counts calls of [`unblock`](Self::unblock), so that a refusal that is out of date is noticed.
    pub(super) unblocks: u64,
    /// Since the last trim, a span was blocked for a reason whose end nobody will report, such as `mlock`.
    pub(super) was_refused: bool,
    pub mapped_bytes: usize,
    /// The most that has been out of the store at one time.
    pub(super) peak_used_bytes: usize,
    /// What the process had in memory at the last release, or less; the maximum if it cannot tell.
    pub(super) resident_bytes: usize,
    /// The longest block under [`HUGE`] that has been freed. However sparse, it may be a buffer that comes and goes.
    pub(super) longest_freed: usize,
    /// What the threads' caches may keep, which counts against the bound on kept memory.
    pub(super) granted_bytes: usize,
    /// The sum of the spans' `inherited`.
    inherited_bytes: usize,
    /// How often the lock has been taken.
    pub acquisitions: u64,
}

impl Ranked for Store {
    const RANK: Rank = Rank::Store;
}

static STORE: Isolated<Lock<Store>> = Isolated(Lock::new(Store {
    free: FreeSpans::new(),
    registered: Places::new(),
    waiting: Waiting::new(),
    spares: SpanQueue::new(QueueAdapter::NEW),
    spare_count: 0,
    unblocks: 0,
    was_refused: false,
    mapped_bytes: 0,
    peak_used_bytes: 0,
    resident_bytes: 0,
    longest_freed: 0,
    granted_bytes: 0,
    inherited_bytes: 0,
    acquisitions: 0,
}));

#[inline]
pub fn lock() -> Guard<'static, Store> {
    let mut store = STORE.lock();
    store.acquisitions += 1;
    store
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
    /// The longest untouched part, but for one at the end, whose huge pages may reach beyond the span.
    pub(super) hole: Extent,
    /// How much free memory has become resident with it, as the rest of a huge page.
    pub bytes_ahead: usize,
    pub(super) is_new_mapping: bool,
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
        span.leftovers.set(Leftovers::None);
        span.history.set(History::default());
        span
    }

    pub(super) fn recycle(&mut self, span: &'static Span) {
        self.inherited_bytes -= span.inherited.take();
        span.set_state(State::InTransit);
        self.spares.push_back(span);
        self.spare_count += 1;
    }

    /// The spans that overlap a range, in order.
    pub fn spans_in(&self, mut range: Extent) -> impl Iterator<Item = &'static Span> {
        core::iter::from_fn(move || map::first_span_in(range).inspect(|span| range.start = span.extent().end))
    }

    pub(super) fn hand_out(&mut self, range: Extent, request: &Request) -> Taken {
        let taken = self.cut_to_use(range);
        let (span, was_fresh) = (taken.span, taken.dirty != range);
        span.set_payload(range);
        span.set_state(request.purpose.state());
        span.node.set(request.node);
        span.history.set(History { was_fresh, was_huge: range.len() >= HUGE, ..History::default() });
        taken
    }

    fn cut_to_use(&mut self, range: Extent) -> Taken {
        let is_from_huge = |source: &&Span| source.state() == State::Dirty && source.is_from_huge.get();
        let inherited = self.spans_in(range).filter(is_from_huge).map(|source| range.clip(source.extent()).len()).sum();
        let taken = self.cut(range);
        taken.span.inherited.set(inherited);
        self.inherited_bytes += inherited;
        self.peak_used_bytes = self.peak_used_bytes.max(self.used_bytes());
        taken
    }

    /// The bytes of the spans that are out of the store.
    pub(super) fn used_bytes(&self) -> usize {
        self.mapped_bytes - self.free.clean_bytes() - self.kept_bytes()
    }

    /// The bytes that all other spans in use have been given from huge blocks.
    pub(super) fn inherited_beside(&self, span: &Span) -> usize {
        self.inherited_bytes - span.inherited.get()
    }

    /// Makes one span, in transit, of a range that lies in one or more free spans.
    pub(super) fn cut(&mut self, range: Extent) -> Taken {
        let (mut dirty, mut held, mut leftovers, mut reusable) = (None, false, Leftovers::None, None);
        let node = map::span_at(range.start).map(|first| first.node.get()).unwrap_or_default();
        let (mut address, mut hole) = (range.start, Extent::default());
        while address < range.end {
            let source = map::span_at(address).expect("the range is free");
            debug_assert!(source.state().is_free());
            let (whole, part) = (source.extent(), range.clip(source.extent()));
            if source.state() != State::Clean {
                dirty = Some(part.hull(dirty.unwrap_or(part)));
            } else if part.end < range.end && part.len() > hole.len() {
                hole = part;
            }
            held |= source.state() == State::LargeOnly || source.is_held();
            leftovers = leftovers.max(source.leftovers.get());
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
        span.leftovers.set(leftovers);
        span.node.set(node);
        span.history.set(History::default());
        let dirty = dirty.unwrap_or(Extent::at(range.start, 0));
        Taken { span, dirty, hole, bytes_ahead: 0, is_new_mapping: false }
    }

    /// Leaves the rest of `source` free. The longer side keeps the descriptor, and so its map entries.
    fn cut_around(&mut self, source: &'static Span, part: Extent) {
        let whole = source.extent();
        let (before, after) = (Extent { end: part.start, ..whole }, Extent { start: part.end, ..whole });
        let (longer, shorter) = if before.len() > after.len() { (before, after) } else { (after, before) };
        self.free.resize(source, longer);
        if !shorter.is_empty() {
            let rest = self.describe(shorter, source.state());
            rest.set_held(source.is_held());
            rest.fate.set(source.fate.get());
            rest.freed_at.set(source.freed_at.get());
            rest.leftovers.set(source.leftovers.get());
            rest.node.set(source.node.get());
            rest.is_from_huge.set(source.is_from_huge.get());
            map::point(shorter, Some(rest));
            self.free.insert(rest);
        }
    }

    /// Splits a large block, and returns its tail as another. Needs [`lock_to_split`].
    pub fn split_large(&mut self, span: &'static Span, length: usize) -> &'static Span {
        let tail = self.describe(Extent { start: span.start() + length, ..span.extent() }, State::Large);
        tail.set_held(span.is_held());
        tail.set_payload(tail.extent());
        tail.node.set(span.node.get());
        tail.history.set(History { may_be_sparse: false, ..span.history.get() });
        tail.inherited.set(span.inherited.get().min(tail.len()));
        span.inherited.set(span.inherited.get() - tail.inherited.get());
        span.set_extent(Extent::at(span.start(), length));
        map::point(tail.extent(), Some(tail));
        tail
    }

    /// Cuts off the start of a span that is the caller's, and returns it in the same state. Needs [`lock_to_split`].
    pub fn split_front(&mut self, span: &'static Span, end: usize) -> &'static Span {
        let front = self.describe(Extent { end, ..span.extent() }, span.state());
        front.set_held(span.is_held());
        front.leftovers.set(span.leftovers.get());
        front.node.set(span.node.get());
        front.history.set(span.history.get());
        span.set_extent(Extent { start: end, ..span.extent() });
        map::point(front.extent(), Some(front));
        front
    }

    /// Adds the free range behind a large block to it, and returns its `dirty` part and its `hole`, as in [`Taken`].
    pub(super) fn extend_large(&mut self, span: &'static Span, addition: Extent) -> [Extent; 2] {
        let Taken { span: taken, dirty, hole, .. } = self.cut_to_use(addition);
        span.set_held(span.is_held() || taken.is_held());
        span.set_extent(span.extent().hull(addition));
        span.leftovers.set(span.leftovers.get().max(taken.leftovers.get()));
        span.inherited.set(span.inherited.get() + taken.inherited.take());
        let history = span.history.get();
        span.history.set(History { was_huge: history.was_huge || span.len() >= HUGE, has_grown: true, ..history });
        map::point(addition, Some(span));
        self.recycle(taken);
        [dirty, hole]
    }

    /// Takes back a span in which no block is in use, as free memory to be kept for a while.
    pub fn give(&mut self, span: &'static Span, state: State, now: u64) -> &'static Span {
        self.give_with_fate(span, state, Fate::Kept, now)
    }

    /// Takes back a span, merges it with its like on both sides, and returns the result.
    pub(super) fn give_with_fate(&mut self, span: &'static Span, state: State, fate: Fate, now: u64) -> &'static Span {
        debug_assert!(state.is_free() && !span.state().is_free() && !span.is_queued());
        if span.block_size() != 0 || span.holds().is_some() {
            map::clear_tag(span);
            span.set_block_size(0);
            holder::drop_table(span);
        }
        self.inherited_bytes -= span.inherited.take();
        span.is_from_huge.set(span.history.get().was_huge);
        span.set_held(span.is_held() && state == State::Dirty);
        let (given, node) = (span.extent(), span.node.get());
        let is_alike = |other: &&Span| other.merges_with(state, node, fate);
        let like = |address| map::span_at(address).filter(is_alike);
        let neighbours = [like(given.start.wrapping_sub(1)), like(given.end)];
        let merged = neighbours.iter().flatten().fold(given, |merged, other| merged.hull(other.extent()));
        // The longest part keeps its descriptor, so that the fewest map entries change.
        let keeper = neighbours.into_iter().flatten().fold(span, |a, b| if b.len() > a.len() { b } else { a });
        for part in neighbours.into_iter().flatten().chain([span]).filter(|&part| !core::ptr::eq(part, keeper)) {
            if part.state().is_free() {
                self.free.remove(part);
            }
            keeper.leftovers.set(keeper.leftovers.get().max(part.leftovers.get()));
            keeper.set_held(keeper.is_held() || part.is_held());
            map::point(part.extent(), Some(keeper));
            self.recycle(part);
        }
        // A long span keeps its age when a short one joins it. Else one block that is freed again and again would
        // keep all the memory around it from decaying.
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
                taken.node.set(numa::current());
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

    /// Tells the store that something which kept the pages of a range from leaving has gone.
    pub fn unblock(&mut self, range: Extent) {
        self.unblocks += 1;
        let mut rest = range.round_out(SLICE);
        while let Some(span) = map::first_span_in(rest) {
            let part = rest.clip(span.extent());
            if span.is_blocked() {
                let state = span.state();
                let unblocked = self.cut(if self.can_split() { part } else { span.extent() }).span;
                self.give_with_fate(unblocked, state, Fate::Due, 0);
            }
            rest.start = part.end;
        }
    }

    pub fn unblock_all(&mut self) {
        self.unblocks += 1;
        self.make_due(Fate::Blocked, usize::MAX);
    }

    /// Makes the oldest spans of a fate due, up to `most` bytes, and returns how many bytes that was.
    pub(super) fn make_due(&mut self, fate: Fate, most: usize) -> usize {
        let mut bytes = 0;
        while let Some(span) = self.free.oldest(fate).filter(|span| span.len() <= most - bytes) {
            bytes += span.len();
            let state = span.state();
            self.withdraw(span, State::InTransit);
            self.give_with_fate(span, state, Fate::Due, span.freed_at.get());
        }
        bytes
    }

    /// The free memory that would have gone back, but that something pins.
    pub fn blocked_bytes(&self) -> usize {
        self.free.bytes(Fate::Blocked)
    }

    /// Freed memory whose pages have not gone back, but for what the threads' caches have.
    pub fn kept_bytes(&self) -> usize {
        [Fate::Kept, Fate::Due, Fate::Blocked].into_iter().map(|fate| self.free.bytes(fate)).sum()
    }
}
