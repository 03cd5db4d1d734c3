//! A set of address ranges that may overlap, searched by overlap.
//!
//! There is one tree, ordered by start, for each power of two of length. Within a tree, whatever
//! overlaps a range starts at most that power before it.

use crate::os::Extent;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, intrusive_adapter};

/// A member's place in the set. The ends are relaxed: they change only under the set's lock.
#[derive(Default)]
pub struct Interval {
    link: RBTreeLink,
    start: AtomicUsize,
    end: AtomicUsize,
}

// SAFETY: the link is used only through `Intervals`, which needs `&mut` to change it.
unsafe impl Sync for Interval {}

impl Interval {
    pub fn extent(&self) -> Extent {
        Extent { start: self.start.load(Relaxed), end: self.end.load(Relaxed) }
    }

    fn key(&self) -> Key {
        (self.extent().start, core::ptr::from_ref(self).addr())
    }

    fn level(&self) -> usize {
        self.extent().len().ilog2() as usize
    }
}

type Key = (usize, usize);

intrusive_adapter!(ByStart = &'static Interval: Interval { link => RBTreeLink });

impl KeyAdapter<'_> for ByStart {
    type Key = Key;

    fn get_key(&self, interval: &Interval) -> Key {
        interval.key()
    }
}

/// # Safety
/// A field of type [`Interval`] lies at `OFFSET`.
pub unsafe trait Member: Sized + 'static {
    const OFFSET: usize;
}

fn interval_of<T: Member>(member: &'static T) -> &'static Interval {
    // SAFETY: `Member` promises the field. The provenance is exposed for the way back.
    unsafe { &*core::ptr::with_exposed_provenance(core::ptr::from_ref(member).expose_provenance() + T::OFFSET) }
}

pub struct Intervals<T> {
    levels: [RBTree<ByStart>; usize::BITS as usize],
    /// A bit for each level that is not empty.
    occupied: u64,
    members: core::marker::PhantomData<fn() -> T>,
}

/// A search that borrows nothing, so the set may change between its steps.
#[derive(Clone, Copy)]
pub struct Search {
    range: Extent,
    level: u32,
    last: Option<Key>,
}

impl Search {
    pub fn new(range: Extent) -> Self {
        Self { range, level: 0, last: None }
    }
}

impl<T: Member> Intervals<T> {
    pub const fn new() -> Self {
        Self { levels: [const { RBTree::new(ByStart::NEW) }; _], occupied: 0, members: core::marker::PhantomData }
    }

    pub fn insert(&mut self, member: &'static T, extent: Extent) {
        let interval = interval_of(member);
        interval.start.store(extent.start, Relaxed);
        interval.end.store(extent.end, Relaxed);
        self.occupied |= 1 << interval.level();
        self.levels[interval.level()].insert(interval);
    }

    /// # Safety
    /// The member is in this set.
    pub unsafe fn remove(&mut self, member: &'static T) {
        let interval = interval_of(member);
        let tree = &mut self.levels[interval.level()];
        // SAFETY: the caller's promise.
        unsafe { tree.cursor_mut_from_ptr(interval) }.remove();
        if tree.is_empty() {
            self.occupied &= !(1 << interval.level());
        }
    }

    pub fn next(&self, search: &mut Search) -> Option<&'static T> {
        loop {
            let skipped = self.occupied.checked_shr(search.level).filter(|&levels| levels != 0)?.trailing_zeros();
            if skipped > 0 {
                (search.level, search.last) = (search.level + skipped, None);
            }
            let earliest = (search.range.start.saturating_sub((1usize << search.level).saturating_mul(2)), 0);
            let from = search.last.as_ref().map_or(Bound::Included(&earliest), Bound::Excluded);
            let found = self.levels[search.level as usize]
                .range(from, Bound::<&Key>::Unbounded)
                .take_while(|interval| interval.extent().start < search.range.end)
                .find(|interval| interval.extent().overlaps(search.range));
            if let Some(interval) = found {
                search.last = Some(interval.key());
                // SAFETY: only `insert` adds intervals, each of which lies in a `T` that lives for good.
                return Some(unsafe {
                    &*core::ptr::with_exposed_provenance(core::ptr::from_ref(interval).addr() - T::OFFSET)
                });
            }
            (search.level, search.last) = (search.level + 1, None);
        }
    }

    pub fn overlapping(&self, range: Extent) -> impl Iterator<Item = &'static T> {
        let mut search = Search::new(range);
        core::iter::from_fn(move || self.next(&mut search))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{boxed::Box, vec::Vec};

    // SAFETY: it is its own field.
    unsafe impl Member for Interval {
        const OFFSET: usize = 0;
    }

    #[test]
    fn finds_exactly_what_overlaps() {
        let all_ranges = || (0..24).flat_map(|start| (1..20).map(move |length| Extent::at(start, length)));
        let mut set = Intervals::<Interval>::new();
        let mut members = Vec::new();
        for (number, range) in all_ranges().enumerate() {
            let member = &*Box::leak(Box::default());
            set.insert(member, range);
            match number % 3 == 0 || range.len() / 4 == 1 {
                // SAFETY: it was just inserted.
                true => unsafe { set.remove(member) },
                false => members.push(range),
            }
        }
        for range in all_ranges().chain([Extent::ALL, Extent::at(100, 1)]) {
            let mut found: Vec<_> = set.overlapping(range).map(Interval::extent).collect();
            found.sort_by_key(|extent| (extent.start, extent.end));
            assert_eq!(found, members.iter().copied().filter(|member| member.overlaps(range)).collect::<Vec<_>>());
        }
    }
}
