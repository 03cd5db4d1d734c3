//! Which blocks of a small span are free.
//!
//! A bitmap rather than a list: freeing writes nothing to a block that may be cold, a double free
//! shows, and blocks are handed out again in address order, however they came back.

use super::MAX_BLOCKS;
use crate::os::{set_bits, set_bits_in};
use core::cell::Cell;

/// Under the lock of the span's thread heap.
#[repr(C)]
pub struct FreeBitmap {
    /// A bit for each word that is not zero.
    summary: Cell<u64>,
    words: [Cell<u64>; MAX_BLOCKS / 64],
}

impl Default for FreeBitmap {
    fn default() -> Self {
        Self { summary: Cell::new(0), words: [const { Cell::new(0) }; _] }
    }
}

impl FreeBitmap {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.summary.get() == 0
    }

    pub fn count(&self) -> usize {
        set_bits(self.summary.get()).map(|index| self.words[index].get().count_ones() as usize).sum()
    }

    /// False if the block was free already.
    #[inline(always)]
    #[must_use]
    pub fn insert(&self, block: usize) -> bool {
        let (index, bit) = (block % MAX_BLOCKS / 64, 1 << (block % 64));
        let before = self.words[index].get();
        self.words[index].set(before | bit);
        self.summary.set(self.summary.get() | 1 << index);
        before & bit == 0
    }

    /// Takes out the lowest blocks, at most `most`, and returns how many it has passed to `take`.
    #[inline(always)]
    pub fn take_lowest(&self, most: usize, mut take: impl FnMut(usize)) -> usize {
        let (mut summary, mut left) = (self.summary.get(), most);
        while summary != 0 && left != 0 {
            let index = summary.trailing_zeros() as usize;
            let mut word = self.words[index].get();
            while word != 0 && left != 0 {
                take(index * 64 + word.trailing_zeros() as usize);
                (word, left) = (word & (word - 1), left - 1);
            }
            self.words[index].set(word);
            summary &= summary - u64::from(word == 0);
        }
        self.summary.set(summary);
        most - left
    }

    /// Moves all of another's blocks here.
    pub fn absorb(&self, other: &Self) {
        self.summary.set(self.summary.get() | other.summary.get());
        for index in set_bits(other.summary.take()) {
            self.words[index].set(self.words[index].get() | other.words[index].take());
        }
    }

    /// Makes it the blocks under `count` that the other lacks.
    pub fn set_to_others(&self, other: &Self, count: usize) {
        self.summary.set(0);
        for (index, (word, lacking)) in self.words.iter().zip(&other.words).enumerate() {
            word.set(!lacking.get() & !u64::MAX.unbounded_shl(count.saturating_sub(index * 64) as u32));
            self.summary.set(self.summary.get() | u64::from(word.get() != 0) << index);
        }
    }

    /// Lowest first.
    pub fn blocks(&self) -> impl Iterator<Item = usize> {
        set_bits_in(self.words.iter().map(Cell::get))
    }

    /// The blocks under `count` that are not free, lowest first.
    pub fn others(&self, count: usize) -> impl Iterator<Item = usize> {
        set_bits_in(self.words.iter().map(|word| !word.get())).take_while(move |&block| block < count)
    }

    pub fn clear(&self) {
        let mut summary = self.summary.replace(0);
        while summary != 0 {
            self.words[summary.trailing_zeros() as usize].set(0);
            summary &= summary - 1;
        }
    }
}
