//! Gives pages back: those that are old, those beyond the bound, or in a trim all that are free.
//!
//! Other libraries hook the calls that release pages, so nothing here runs inside `malloc`.

use super::descriptor::Fate;
use super::store::{self, Store};
use super::{Span, State, grow, holder, huge_pages, map};
use crate::os::settings::{self, DECAY, KEEP_BYTES};
use crate::os::{Extent, Isolated, MIB, SLICE, clock, limits, pages};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

const DEFAULT_KEEP: usize = 192 * MIB;
/// What is kept without a look at the limits, which a small process should not pay for.
const FREE_KEEP: usize = 2 * MIB;
/// Shorter free runs stay mapped, as each hole costs the process a mapping.
const DEFAULT_UNMAP_FROM: usize = 32 * MIB;

/// Relaxed: any value that was once computed will do.
struct Limits {
    are_read: AtomicBool,
    keep: AtomicUsize,
    unmap_from: AtomicUsize,
}

static LIMITS: Isolated<Limits> =
    Isolated(Limits { are_read: AtomicBool::new(false), keep: AtomicUsize::new(0), unmap_from: AtomicUsize::new(0) });

/// Has the limits read again before the next release.
pub(super) fn forget_limits() {
    LIMITS.are_read.store(false, Relaxed);
}

/// Call this before a large block is given back. It may read files, so no lock may be held.
#[inline]
pub fn expect_block(length: usize) {
    if length > FREE_KEEP {
        read_limits();
    }
}

#[inline]
fn read_limits() {
    if !LIMITS.are_read.load(Relaxed) {
        let share = limits::memory_share();
        let address_space = limits::address_space().into_iter().chain(limits::commit_share()).min();
        let unmap_from = address_space.map_or(usize::MAX, |limit| limit / 8192).clamp(MIB / 4, DEFAULT_UNMAP_FROM);
        let keep =
            (share / 16).min(address_space.map_or(usize::MAX, |limit| limit / 32)).clamp(FREE_KEEP, DEFAULT_KEEP);
        LIMITS.unmap_from.store(unmap_from, Relaxed);
        LIMITS.keep.store(keep, Relaxed);
        LIMITS.are_read.store(true, Relaxed);
    }
}

/// The settings and the time, read before the store is locked.
#[derive(Clone, Copy)]
pub struct Policy {
    pub now: u64,
    keep: usize,
    max_age: u64,
}

impl Policy {
    #[inline]
    pub fn current() -> Self {
        let keep = KEEP_BYTES.chosen().unwrap_or_else(|| LIMITS.keep.load(Relaxed).max(FREE_KEEP));
        // The background thread comes by every quarter of the decay time, and must not be late.
        let (keep, max_age) =
            if settings::pages_must_stay() { (usize::MAX, u64::MAX) } else { (keep, DECAY.get() / 4 * 3) };
        Self { now: clock::coarse(), keep, max_age }
    }

    pub fn is_old(&self, freed_at: u64) -> bool {
        self.now.saturating_sub(freed_at) >= self.max_age
    }
}

impl Store {
    /// Takes back a large block. One that is beyond the bound by itself goes back whole.
    pub fn give_large(&mut self, span: &'static Span, state: State, policy: &Policy) -> &'static Span {
        let fate = if span.len() > policy.keep { Fate::Due } else { Fate::Kept };
        self.give_with_fate(span, state, fate, policy.now)
    }

    /// Whether [`tidy`] has work to do.
    #[inline]
    pub fn has_surplus(&self, policy: &Policy) -> bool {
        self.free.bytes(Fate::Due) > 0
            || self.free.bytes(Fate::Kept) > policy.keep
            || self.free.oldest(Fate::Kept).is_some_and(|span| policy.is_old(span.freed_at.get()))
    }

    /// The next range to release, which lies in one free span.
    fn surplus(&self, policy: &Policy) -> Option<(&'static Span, Extent)> {
        let old = || self.free.oldest(Fate::Kept).filter(|span| policy.is_old(span.freed_at.get()));
        if let Some(span) = self.free.oldest(Fate::Due).or_else(old) {
            return Some((span, span.extent()));
        }
        // Go well below the bound, so that the next `free` need not come here.
        let excess = self.free.bytes(Fate::Kept).checked_sub(policy.keep).filter(|&excess| excess > 0)?;
        let span = self.free.oldest(Fate::Kept)?;
        let length = if self.can_split() { (excess + policy.keep / 8).next_multiple_of(SLICE) } else { span.len() };
        Some((span, Extent { start: span.extent().end - length.min(span.len()), ..span.extent() }))
    }
}

/// Releases what is old or beyond the bound.
pub fn tidy() {
    if !settings::pages_must_stay() && !pages::is_called_back() && store::lock().has_surplus(&Policy::current()) {
        release_surplus();
    }
}

/// Releases every free page that the holder allows, and returns how many bytes that was.
pub fn trim() -> usize {
    forget_limits();
    let mut store = store::lock();
    store.make_due(Fate::Kept);
    store.unblock();
    drop(store);
    let released = release_surplus();
    let next_long_run = || {
        let mut store = store::lock();
        let span = store.free.largest_first(State::Clean).next().filter(|span| is_worth_unmapping(span))?;
        store.withdraw(span, State::InTransit);
        Some(span)
    };
    while next_long_run().is_some_and(unmap_clean) {}
    released
}

fn release_surplus() -> usize {
    read_limits();
    let policy = Policy::current();
    let mut released = 0;
    // Bounded, since other threads may free as fast as this one releases.
    let mut allowance = store::lock().kept_bytes();
    while allowance > 0 {
        let mut store = store::lock_to_split().unwrap_or_else(store::lock);
        let Some((source, range)) = store.surplus(&policy) else { break };
        let (state, unblocks) = (source.state(), store.unblocks);
        let span = store.cut(range).span;
        drop(store);
        allowance = allowance.saturating_sub(range.len());
        if holder::may_release(range) && release_pages(span) {
            released += range.len();
        } else {
            let mut store = store::lock();
            let fate = if store.unblocks == unblocks { Fate::Blocked } else { Fate::Due };
            store.give_with_fate(span, state, fate, policy.now);
        }
    }
    released
}

fn is_worth_unmapping(span: &Span) -> bool {
    // An island would never grow to that length, and its going leaves no hole.
    let is_island = || [span.start() - 1, span.extent().end].into_iter().all(|beside| map::span_at(beside).is_none());
    span.len() >= LIMITS.unmap_from.load(Relaxed) || is_island()
}

/// False if the system refuses, as under `mlockall`; the span is then still the caller's.
fn release_pages(span: &'static Span) -> bool {
    huge_pages::before_release(span.extent());
    if is_worth_unmapping(span) && unmap(span) {
        return true;
    }
    // SAFETY: the span is in transit, so it is this thread's, and nothing holds it.
    if !unsafe { pages::discard(span.extent()) } {
        return unmap(span);
    }
    let mut store = store::lock();
    let merged = store.give(span, State::Clean, 0);
    if is_worth_unmapping(merged) {
        store.withdraw(merged, State::InTransit);
        drop(store);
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
    let mut store = store::lock();
    store.mapped_bytes -= range.len();
    store.recycle(span);
    grow::note_vacancy(range);
    true
}
