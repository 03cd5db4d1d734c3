//! Which units of a chunk are free: a bit for each, searched from the lowest address.

use core::cell::Cell;
use core::ops::Range;

const BITS: usize = u64::BITS as usize;

pub struct FreeUnits {
    words: &'static [Cell<u64>],
    /// No unit outside this range is free.
    bounds: Cell<(usize, usize)>,
    count: Cell<usize>,
}

impl FreeUnits {
    /// The words are zeros: no unit is free.
    pub fn new(words: &'static [Cell<u64>]) -> Self {
        Self { words, bounds: Cell::new((0, 0)), count: Cell::new(0) }
    }

    pub fn count(&self) -> usize {
        self.count.get()
    }

    pub fn give(&self, units: Range<usize>) {
        let (low, high) = self.bounds.get();
        self.bounds.set((low.min(units.start), high.max(units.end)));
        self.count.set(self.count() + units.len());
        self.flip(units, false);
    }

    /// Takes the first `length` free units in a row whose start is `phase` short of a multiple of `alignment`.
    pub fn take(&self, length: usize, alignment: usize, phase: usize) -> Option<usize> {
        let (low, high) = Some(self.bounds.get()).filter(|_| length <= self.count())?;
        let mut from = self.first(true, low..high)?;
        self.bounds.set((from, high));
        loop {
            let start = (from + phase).next_multiple_of(alignment) - phase;
            let wanted = Some(start..start + length).filter(|wanted| wanted.end <= high)?;
            let Some(obstacle) = self.first(false, wanted.clone()) else {
                self.count.set(self.count() - length);
                self.flip(wanted, true);
                return Some(start);
            };
            from = self.first(true, obstacle..high)?;
        }
    }

    /// The first unit in a range that is free, or that is not.
    fn first(&self, free: bool, units: Range<usize>) -> Option<usize> {
        masks(units).find_map(|(index, mask)| {
            let word = self.words[index].get();
            let found = mask & if free { word } else { !word };
            (found != 0).then(|| index * BITS + found.trailing_zeros() as usize)
        })
    }

    fn flip(&self, units: Range<usize>, were_free: bool) {
        for (index, mask) in masks(units) {
            let word = &self.words[index];
            debug_assert_eq!(word.get() & mask, if were_free { mask } else { 0 });
            word.set(word.get() ^ mask);
        }
    }
}

/// Each word that a range touches, and the range's bits in it.
fn masks(units: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let from = |unit: usize, index: usize| u64::MAX.unbounded_shl(unit.saturating_sub(index * BITS).min(BITS) as u32);
    (units.start / BITS..units.end.div_ceil(BITS))
        .map(move |index| (index, from(units.start, index) & !from(units.end, index)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{vec, vec::Vec};

    #[test]
    fn takes_the_lowest_place_that_fits() {
        const UNITS: usize = 500;
        let units = FreeUnits::new(vec![Cell::new(0); UNITS.div_ceil(BITS)].leak());
        units.give(0..UNITS);
        let (mut is_free, mut taken) = ([true; UNITS], Vec::new());
        for step in 0..5000usize {
            let random = step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            let (length, alignment) = (1 + random % 150 / (1 + step % 7), 1 << (random / 150 % 8));
            let phase = step % alignment;
            let fits =
                |&start: &usize| (start + phase) % alignment == 0 && !is_free[start..][..length].contains(&false);
            let expected = (0..=UNITS - length).find(fits);
            assert_eq!(units.take(length, alignment, phase), expected);
            if let Some(start) = expected {
                is_free[start..][..length].fill(false);
                taken.push(start..start + length);
            } else if !taken.is_empty() {
                let given = taken.swap_remove(random % taken.len());
                is_free[given.clone()].fill(true);
                units.give(given);
            }
            assert_eq!(units.count(), is_free.iter().filter(|&&free| free).count());
        }
    }
}
