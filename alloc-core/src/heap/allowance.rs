//! How many blocks a thread's bins may hold.
//!
//! No other thread can reach a bin, so a thread that sleeps must not have much there. Each thread has an *allowance* of
//! bytes, from which its bins' limits are raised. It earns that by work, and by the size of its data.

use super::bin::Bin;
use super::classes::{CLASSES, SHORT_CLASSES};
use super::stagger;
use crate::os::{KIB, MIB, SLICE};
use core::cell::Cell;

const MOST_FOR_WORK: usize = 512 * KIB;
const MOST_FOR_SIZE: usize = 4 * MIB;

/// Only its thread uses it. All zeros is none.
pub struct Allowance {
    unspent: Cell<usize>,
    earned_by_work: Cell<usize>,
    earned_by_size: Cell<usize>,
}

impl Allowance {
    #[inline]
    pub fn add(&self, bytes: usize) {
        self.unspent.set(self.unspent.get() + bytes);
    }

    #[inline]
    fn earn(&self, earned: &Cell<usize>, most: usize, bytes: usize) {
        let reward = bytes.min(most - earned.get());
        earned.set(earned.get() + reward);
        self.add(reward);
    }

    /// For a span that the heap takes from the store. Only a class with many blocks asks for a long one.
    pub fn note_span(&self, class: usize, length: usize) {
        if length > CLASSES[class].span_length(0) {
            self.earn(&self.earned_by_size, MOST_FOR_SIZE, length / 8);
        }
    }

    /// For a bin that is being filled or emptied: doubles its limit, as far as its class and the allowance go.
    #[inline]
    pub fn raise_limit(&self, bin: &Bin, class: usize, is_early_heap: bool) {
        let (layout, limit, is_array) = (&CLASSES[class], bin.limit.get(), class >= SHORT_CLASSES);
        self.earn(&self.earned_by_work, MOST_FOR_WORK, if is_array { 8 } else { 64 });
        bin.slow_paths.set(bin.slow_paths.get().wrapping_add(1));
        // Arrays have many classes, and each spare block is pages, so only a busy bin gets any.
        let is_busy = bin.slow_paths.get() == 0;
        let is_deserving = !is_array || ((is_busy || (limit == 0 && is_early_heap)) && !stagger::is_shunned(class));
        if is_deserving && limit < layout.max_bin_limit {
            let budget = self.unspent.get() + cost_of(class, limit);
            let wanted = layout.max_bin_limit.min(limit + limit.max(layout.blocks_in_page));
            let raised = (budget / layout.size as usize + usize::from(!is_array)).min(wanted.into()) as u16;
            if let Some(rest) = budget.checked_sub(cost_of(class, raised)) {
                self.unspent.set(rest);
                bin.limit.set(raised);
            }
        }
    }

    pub fn lower_limit(&self, bin: &Bin, class: usize, limit: u16) {
        let old = bin.limit.replace(limit.min(bin.limit.get()));
        self.add(cost_of(class, old) - cost_of(class, bin.limit.get()));
    }
}

/// What a bin's limit takes of the allowance.
#[inline]
fn cost_of(class: usize, limit: u16) -> usize {
    let size = CLASSES[class].size as usize;
    match usize::from(limit) {
        0 => 0,
        // The first block keeps the class on its span, of which it has touched little. The next could be all resident.
        blocks if class < SHORT_CLASSES => (blocks - 1) * size,
        // Even one array keeps a span that may be resident.
        blocks => (blocks * size).max(SLICE),
    }
}
