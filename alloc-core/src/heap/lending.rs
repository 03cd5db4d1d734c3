//! When an array is served from a slightly larger class than its own, so that the heap need not grow.
//!
//! Arrays have many classes, and each would else have some free blocks that are of use to no other.

use super::block::Block;
use super::classes::{CLASS_COUNT, CLASSES};
use super::span_lists::SpanLists;
use super::stagger;
use super::thread_heap::Bins;

/// A loan misses the fast path, so a busy class first gets this many spans of its own.
const OWN_SPANS: usize = 4;

/// The least class that may serve `class`, and has what it takes.
#[inline(always)]
fn least_lender(class: usize, has_block: impl Fn(usize) -> bool) -> Option<usize> {
    let size = |class: usize| CLASSES[class].size as usize;
    // The sizes fall again where the next family starts.
    let is_near = |&lender: &usize| (size(class)..=size(class) / 4 * 5).contains(&size(lender));
    // A request with an alignment counts on the alignment of its class's size.
    let suits = |lender| size(lender).trailing_zeros() >= size(class).trailing_zeros() && !stagger::is_shunned(lender);
    (class + 1..CLASS_COUNT).take_while(is_near).find(|&lender| has_block(lender) && suits(lender))
}

/// For a class that has no bin of its own: a thread can pay for only a few of the many that its arrays may pass through.
#[inline]
pub fn from_bins(bins: &Bins, class: usize) -> Option<Block> {
    bins.for_class(least_lender(class, |lender| !bins.for_class(lender).is_empty())?).pop()
}

/// A class whose spans can spare a block.
pub fn find_lender(lists: &SpanLists, class: usize, is_busy: bool) -> Option<usize> {
    let deserves_own_span = is_busy && lists.stock(class).spans() < OWN_SPANS;
    (!deserves_own_span).then(|| least_lender(class, |lender| lists.last_with_room(lender).is_some()))?
}
