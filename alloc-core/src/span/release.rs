//! Gives pages back: those that are old, those beyond the bound, or in a trim all that are free.
//!
//! Other libraries hook the calls that release pages, so nothing here runs inside `malloc`.

use super::descriptor::Fate;
pub use super::policy::Policy;
use super::store::{self, Store};
use super::{HUGE, Span, State, canaries, decay, grow, holder, huge_pages, map, policy};
use crate::os::numa::Node;
use crate::os::{Extent, MIB, SLICE, pages, settings, touched};

impl Store {
    /// Takes back a large block. One that is beyond the bound by itself goes back whole.
    pub fn give_large(&mut self, span: &'static Span, state: State, policy: &Policy) -> &'static Span {
        let goes_back = state == State::Dirty && span.history.get().goes_back && policy.keep != usize::MAX;
        if span.len() < HUGE {
            self.longest_freed = self.longest_freed.max(span.len());
        }
        canaries::note(canaries::Sign::LargeFree);
        // Whatever held it has had its say.
        span.set_held(false);
        let fate = if goes_back || span.len() > policy.keep { Fate::Due } else { Fate::Kept };
        self.give_with_fate(span, state, fate, policy.now)
    }

    /// Takes back a span that has lain in a thread's cache since `freed_at`.
    pub fn give_cached(&mut self, span: &'static Span, policy: &Policy) {
        let fate = if policy.is_old(span.freed_at.get()) { Fate::Due } else { Fate::Kept };
        self.give_with_fate(span, State::Dirty, fate, span.freed_at.get());
    }

    /// Changes how much one thread's cache may keep from `had` to as much of `wanted` as the bound allows.
    pub fn regrant(&mut self, had: usize, wanted: usize, policy: &Policy) -> usize {
        self.granted_bytes -= had;
        let granted = wanted.min(policy.cache_budget().saturating_sub(self.granted_bytes));
        self.granted_bytes += granted;
        granted
    }

    pub fn granted_bytes(&self) -> usize {
        self.granted_bytes
    }

    /// The most that the store itself keeps.
    fn bound(&self, policy: &Policy) -> usize {
        // Memory that would take the heap far past its peak lies in holes that no request fits, so it is not worth keeping.
        let reusable = (self.peak_used_bytes / 4 * 5 + 8 * MIB).saturating_sub(self.used_bytes());
        // Free memory beyond what the process has resident was never touched, so reusing it saves no page fault.
        let scratch = (2 * self.longest_freed).max(8 * MIB);
        let warm = self.resident_bytes.saturating_add(self.free.large_only_bytes() + self.used_bytes() / 2 + scratch);
        let own_bound = if policy.follows_heap { reusable.min(warm) } else { usize::MAX };
        policy.keep.saturating_sub(self.granted_bytes).min(own_bound)
    }

    /// Whether [`tidy`] has work to do.
    #[inline]
    pub fn has_surplus(&self, policy: &Policy) -> bool {
        self.free.bytes(Fate::Due) > 0
            || self.free.bytes(Fate::Kept) > self.bound(policy)
            || self.free.oldest(Fate::Kept).is_some_and(|span| policy.is_old(span.freed_at.get()))
            || self.waiting.next_due(policy).is_some()
    }

    /// Has a small `free` soon do the releasing that the caller may not.
    pub fn report_surplus(&self, policy: &Policy) {
        if self.releasable_bytes() >= decay::NEGLIGIBLE && self.has_surplus(policy) {
            decay::hasten();
        }
    }

    fn releasable_bytes(&self) -> usize {
        self.free.bytes(Fate::Kept) + self.free.bytes(Fate::Due)
    }

    /// The next range to release, which lies in one free span.
    fn surplus(&self, policy: &Policy) -> Option<(&'static Span, Extent)> {
        let old = || self.free.oldest(Fate::Kept).filter(|span| policy.is_old(span.freed_at.get()));
        if let Some(span) = self.free.oldest(Fate::Due).or_else(old) {
            return Some((span, span.extent()));
        }
        // Go well below the bound, so that the next `free` need not come here.
        let bound = self.bound(policy);
        let excess = self.free.bytes(Fate::Kept).checked_sub(bound).filter(|&excess| excess > 0)?;
        let span = self.free.oldest(Fate::Kept)?;
        let length = if self.can_split() { (excess + bound / 8).next_multiple_of(SLICE) } else { span.len() };
        Some((span, Extent { start: span.extent().end - length.min(span.len()), ..span.extent() }))
    }
}

/// Releases what is old or beyond the bound.
pub fn tidy() {
    if !pages::is_called_back() {
        let policy = Policy::current();
        decay::collect_if_due(&policy);
        if !settings::pages_must_stay() && store::lock().has_surplus(&policy) {
            holder::shed(&policy);
            release_surplus();
        }
    }
}

/// The round that a small `free` makes when one is due. It releases pages only in a process with nothing registered:
/// libibverbs frees under a lock that deregistering takes, and the hooks of a cache that has regions may deregister.
#[cold]
pub fn tidy_in_small_free() {
    let policy = Policy::current();
    let is_worthwhile = || {
        let store = store::lock();
        store.releasable_bytes() >= decay::NEGLIGIBLE && store.has_surplus(&policy)
    };
    if !pages::is_called_back() && decay::collect_if_due(&policy) && is_worthwhile() && holder::is_idle() {
        tidy();
    }
}

/// Releases every free page that the holder allows, and returns how many bytes that was.
pub fn trim() -> usize {
    policy::forget_limits();
    let (shed, awaits_owners) = (holder::shed(&Policy::for_trim()), holder::awaits_owners());
    let mut store = store::lock();
    store.make_due(Fate::Kept, usize::MAX);
    // Otherwise each blocked span is due again once its obstacle has gone, and need not be looked at.
    if core::mem::take(&mut store.was_refused) || awaits_owners {
        store.unblock_all();
    }
    drop(store);
    let released = shed + release_surplus();
    let next_long_run = || {
        let mut store = store::lock();
        let span = store.free.largest_first(State::Clean, Node::HOME).next().filter(|span| is_worth_unmapping(span))?;
        store.withdraw(span, State::InTransit);
        Some(span)
    };
    while next_long_run().is_some_and(unmap_clean) {}
    released
}

fn release_surplus() -> usize {
    policy::read_limits();
    let policy = Policy::current();
    let mut released = 0;
    // Bounded, since other threads may free as fast as this one releases.
    let mut allowance = {
        let (resident, mut store) = (touched::resident_bytes(), store::lock());
        store.resident_bytes = if resident == 0 { usize::MAX } else { resident };
        store.kept_bytes()
    };
    while allowance > 0 {
        let mut store = store::lock_to_split().unwrap_or_else(store::lock);
        let Some((source, range)) = store.surplus(&policy) else { break };
        let (state, unblocks) = (source.state(), store.unblocks);
        let span = store.cut(range).span;
        drop(store);
        allowance = allowance.saturating_sub(range.len());
        holder::clear(range);
        released += release_around_obstacles(span, |kept| {
            let mut store = store::lock();
            // The obstacle may have gone since the holder named it.
            let fate = if store.unblocks == unblocks { Fate::Blocked } else { Fate::Due };
            store.give_with_fate(kept, state, fate, policy.now);
        });
    }
    // If this estimate is too low, the next release comes early, and reads the true figure.
    let mut store = store::lock();
    let resident = store.resident_bytes.saturating_sub(released);
    store.resident_bytes = resident;
    drop(store);
    if released >= decay::NEGLIGIBLE {
        huge_pages::call_in_credit(resident);
    }
    released
}

/// Releases the parts of a span in transit that nothing pins, and returns their bytes. `keep` takes each other part.
fn release_around_obstacles(span: &'static Span, keep: impl Fn(&'static Span)) -> usize {
    let mut released = 0;
    loop {
        let rest = span.extent();
        let (end, is_pinned) = match holder::first_obstacle(rest) {
            None => (rest.end, false),
            Some(obstacle) if obstacle.start > rest.start => (obstacle.start, false),
            Some(obstacle) => (obstacle.end, true),
        };
        let front = (end < rest.end).then(store::lock_to_split).flatten().map(|mut store| store.split_front(span, end));
        let (part, length) = (front.unwrap_or(span), end - rest.start);
        // Without a descriptor to split with, the whole rest stays.
        if !is_pinned && part.len() == length && release_pages(part) {
            released += length;
        } else {
            if !is_pinned || part.len() != length {
                store::lock().was_refused = true;
            }
            keep(part);
        }
        if front.is_none() {
            return released;
        }
    }
}

