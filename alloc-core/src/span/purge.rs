//! Gives back the free pages inside spans of small blocks that are still in use, as glibc's trim does within its heap.
//!
//! A domain may register a window that reaches over free blocks, and no page may leave from under it. So a purge begins
//! only in a process that has never had a domain, and no window is widened while one is running.

use super::{FreeBitmap, Span, holder, huge_pages};
use crate::os::{Extent, Isolated, pages, settings};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const FORBIDDEN: usize = 1;
const ONE_PURGE: usize = 2;

/// The flag, and the number of purges. Changes to one word have one order, so a purge and a domain cannot miss each other.
static STATE: Isolated<AtomicUsize> = Isolated(AtomicUsize::new(0));

/// Call this before a domain opens.
pub fn forbid() {
    STATE.fetch_or(FORBIDDEN, Relaxed);
}

/// Acquire: a purge that is seen to have ended has made its last system call.
pub fn is_running() -> bool {
    STATE.load(Acquire) >= ONE_PURGE
}

/// The right to purge.
pub struct Purge(());

impl Purge {
    pub fn begin() -> Option<Self> {
        let allowed = |state| (state & FORBIDDEN == 0 && !pages::is_called_back()).then_some(state + ONE_PURGE);
        STATE.fetch_update(Relaxed, Relaxed, allowed).ok().map(|_| Self(()))
    }

    /// As [`begin`](Self::begin), outside a trim. The reasons are those of [`tidy_in_small_free`](super::release::tidy_in_small_free).
    pub fn begin_unasked() -> Option<Self> {
        (!settings::pages_must_stay() && holder::is_idle()).then(Self::begin)?
    }

    /// Discards the whole pages that only these blocks lie on, and returns how many bytes that was. No lock may be held.
    ///
    /// # Safety
    /// The blocks are the caller's, and no other code has registered any of the span.
    pub unsafe fn discard(&self, span: &Span, blocks: &FreeBitmap) -> usize {
        let (page, count) = (pages::size(), usize::from(span.capacity.get()));
        let (mut start, mut discarded) = (span.start(), 0);
        let in_use = blocks.others(count).map(|number| span.block(number));
        huge_pages::withdraw(span.extent());
        for next in in_use.chain([Extent::at(span.extent().end, 0)]) {
            let gap = Extent { start: start.next_multiple_of(page), end: next.start / page * page };
            // SAFETY: the caller's promise.
            if !gap.is_empty() && unsafe { pages::discard(gap) } {
                discarded += gap.len();
            }
            start = next.end;
        }
        discarded
    }
}

impl Drop for Purge {
    fn drop(&mut self) {
        STATE.fetch_sub(ONE_PURGE, Release);
    }
}
