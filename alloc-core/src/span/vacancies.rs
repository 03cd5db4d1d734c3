//! Which blocks of a small span are free.
//!
//! A bitmap rather than a list: freeing writes nothing to a block that may be cold, a double free
//! shows, and blocks are handed out again in address order, however they came back.

use super::MAX_BLOCKS;
use core::cell::Cell;

/// Only the span's owner uses it. A block's place is its offset, shifted to fit.
#[repr(C)]
pub struct Vacancies {
    /// A bit for each word that is not zero.
    summary: Cell<u64>,
    words: [Cell<u64>; MAX_BLOCKS / 64],
}

impl Default for Vacancies {
    fn default() -> Self {
        Self { summary: Cell::new(0), words: [const { Cell::new(0) }; _] }
    }
}

impl Vacancies {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.summary.get() == 0
    }

    /// False if the place was vacant already.
    #[inline(always)]
    #[must_use]
    pub fn insert(&self, place: usize) -> bool {
        let (index, bit) = (place % MAX_BLOCKS / 64, 1 << (place % 64));
        let before = self.words[index].get();
        self.words[index].set(before | bit);
        self.summary.set(self.summary.get() | 1 << index);
        before & bit == 0
    }

    /// Takes the lowest word that has any place: its first place, and its bits.
    #[inline(always)]
    pub fn take_word(&self) -> Option<(usize, u64)> {
        let summary = core::num::NonZeroU64::new(self.summary.get())?;
        let index = summary.trailing_zeros() as usize;
        self.summary.set(summary.get() & (summary.get() - 1));
        Some((index * 64, self.words[index].replace(0)))
    }

    pub fn clear(&self) {
        while self.take_word().is_some() {}
    }
}
