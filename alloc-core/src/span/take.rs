//! Takes a span from the store, and makes its pages ready for their new owner. No page is ever released here.

use super::descriptor::{Fate, Leftovers};
use super::policy::{self, Policy};
use super::request::{Placement, Purpose, is_little_slack};
use super::search::{self, Found};
use super::store::{self, Taken};
use super::{HUGE, Request, Span, State, background, decay, grow, holder, huge_pages, map};
use crate::os::pages::HUGE_PAGE;
use crate::os::{Extent, Isolated, attributes, clock};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// `None` if the heap would have to grow.
pub fn take_resident(request: &Request) -> Option<Taken> {
    let mut store = store::lock_to_split()?;
    let range = search::find_resident(&store.free, request)?;
    let taken = store.hand_out(range, request);
    drop(store);
    Some(prepare(taken, request))
}

pub fn take_any(request: &Request) -> Option<Taken> {
    let mut store = store::lock_to_split()?;
    let old_peak = store.peak_used_bytes;
    let taken = match search::find(&store.free, request) {
        Found::Free(range) => (store.hand_out(range, request), drop(store)).0,
        short => {
            drop(store);
            grow::take_new(short, request)?
        }
    };
    if request.length >= HUGE {
        give_up_passed_over(old_peak);
    }
    Some(prepare(taken, request))
}

/// A huge block that takes the heap to a new peak has found no use for the memory that is still kept, which would add
/// to that peak. As much as the peak has risen is to go back, if possible before the program has filled the block.
#[cold]
fn give_up_passed_over(old_peak: usize) {
    let (policy, mut store) = (Policy::current(), store::lock());
    let rise = store.peak_used_bytes - old_peak;
    if policy.follows_heap && store.make_due(Fate::Kept, rise) >= decay::NEGLIGIBLE {
        drop(store);
        decay::hasten();
        background::wake();
    }
}

pub(super) fn prepare(taken: Taken, request: &Request) -> Taken {
    let range = taken.span.extent();
    if request.length >= HUGE {
        grow::note_huge_block(range);
    }
    if request.length >= HUGE && !taken.is_new_mapping {
        taken.span.leftovers.set(Leftovers::Anything);
    }
    undo_leftovers(taken.span, range);
    Taken { bytes_ahead: choose_page_size(range, taken.dirty, taken.hole, request), ..taken }
}

/// glibc gives a huge block a mapping of its own, so nothing that a program sets on such pages reaches another block.
pub(super) fn reset_attributes(span: &Span) {
    span.leftovers.set(Leftovers::Anything);
    undo_leftovers(span, span.extent());
}

/// `range` is the part of the span that may have any.
#[inline]
pub(super) fn undo_leftovers(span: &Span, range: Extent) {
    let leftovers = span.leftovers.take();
    if leftovers == Leftovers::Anything {
        attributes::reset(range);
        huge_pages::withdraw(range);
    }
    match leftovers {
        Leftovers::None => {}
        _ if holder::stays_registered(range) => span.leftovers.set(Leftovers::ForkAdvice),
        _ => attributes::let_children_inherit(range),
    }
}

/// Whether huge pages would waste little here. A short span that happens to begin a huge page must not decide for all
/// those that follow it, so it is judged with the ones before it.
fn is_among_dense_spans(range: Extent, dirty: Extent, request: &Request) -> bool {
    /// The slack of the spans that have been cut from new memory since the last huge page began. Relaxed: it is a hint.
    static SLACK: Isolated<AtomicUsize> = Isolated(AtomicUsize::new(0));
    let is_dense = is_little_slack(request.slack, range.len());
    // A domain's large blocks get huge pages as they are registered. The rest of one that was begun here would count as
    // resident, and could be chosen over memory that is registered already.
    if dirty == range || (request.purpose == Purpose::Large && policy::program_registers()) {
        return is_dense;
    }
    let begins_page = range.start.next_multiple_of(HUGE_PAGE) < range.end;
    let before = if begins_page { SLACK.swap(0, Relaxed) } else { SLACK.fetch_add(request.slack, Relaxed) };
    is_dense || is_little_slack(before + request.slack, HUGE_PAGE)
}

/// Asks for the huge pages that start in the untouched end of a range that has just been handed out, and for those within
/// its `hole`, which lost their advice when they went back. Returns how far they reach beyond the range.
pub(super) fn choose_page_size(range: Extent, dirty: Extent, hole: Extent, request: &Request) -> usize {
    if dirty.is_empty() {
        huge_pages::await_decision(range.start);
    }
    if huge_pages::advise_by_rule(range) || !is_among_dense_spans(range, dirty, request) {
        return 0;
    }
    // One thread's touch would place what many threads are to share.
    if request.placement == Placement::Unplaced && request.length < HUGE {
        return 0;
    }
    let in_hole = Extent { start: hole.start.next_multiple_of(HUGE_PAGE), end: hole.end & !(HUGE_PAGE - 1) };
    if !in_hole.is_empty() {
        huge_pages::advise_on_credit(in_hole);
    }
    let start = if dirty.is_empty() { range.start } else { dirty.end }.next_multiple_of(HUGE_PAGE);
    let rest = Extent { start: range.end, end: range.end.next_multiple_of(HUGE_PAGE) };
    let is_clean = |span: &Span| span.state() == State::Clean && span.extent().contains(rest);
    // What lies behind a long or huge block is left for the next such block.
    let leaves_rest = request.length >= HUGE || grow::is_in_long_stretch(range.start);
    let takes_rest = !leaves_rest && map::span_at(rest.start).is_some_and(is_clean);
    let wanted = Extent { start, end: if takes_rest { rest.end } else { range.end & !(HUGE_PAGE - 1) } };
    if wanted.is_empty() || huge_pages::advise_on_credit(wanted).end <= range.end {
        return 0;
    }
    // The rest of the last page becomes resident with it, on this node: it is now the first to be used, or released.
    let now = clock::coarse();
    if let Some(mut store) = store::lock_to_split() {
        store.make_dirty(rest, now);
    }
    rest.len()
}