fn is_worth_unmapping(span: &Span) -> bool {
    // A span with no neighbours can never merge into a long one, and unmapping it splits no mapping.
    let is_island = || [span.start() - 1, span.extent().end].into_iter().all(|beside| map::span_at(beside).is_none());
    // Pages that a region keeps resident are best reused by the next large block, which a hole beside them would prevent.
    let follows_pinned = || {
        map::span_at(span.start() - 1)
            .is_some_and(|before| before.state().is_free() && before.fate.get() == Fate::Blocked)
    };
    (span.len() >= policy::unmap_from() && (policy::is_address_space_short() || !follows_pinned())) || is_island()
}

/// False if the system refuses, as under `mlockall`; the span is then still the caller's.
fn release_pages(span: &'static Span) -> bool {
    huge_pages::withdraw(span.extent());
    if is_worth_unmapping(span) && unmap(span) {
        return true;
    }
    // SAFETY: the span is in transit, so it is this thread's, and nothing holds it.
    if !unsafe { pages::discard(span.extent()) } {
        return unmap(span);
    }
    let (discarded, mut store) = (span.extent(), store::lock());
    let merged = store.give(span, State::Clean, 0);
    let (clean, is_to_be_unmapped) = (merged.extent(), is_worth_unmapping(merged));
    if is_to_be_unmapped {
        store.withdraw(merged, State::InTransit);
    }
    drop(store);
    huge_pages::forget(clean.clip(discarded.round_out(pages::HUGE_PAGE)));
    if is_to_be_unmapped {
        unmap_clean(merged);
    }
    true
}

