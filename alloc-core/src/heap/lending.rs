//! When an array is served from a slightly larger class than its own, so that the heap need not grow.
//!
//! Arrays have many classes, and each would else have some free blocks that are of use to no other.

use super::classes::{CLASS_COUNT, CLASSES};
use super::span_lists::SpanLists;
use super::stagger;

/// A loan misses the fast path, so a busy class first gets this many spans of its own.
const OWN_SPANS: usize = 4;

/// The least class that can spare a block for `class`.
pub fn find_lender(lists: &SpanLists, class: usize, is_busy: bool) -> Option<usize> {
    let size = |class: usize| CLASSES[class].size as usize;
    if is_busy && lists.stock(class).spans() < OWN_SPANS {
        return None;
    }
    let can_spare = |&lender: &usize| {
        lists.stock(lender).free_bytes(lender) > 0
            // A request with an alignment counts on the alignment of its class's size.
            && size(lender).trailing_zeros() >= size(class).trailing_zeros()
            && !stagger::is_shunned(lender)
    };
    // The sizes fall again where the next family starts.
    let is_near = |&lender: &usize| (size(class)..=size(class) / 4 * 5).contains(&size(lender));
    (class + 1..CLASS_COUNT).take_while(is_near).find(can_spare)
}
