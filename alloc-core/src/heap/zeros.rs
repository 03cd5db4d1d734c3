//! Clears and copies long blocks without making their untouched pages resident.
//!
//! Reading such a page costs no memory. A write would make it resident, and on this thread's NUMA node.

use super::classes::{LINE, PAGE};
use crate::os::{Extent, SLICE, pages};
use crate::span::huge_pages;

/// Splits a range of whole lines into runs of pages that are all zeros, and runs of pages that are not.
///
/// # Safety
/// The range stays readable, and no other thread writes it, while the result is in use.
unsafe fn runs(range: Extent) -> impl Iterator<Item = (Extent, bool)> {
    debug_assert!(range.is_empty() || range.round_out(LINE) == range);
    let page_at = move |address: usize| Extent { start: address, end: range.end.min((address | (PAGE - 1)) + 1) };
    let is_zero = |page: Extent| {
        // SAFETY: the caller's promise.
        let lines = unsafe { core::slice::from_raw_parts(page.as_ptr().cast::<[u64; LINE / 8]>(), page.len() / LINE) };
        lines.iter().all(|line| line.iter().fold(0, |bits, word| bits | word) == 0)
    };
    let mut rest = range;
    core::iter::from_fn(move || {
        let mut run = Some(page_at(rest.start)).filter(|first| !first.is_empty())?;
        let kind = is_zero(run);
        while run.end < rest.end && is_zero(page_at(run.end)) == kind {
            run.end = page_at(run.end).end;
        }
        rest.start = run.end;
        Some((run, kind))
    })
}

/// Zeroes a range of whole lines, and returns how many bytes it had to write.
///
/// # Safety
/// The range lies in a block that the caller has.
pub unsafe fn clear(range: Extent) -> usize {
    // SAFETY: the caller's promise.
    unsafe {
        let written = runs(range).filter(|&(_, is_zero)| !is_zero).map(|(run, _)| run);
        written.inspect(|run| run.as_ptr().write_bytes(0, run.len())).map(Extent::len).sum()
    }
}

/// Copies a range of whole lines to `target`, which is zeros outside `dirty`. Returns the bytes that were not zeros.
///
/// # Safety
/// Both lie in blocks that the caller has, and start on a line.
pub unsafe fn copy(source: Extent, target: usize, dirty: Extent) -> usize {
    let mut copied = 0;
    // SAFETY: the caller's promise.
    unsafe {
        for (run, is_zero) in runs(source) {
            let place = Extent::at(target + (run.start - source.start), run.len());
            if is_zero {
                clear(place.clip(dirty));
            } else {
                if place.len() - place.clip(dirty).len() >= SLICE {
                    huge_pages::advise_before_filling(place);
                    pages::populate(place);
                }
                run.as_ptr().copy_to_nonoverlapping(place.as_ptr(), run.len());
                copied += run.len();
            }
        }
    }
    copied
}