fn unmap_clean(span: &'static Span) -> bool {
    let unmapped = holder::may_release(span.extent()) && unmap(span);
    if !unmapped {
        store::lock().give(span, State::Clean, 0);
    }
    unmapped
}

fn unmap(span: &'static Span) -> bool {
    let range = span.extent();
    // The entries go first, as the address may be someone else's the moment that it is unmapped.
    map::point(range, None);
    // SAFETY: the span is in transit, so it is this thread's, and nothing holds it.
    if !unsafe { pages::unmap(range) } {
        map::point(range, Some(span));
        return false;
    }
    let is_vacant = |end: Extent| map::first_span_in(end).is_none();
    let whole = range.round_out(pages::HUGE_PAGE);
    let start = if is_vacant(Extent { end: range.start, ..whole }) { whole.start } else { range.start };
    let end = if is_vacant(Extent { start: range.end, ..whole }) { whole.end } else { range.end };
    huge_pages::forget(Extent { start, end });
    let mut store = store::lock();
    store.mapped_bytes -= range.len();
    store.recycle(span);
    grow::note_vacancy(range);
    // A mapping is rounded up, and its clean end must not outlive the block for which it was made.
    let is_left_over = |other: &&Span| other.state() == State::Clean && is_worth_unmapping(other);
    let left_over = [range.start - 1, range.end].map(|beside| map::span_at(beside).filter(is_left_over));
    left_over.iter().flatten().for_each(|other| store.withdraw(other, State::InTransit));
    drop(store);
    left_over.into_iter().flatten().for_each(|other| _ = unmap_clean(other));
    true
}
