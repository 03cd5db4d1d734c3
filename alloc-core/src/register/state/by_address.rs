//! Every region, foreign ones too, by its addresses.
//!
//! There is a tree for each kind and standing. So a question such as "does anything here forbid reuse?" takes one
//! descent, however many regions of other sorts lie over the same bytes.

use super::region::{ByAddress, Region};
use crate::os::{Extent, set_bits};
use crate::register::index::{IntervalTree, Query};
use crate::register::types::{Kind, Kinds};

/// A region only ever moves toward the first of these, so a search in their order never meets it twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Retired,
    /// Retired while other code has it through a loose lease. It then counts as that code's own region.
    Lent,
    InService,
}

const STANDINGS: [Standing; 3] = [Standing::Retired, Standing::Lent, Standing::InService];
const TREES: usize = STANDINGS.len() * Kind::COUNT;
const _: () = assert!(TREES < u64::BITS as usize);

const fn tree_of(kind: Kind, standing: Standing) -> usize {
    standing as usize * Kind::COUNT + kind as usize
}

/// A set of pairs of a kind and a standing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Selection(u64);

impl Selection {
    pub const ALL: Self = Self::any(Kinds::ALL);

    pub const fn of(kinds: Kinds, standing: Standing) -> Self {
        Self(kinds.0 << (standing as usize * Kind::COUNT))
    }

    pub const fn in_service(kinds: Kinds) -> Self {
        Self::of(kinds, Standing::InService)
    }

    /// In any standing.
    pub const fn any(kinds: Kinds) -> Self {
        Self::in_service(kinds).or(Self::of(kinds, Standing::Lent)).or(Self::of(kinds, Standing::Retired))
    }

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub const fn has(self, kinds: Kinds) -> bool {
        self.0 & Self::any(kinds).0 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = (Kind, Standing)> {
        set_bits(self.0).map(|tree| (Kind::ALL[tree % Kind::COUNT], STANDINGS[tree / Kind::COUNT]))
    }
}

/// A search that borrows nothing, so regions may change between its steps.
#[derive(Clone, Copy)]
pub struct Search {
    /// The trees that are left, and the search in the first of them.
    trees: u64,
    current: Query,
    fresh: Query,
}

impl Search {
    pub fn overlapping(selection: Selection, range: Extent) -> Self {
        let (trees, range) = if range.is_empty() { (0, Extent::ALL) } else { (selection.0, range) };
        let query = Query::overlapping(0, range);
        Self { trees, current: query, fresh: query }
    }
}

pub struct RegionIndex {
    trees: [IntervalTree<ByAddress>; TREES],
    /// A bit for each tree that is not empty.
    occupied: u64,
}

impl RegionIndex {
    pub(super) const EMPTY: Self = Self { trees: [IntervalTree::EMPTY; _], occupied: 0 };

    pub(super) fn insert(&mut self, region: &'static Region, kind: Kind, standing: Standing, extent: Extent) {
        self.trees[tree_of(kind, standing)].insert(region, 0, extent);
        self.occupied |= 1 << tree_of(kind, standing);
    }

    pub(super) fn remove(&mut self, region: &'static Region, kind: Kind, standing: Standing) {
        let tree = &mut self.trees[tree_of(kind, standing)];
        tree.remove(region);
        self.occupied &= !(u64::from(tree.is_empty()) << tree_of(kind, standing));
    }

    pub fn is_empty(&self) -> bool {
        self.occupied == 0
    }

    pub fn next(&self, search: &mut Search) -> Option<&'static Region> {
        loop {
            let tree = set_bits(search.trees & self.occupied).next()?;
            if tree != search.trees.trailing_zeros() as usize {
                (search.trees, search.current) = (search.trees >> tree << tree, search.fresh);
            }
            if let Some(region) = self.trees[tree].next(&mut search.current) {
                return Some(region);
            }
            (search.trees, search.current) = (search.trees & !(1 << tree), search.fresh);
        }
    }

    /// As [`next`](Self::next), but in the order of addresses over all trees, so that a region whose standing changes
    /// between two steps is still met once.
    pub fn next_by_address(&self, search: &mut Search) -> Option<&'static Region> {
        let firsts = set_bits(search.trees & self.occupied).filter_map(|tree| {
            let mut query = search.current;
            self.trees[tree].next(&mut query).map(|region| (query, region))
        });
        let (query, region) = firsts.min_by_key(|(query, _)| query.position())?;
        search.current = query;
        Some(region)
    }

    pub fn search(&self, mut search: Search) -> impl Iterator<Item = &'static Region> {
        core::iter::from_fn(move || self.next(&mut search))
    }

    pub fn overlapping(&self, selection: Selection, range: Extent) -> impl Iterator<Item = &'static Region> {
        self.search(Search::overlapping(selection, range))
    }

    pub fn count(&self, selection: Selection, range: Extent) -> usize {
        let Search { trees, .. } = Search::overlapping(selection, range);
        set_bits(trees & self.occupied).map(|tree| self.trees[tree].count_overlapping(0, range)).sum()
    }

    /// Each tree's first region over a range.
    fn firsts(&self, selection: Selection, range: Extent) -> impl Iterator<Item = (usize, &'static Region)> {
        let Search { trees, fresh, .. } = Search::overlapping(selection, range);
        set_bits(trees & self.occupied).filter_map(move |tree| Some((tree, self.trees[tree].search(fresh).next()?)))
    }

    pub fn has_one_containing(&self, selection: Selection, range: Extent) -> bool {
        self.has_match(selection, Query::containing(0, range))
    }

    /// Whether a region starts within one range, and reaches at least to an end.
    pub fn has_one_from(&self, selection: Selection, starts: Extent, end: usize) -> bool {
        self.has_match(
            selection,
            Query::containing(0, Extent { start: starts.end - 1, end }).starting_from(starts.start),
        )
    }

    fn has_match(&self, selection: Selection, query: Query) -> bool {
        set_bits(selection.0 & self.occupied).any(|tree| self.trees[tree].search(query).next().is_some())
    }

    /// The sorts of region that overlap a range.
    pub fn present(&self, range: Extent) -> Selection {
        Selection(self.firsts(Selection::ALL, range).fold(0, |trees, (tree, _)| trees | 1 << tree))
    }

    /// Of the regions that overlap a range, the one that starts first.
    pub fn lowest(&self, selection: Selection, range: Extent) -> Option<&'static Region> {
        self.firsts(selection, range).map(|(_, region)| region).min_by_key(|region| region.extent().start)
    }

    pub(super) fn validate(&self) {
        for (index, tree) in self.trees.iter().enumerate() {
            assert_eq!(tree.validate() > 0, self.occupied >> index & 1 != 0, "a tree of regions is marked wrongly");
        }
    }
}
