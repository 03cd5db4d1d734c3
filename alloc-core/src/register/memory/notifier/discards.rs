//! The watched memory that has been discarded. When room is short it errs by holding too much.

use crate::os::Extent;

const CAPACITY: usize = 64;

pub struct Discards {
    /// The first `count` are in order, and apart. One more place serves while the set changes.
    ranges: [Extent; CAPACITY + 1],
    count: usize,
    heard: u64,
}

impl Discards {
    pub const NONE: Self = Self { ranges: [Extent::at(0, 0); _], count: 0, heard: 0 };

    /// How many insertions there have been.
    pub fn heard(&self) -> u64 {
        self.heard
    }

    /// The places of the ranges that overlap this one, or where it would go.
    fn places(&self, range: Extent) -> core::ops::Range<usize> {
        let ranges = &self.ranges[..self.count];
        ranges.partition_point(|old| old.end <= range.start)..ranges.partition_point(|old| old.start < range.end)
    }

    pub fn overlaps(&self, range: Extent) -> bool {
        !self.places(range).is_empty()
    }

    pub fn insert(&mut self, range: Extent) {
        self.heard += 1;
        let places = self.places(range);
        let merged = self.ranges[places.clone()].iter().copied().fold(range, Extent::hull);
        self.replace(places, &[merged]);
    }

    pub fn remove(&mut self, range: Extent) {
        let places = self.places(range);
        if let Some(hull) = self.ranges[places.clone()].iter().copied().reduce(Extent::hull) {
            self.replace(places, &[Extent { end: range.start, ..hull }, Extent { start: range.end, ..hull }]);
        }
    }

    fn replace(&mut self, places: core::ops::Range<usize>, new: &[Extent]) {
        let new = new.iter().filter(|range| !range.is_empty());
        let end = places.start + new.clone().count();
        self.ranges.copy_within(places.end..self.count, end);
        self.count = self.count + end - places.end;
        self.ranges[places.start..].iter_mut().zip(new).for_each(|(place, range)| *place = *range);
        let gap = |&left: &usize| self.ranges[left + 1].start - self.ranges[left].end;
        if let Some(left) = (self.count > CAPACITY).then(|| (0..CAPACITY).min_by_key(gap)).flatten() {
            self.replace(left..left + 2, &[self.ranges[left].hull(self.ranges[left + 1])]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_exact_while_it_has_room_and_never_forgets() {
        for (addresses, has_room) in [(CAPACITY, true), (40 * CAPACITY, false)] {
            let (mut discards, mut model) = (Discards::NONE, std::vec![false; addresses]);
            for step in 0..2000usize {
                let random = step.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
                let range = Extent::at(random % addresses, 1 + random / addresses % 9).clip(Extent::at(0, addresses));
                let inserts = random % 7 < 4;
                if inserts {
                    discards.insert(range)
                } else {
                    discards.remove(range)
                }
                model[range.start..range.end].fill(inserts);
                for (address, &is_discarded) in model.iter().enumerate().skip(step % 5).step_by(5) {
                    let is_held = discards.overlaps(Extent::at(address, 1));
                    assert!(if has_room { is_held == is_discarded } else { is_held || !is_discarded });
                }
            }
        }
    }
}
