//! When a request is served from a larger class than its own, so that the heap need not grow.
//!
//! A span's free blocks are of use to one class only. That wastes memory in two ways. A few survivors keep whole spans for
//! a class that the program has turned away from. And arrays have many classes, each with some free blocks of its own.

use super::classes::{CLASS_COUNT, CLASSES, SHORT_CLASSES};
use super::span_lists::SpanLists;
use super::stagger;
use crate::os::KIB;

/// A loan misses the fast path, so a busy class first gets this many spans of its own.
const OWN_SPANS: usize = 4;

/// The least class that can spare a block for `class`.
pub fn find_lender(lists: &SpanLists, class: usize, is_busy: bool) -> Option<usize> {
    let size = |class: usize| CLASSES[class].size as usize;
    let is_short = class < SHORT_CLASSES;
    if (is_short || is_busy) && lists.stock(class).spans() < OWN_SPANS {
        return None;
    }
    let (end, largest) = if is_short { (SHORT_CLASSES, 8 * size(class)) } else { (CLASS_COUNT, size(class) / 4 * 5) };
    let can_spare = |&lender: &usize| {
        let stock = lists.stock(lender);
        // A short block that is lent may be eight times too long, so a class lends only when much of it lies free.
        let least = if is_short { (stock.bytes() / 8).max(256 * KIB) } else { 1 };
        stock.free_bytes(lender) >= least
            // A request with an alignment counts on the alignment of its class's size.
            && size(lender).trailing_zeros() >= size(class).trailing_zeros()
            && !stagger::is_shunned(lender)
    };
    // The sizes fall again where the next family starts.
    (class + 1..end).take_while(|&lender| (size(class)..=largest).contains(&size(lender))).find(can_spare)
}
