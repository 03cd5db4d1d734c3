//! Which units of a chunk are free: a bit for each, under a tree that finds the lowest run of any length in logarithmic
//! time.

use core::cell::Cell;
use core::ops::Range;

const BITS: usize = u64::BITS as usize;

/// The runs of free units in a stretch: the one at its start, the one at its end, and the longest.
#[derive(Clone, Copy, Default)]
pub struct Runs {
    first: u32,
    last: u32,
    longest: u32,
}

impl Runs {
    fn in_word(word: u64) -> Self {
        let longest = runs_in(word).map(|run| run.len() as u32).max().unwrap_or(0);
        Self { first: word.trailing_ones(), last: word.leading_ones(), longest }
    }

    /// Of two stretches of `length` units each.
    fn joined(left: Self, right: Self, length: u32) -> Self {
        Self {
            first: left.first + if left.first == length { right.first } else { 0 },
            last: right.last + if right.last == length { left.last } else { 0 },
            longest: left.longest.max(right.longest).max(left.last + right.first),
        }
    }
}

pub struct FreeUnits {
    words: &'static [Cell<u64>],
    /// Node 1 is the root, the children of node `n` are `2n` and `2n + 1`, and the leaves stand for the words.
    tree: &'static [Cell<Runs>],
    count: Cell<usize>,
}

impl FreeUnits {
    /// Both are zeros: no unit is free. The words number a power of two, and the tree has twice as many nodes.
    pub fn new(words: &'static [Cell<u64>], tree: &'static [Cell<Runs>]) -> Self {
        debug_assert!(words.len().is_power_of_two() && tree.len() == 2 * words.len());
        Self { words, tree, count: Cell::new(0) }
    }

    pub fn count(&self) -> usize {
        self.count.get()
    }

    pub fn give(&self, units: Range<usize>) {
        self.count.set(self.count() + units.len());
        self.flip(units, false);
    }

    /// Takes the first `length` free units in a row whose start is `phase` short of a multiple of `alignment`.
    /// After `tries` runs that are long enough but badly placed, it looks only at those that cannot be.
    pub fn take(&self, length: usize, alignment: usize, phase: usize, mut tries: usize) -> Option<usize> {
        let aligned = |unit: usize| (unit + phase).next_multiple_of(alignment) - phase;
        let mut start = aligned(0);
        loop {
            let found = self.first_run(start, if tries > 0 { length } else { length + alignment - 1 })?;
            start = aligned(found);
            if start == found || tries == 0 {
                break;
            }
            tries -= 1;
        }
        self.count.set(self.count() - length);
        self.flip(start..start + length, true);
        Some(start)
    }

    /// The lowest unit, at `from` or later, that starts this many free ones.
    fn first_run(&self, from: usize, length: usize) -> Option<usize> {
        self.search(1, 0..self.words.len() * BITS, from, length, &mut 0)
    }

    /// `before` counts the free units that lead up to the node's, and is brought up to its end.
    fn search(
        &self,
        node: usize,
        units: Range<usize>,
        from: usize,
        length: usize,
        before: &mut usize,
    ) -> Option<usize> {
        let Runs { first, last, longest } = self.tree[node].get();
        if units.end <= from {
            return None;
        } else if units.start >= from && *before + first as usize >= length {
            return Some(units.start - *before);
        } else if units.start >= from && (longest as usize) < length {
            *before = last as usize + if last as usize == units.len() { *before } else { 0 };
            return None;
        }
        if units.len() == BITS {
            let word = self.words[units.start / BITS].get() & u64::MAX << from.saturating_sub(units.start);
            *before = word.leading_ones() as usize;
            return runs_in(word).find(|run| run.len() >= length).map(|run| units.start + run.start);
        }
        let middle = units.start + units.len() / 2;
        self.search(2 * node, units.start..middle, from, length, before)
            .or_else(|| self.search(2 * node + 1, middle..units.end, from, length, before))
    }

    fn flip(&self, units: Range<usize>, were_free: bool) {
        let from =
            |unit: usize, index: usize| u64::MAX.unbounded_shl(unit.saturating_sub(index * BITS).min(BITS) as u32);
        let (low, high, leaves) = (units.start / BITS, (units.end - 1) / BITS, self.words.len());
        for index in low..=high {
            let (word, mask) = (&self.words[index], from(units.start, index) & !from(units.end, index));
            debug_assert_eq!(word.get() & mask, if were_free { mask } else { 0 });
            word.set(word.get() ^ mask);
            self.tree[leaves + index].set(Runs::in_word(word.get()));
        }
        for level in 1..=leaves.ilog2() {
            for node in (leaves + low) >> level..=(leaves + high) >> level {
                let (left, right) = (self.tree[2 * node].get(), self.tree[2 * node + 1].get());
                self.tree[node].set(Runs::joined(left, right, u64::BITS << (level - 1)));
            }
        }
    }
}

/// The runs of set bits, the lowest first.
fn runs_in(mut word: u64) -> impl Iterator<Item = Range<usize>> {
    core::iter::from_fn(move || {
        let start = core::num::NonZeroU64::new(word)?.trailing_zeros();
        let end = start + (word >> start).trailing_ones();
        word &= u64::MAX.unbounded_shl(end);
        Some(start as usize..end as usize)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{vec, vec::Vec};

    #[test]
    fn takes_the_lowest_place_that_fits() {
        const UNITS: usize = 500;
        let units = FreeUnits::new(vec![Cell::new(0); 8].leak(), vec![Cell::default(); 16].leak());
        units.give(0..UNITS);
        let (mut is_free, mut taken) = ([true; UNITS], Vec::new());
        for step in 0..5000usize {
            let random = step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
            let (length, alignment) = (1 + random % 150 / (1 + step % 7), 1 << (random / 150 % 8));
            let phase = step % alignment;
            let fits =
                |&start: &usize| (start + phase) % alignment == 0 && !is_free[start..][..length].contains(&false);
            let expected = (0..=UNITS - length).find(fits);
            if let Some(start) = units.take(length, alignment, phase, step % 3) {
                assert!(fits(&start), "a hasty search takes only what fits");
                units.give(start..start + length);
            }
            assert_eq!(units.take(length, alignment, phase, usize::MAX), expected);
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
