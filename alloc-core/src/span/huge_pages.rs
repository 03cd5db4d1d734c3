//! Decides which new memory asks for transparent huge pages.
//!
//! They save most page faults and TLB misses, and turn one touched byte into 2 MiB. So the heap asks
//! while the program has touched a good part of the memory that it got last, and for a huge block only if
//! the program has already filled a good part of that much. Advice faults nothing in, so the first
//! touch still chooses the NUMA node.

use super::{HUGE, State, map, store};
use crate::os::pages::{self, HUGE_PAGE};
use crate::os::settings::HUGE_PAGES;
use crate::os::{Extent, Isolated, Lock, MIB, fork};

/// Below this many resident pages a process is small, and one huge page would show.
const SMALL_PROCESS_PAGES: usize = 192;

struct History {
    last_mapping: Extent,
    /// Whether the last memory that could be judged was mostly untouched.
    is_sparse: bool,
    /// How much the program is known to have filled at one time.
    proven_bytes: usize,
    discouraged: bool,
}

static HISTORY: Isolated<Lock<History>> = Isolated(Lock::new(History {
    last_mapping: Extent::at(0, 0),
    is_sparse: false,
    proven_bytes: 0,
    discouraged: false,
}));

pub fn across_fork(phase: fork::Phase) {
    HISTORY.across_fork(phase);
}

/// Stops asking by default. A device that is charged for whole huge pages calls this under a tight limit.
pub fn discourage() {
    HISTORY.lock().discouraged = true;
}

/// The bytes of a range that have been handed out, and an estimate of how many of those are resident.
/// `None` if there is too little to tell.
fn sample(range: Extent) -> Option<(usize, usize)> {
    const SAMPLES: usize = 8;
    let unused = map::span_at(range.end.wrapping_sub(1)).filter(|last| last.state() == State::Clean);
    let used = range.clip(Extent { start: 0, end: unused.map_or(range.end, |last| last.start()) });
    if used.len() < MIB / 2 {
        return None;
    }
    // An odd stride, so that blocks of a round size are not all sampled at their start.
    let stride = ((used.len() / SAMPLES / HUGE_PAGE) | 1) * HUGE_PAGE;
    let samples = (used.start..used.end).step_by(stride).map(|start| pages::sample_residency(Extent { start, ..used }));
    let (resident, seen) = samples.fold((0, 0), |sum, sample| (sum.0 + sample.0, sum.1 + sample.1));
    Some((used.len(), (used.len() * resident).checked_div(seen)?))
}

/// Judges the last mapping. `fresh` bytes of the heap are too new to count as filled.
fn learn(fresh: usize) {
    let last_mapping = core::mem::take(&mut HISTORY.lock().last_mapping);
    let Some((used, resident)) = sample(last_mapping) else { return };
    let in_use = store::lock().mapped_bytes.saturating_sub(fresh);
    let mut history = HISTORY.lock();
    history.is_sparse = resident < used / 3;
    history.proven_bytes = history.proven_bytes.max(in_use.min(history.proven_bytes + resident));
}

/// Looks at a range for the last time, before its pages go.
pub(super) fn before_release(range: Extent) {
    if HISTORY.lock().last_mapping.overlaps(range) {
        learn(0);
    }
}

/// Advises on a new mapping. `is_growth` says that `realloc` wants it, as for a buffer that is full.
pub(super) fn advise_new(mapping: Extent, is_growth: bool) {
    if HUGE_PAGES.is("off") {
        pages::advise_huge(mapping, false);
        return;
    }
    if HUGE_PAGES.is("on") || would_pay(mapping, is_growth) {
        if pages::advise_huge(mapping, true) {
            map::note_huge_advice(mapping);
        }
    } else if mapping.len() == HUGE_PAGE {
        // A kernel that uses huge pages unasked would give a small process one here.
        pages::advise_huge(mapping, false);
    }
}

fn would_pay(mapping: Extent, is_growth: bool) -> bool {
    learn(mapping.len());
    let mut history = HISTORY.lock();
    history.last_mapping = mapping;
    let is_credible = match mapping.len() {
        // Small blocks come here, of which a small process has one or two on each span.
        ..=HUGE_PAGE => history.proven_bytes >= SMALL_PROCESS_PAGES * pages::size(),
        length => length < (2 * HUGE).max(4 * history.proven_bytes),
    };
    !history.is_sparse && (is_growth || is_credible) && !history.discouraged
}
