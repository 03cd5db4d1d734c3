//! Decides whether the pages of a large block that is being freed are worth keeping.
//!
//! Warm pages save their next owner the faults. But a sparse block has few, and the next `calloc` would read all of it
//! to find them; a sparse next owner holds them for nothing; and they lie on the NUMA nodes that their last owner chose.

use super::descriptor::Leftovers;
use super::{HUGE, Span, State, canaries, policy, store, take};
use crate::os::numa::{self, Node};
use crate::os::touched::Contents;
use crate::os::{Isolated, MIB, settings, touched};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

/// A shorter block is kept without a look at its pages. Threads do not share out such an array, and it is soon cleared.
pub const ALWAYS_KEPT_BELOW: usize = MIB;

/// Relaxed: these only steer a choice between two right answers.
struct Habits {
    /// The two longest spans under [`HUGE`] that have been freed, the longer first.
    longest_freed: [AtomicUsize; 2],
    /// For huge blocks from `malloc`, and for blocks from `calloc`: the last that was sampled had next to nothing in it.
    are_sparse: [AtomicBool; 2],
}

static HABITS: Isolated<Habits> = Isolated(Habits {
    longest_freed: [const { AtomicUsize::new(0) }; 2],
    are_sparse: [const { AtomicBool::new(false) }; 2],
});

/// Whether a block of this length is to arrive with none of its pages placed. Lengths that the program has freed twice
/// are taken for its temporaries. glibc draws the same line, with its moving threshold for `mmap`.
#[inline]
pub fn arrives_unplaced(length: usize) -> bool {
    numa::is_spread()
        && length >= ALWAYS_KEPT_BELOW
        && length > HABITS.longest_freed[1].load(Relaxed)
        && !settings::pages_must_stay()
}

#[inline]
pub fn is_likely_sparse(size: usize, is_from_calloc: bool) -> bool {
    (is_from_calloc || size >= HUGE) && HABITS.are_sparse[usize::from(is_from_calloc)].load(Relaxed)
}

/// For a large block that its owner has just given up. It sets the span's node, and `goes_back` in its history. No lock
/// may be held.
#[inline]
pub fn examine(span: &Span) {
    let history = span.history.get();
    if history.has_canaries {
        canaries::forget(span.extent());
    }
    if history.was_huge || numa::is_spread() || (history.may_be_sparse && span.len() >= ALWAYS_KEPT_BELOW) {
        examine_closely(span);
    }
}

/// For a block that `realloc` is about to free, having found `copied` of its first `length` bytes written. Each move of
/// a sparse block would else leave its few pages to another that has no use for them.
pub fn note_copy(span: &Span, length: usize, copied: usize) {
    if length >= ALWAYS_KEPT_BELOW / 4 && copied <= length / 4 && span.state() == State::Large && !span.is_held() {
        span.update_history(|history| history.goes_back = true);
    }
}

/// As [`examine`], for what `realloc` has cut off a block, which tells nothing about the program's habits.
pub fn examine_tail(tail: &Span) {
    if tail.history.get().has_canaries {
        canaries::forget(tail.extent());
    }
    if tail.history.get().was_huge {
        take::reset_attributes(tail);
    }
}

#[inline(never)]
fn examine_closely(span: &Span) {
    let history = span.history.get();
    // Registering has touched a held block's pages, and will touch them again.
    let is_wasted = || !span.is_held() && ((span.len() >= HUGE && !may_keep_huge(span)) || is_sparse(span));
    let goes_back = note_length(span.len()) || history.goes_back || is_wasted();
    span.update_history(|history| history.goes_back = goes_back);
    match history.was_huge {
        true if goes_back && span.len() >= HUGE && !span.is_held() => span.leftovers.set(Leftovers::Anything),
        true => take::reset_attributes(span),
        false => {}
    }
    if history.was_fresh && numa::is_spread() && !goes_back {
        // The thread that touched it first may not be the one that allocated it.
        span.node.set(numa::of_page(span.base()).unwrap_or(Node::HOME));
    }
}

/// Notes a span that is freed, and says whether the next of its length will still arrive unplaced.
fn note_length(length: usize) -> bool {
    let [longest, second] = &HABITS.longest_freed;
    if length < HUGE && arrives_unplaced(length) {
        second.fetch_max(longest.fetch_max(length, Relaxed).min(length), Relaxed);
    }
    arrives_unplaced(length)
}

/// Smaller blocks that reuse a huge block's pages may never touch them, and glibc would have unmapped those pages. So a
/// huge block is kept only while such inherited pages are under half of the resident memory.
fn may_keep_huge(span: &Span) -> bool {
    let inherited = store::lock().inherited_beside(span);
    inherited == 0 || 2 * inherited + span.len() <= touched::resident_bytes()
}

fn is_sparse(span: &Span) -> bool {
    let history = span.history.get();
    // A program that opens a domain is likely to register the next such block, which touches every page.
    let is_in_doubt =
        history.may_be_sparse || (history.was_fresh && span.len() >= HUGE && !policy::program_registers());
    if !is_in_doubt || span.len() < ALWAYS_KEPT_BELOW {
        return false;
    }
    // Scanning a page costs about a sixteenth of faulting one in. A habit needs less evidence than a first case.
    let samples = if is_likely_sparse(span.len(), history.may_be_sparse) { 4 } else { 16 };
    let is_sparse =
        touched::sample(span.payload(), samples).take_while(|&contents| contents != Contents::Data).count() == samples;
    HABITS.are_sparse[usize::from(history.may_be_sparse)].store(is_sparse, Relaxed);
    is_sparse
}
