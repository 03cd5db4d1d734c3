//! A table with an entry for every slice of a 48-bit address space, found in two loads.

use super::{Extent, GIB, SLICE, meta};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

/// The address space that one leaf describes.
pub const LEAF_REACH: usize = 4 * GIB;
pub const LEAF_SLICES: usize = LEAF_REACH / SLICE;
/// The kernel maps nothing above this unless it is asked to.
pub const ADDRESS_LIMIT: usize = 1 << 48;

/// # Safety
/// All zeros must be a valid value.
pub unsafe trait Leaf: Sync + 'static {}

/// Leaves are made on demand, and never go away. All zeros is an empty table.
pub struct Radix<L> {
    /// Acquire and release publish a leaf's mapping.
    leaves: [AtomicPtr<L>; ADDRESS_LIMIT / LEAF_REACH],
}

/// Where an address's slice is within its leaf.
#[inline(always)]
pub const fn slice_index(address: usize) -> usize {
    address % LEAF_REACH / SLICE
}

impl<L: Leaf> Radix<L> {
    #[inline(always)]
    pub fn leaf(&self, address: usize) -> Option<&'static L> {
        (address < ADDRESS_LIMIT).then(|| self.leaf_of_low_bits(address))?
    }

    /// Saves the fast paths a branch: an address beyond the limit is taken for one below it.
    #[inline(always)]
    pub fn leaf_of_low_bits(&self, address: usize) -> Option<&'static L> {
        // SAFETY: an entry is null or a leaf, which lives for good.
        unsafe { self.leaves[address % ADDRESS_LIMIT / LEAF_REACH].load(Acquire).as_ref() }
    }

    /// Makes the leaves for a range. It may map, so no lock may be held.
    #[must_use]
    pub fn cover(&self, range: Extent) -> bool {
        range.end <= ADDRESS_LIMIT
            && range.steps(LEAF_REACH).all(|address| self.leaf(address).is_some() || self.add_leaf(address))
    }

    #[cold]
    fn add_leaf(&self, address: usize) -> bool {
        // SAFETY: `Leaf` promises that zeros are valid.
        let Some(leaf) = (unsafe { meta::leak_zeroed::<L>() }) else { return false };
        // Losing a race costs only untouched address space.
        self.install(address, leaf);
        true
    }

    /// Uses this leaf for an address, unless that has one.
    pub fn install(&self, address: usize, leaf: &'static L) -> bool {
        let entry = &self.leaves[address / LEAF_REACH];
        entry.compare_exchange(ptr::null_mut(), ptr::from_ref(leaf).cast_mut(), AcqRel, Acquire).is_ok()
    }

    /// Visits the slices of a range a leaf at a time, skipping those that have none.
    pub fn runs(&self, range: Extent, mut visit: impl FnMut(&'static L, core::ops::RangeInclusive<usize>)) {
        let mut start = range.start;
        while start < range.end {
            let end = range.end.min((start / LEAF_REACH + 1) * LEAF_REACH);
            if let Some(leaf) = self.leaf(start) {
                visit(leaf, slice_index(start)..=slice_index(end - 1));
            }
            start = end;
        }
    }
}
