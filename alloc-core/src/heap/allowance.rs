//! How many blocks a thread's bins may hold.
//!
//! No other thread can reach a bin, so a thread that sleeps must not have much there. Each thread has an *allowance* of
//! bytes, which it earns by work, and from which it pays for its bins' limits.

use super::bin::Bin;
use super::classes::{CLASS_COUNT, CLASSES, SHORT_CLASSES};
use super::heap_pool::Links;
use super::span_lists::Stock;
use super::stagger;
use crate::os::{KIB, MIB, SLICE};
use core::cell::Cell;

const MOST_EARNED: usize = 512 * KIB;
/// A solver's work arrays need a span for each of their sizes. A thread that has a core may earn this by them, which takes
/// a quarter of a million slow calls.
const MOST_EARNED_BY_ARRAYS: usize = 2 * MIB;

/// Only its thread uses it. All zeros is none.
pub struct Allowance {
    unspent: Cell<usize>,
    earned: Cell<usize>,
    /// What has been paid for the bin of each class of arrays.
    slices_paid: [Cell<u8>; CLASS_COUNT - SHORT_CLASSES],
}

impl Allowance {
    #[inline]
    pub fn add(&self, bytes: usize) {
        self.unspent.set(self.unspent.get() + bytes);
    }

    #[inline]
    fn earn(&self, bytes: usize, most: usize) {
        let reward = bytes.min(most.saturating_sub(self.earned.get()));
        self.earned.set(self.earned.get() + reward);
        self.add(reward);
    }

    /// For a bin that is being filled or emptied: doubles its limit, as far as its class and the allowance go. A bin of
    /// arrays then needs [`fit_limit`](Self::fit_limit).
    #[inline]
    pub fn raise_limit(&self, bin: &Bin, class: usize, heap: &Links) {
        let (layout, limit) = (&CLASSES[class], bin.limit.get());
        let wanted = layout.max_bin_limit.min(limit + limit.max(layout.blocks_in_page));
        if class < SHORT_CLASSES {
            self.earn(64, MOST_EARNED);
            if wanted > limit {
                let budget = self.unspent.get() + cost_of(class, limit);
                bin.limit.set((budget / layout.size as usize + 1).min(wanted.into()) as u16);
                self.unspent.set(budget - cost_of(class, bin.limit.get()));
            }
            return;
        }
        bin.slow_paths.set(bin.slow_paths.get().wrapping_add(1));
        // Arrays have many classes, and each spare block is pages, so only a busy bin gets any.
        let is_busy = bin.slow_paths.get() == 0;
        if is_busy {
            self.earn(2 * KIB, if heap.has_core() { MOST_EARNED_BY_ARRAYS } else { MOST_EARNED });
        }
        if (is_busy || (limit == 0 && heap.is_early() && self.unspent.get() >= SLICE)) && !stagger::is_shunned(class) {
            bin.limit.set(wanted);
        }
    }

    /// Pays for an empty bin of arrays, or lowers its limit.
    ///
    /// A few arrays can keep all of their class's spans from other threads, so that is the price. But a bin that is far too
    /// small for the blocks in use will overflow, and so come here again, before its thread has freed them all. Other
    /// threads may free them instead, so only a few threads for each core get such a bin for nothing.
    pub fn fit_limit(&self, bin: &Bin, class: usize, stock: Stock, has_core: bool) {
        let in_use = stock.used_bytes(class) / CLASSES[class].size as usize;
        let unpaid_limit = if has_core { (in_use / 8).min(CLASSES[class].spare_blocks.into()) } else { 0 };
        self.refund(class);
        if usize::from(bin.limit.get()) > unpaid_limit {
            match (self.unspent.get().checked_sub(stock.bytes()), u8::try_from(stock.bytes() / SLICE)) {
                (Some(rest), Ok(slices)) => {
                    self.unspent.set(rest);
                    self.slices_paid[class - SHORT_CLASSES].set(slices);
                }
                _ => bin.limit.set(unpaid_limit as u16),
            }
        }
    }

    pub fn lower_limit(&self, bin: &Bin, class: usize, limit: u16) {
        let old = bin.limit.replace(limit.min(bin.limit.get()));
        if class < SHORT_CLASSES {
            self.add(cost_of(class, old) - cost_of(class, bin.limit.get()));
        } else if limit == 0 {
            self.refund(class);
        }
    }

    fn refund(&self, class: usize) {
        self.add(usize::from(self.slices_paid[class - SHORT_CLASSES].take()) * SLICE);
    }
}

/// The price of a short class's limit. The first block is free, since it keeps the class on its span, of which the thread
/// has touched little. The next span could be all resident.
#[inline]
fn cost_of(class: usize, limit: u16) -> usize {
    usize::from(limit.saturating_sub(1)) * CLASSES[class].size as usize
}
