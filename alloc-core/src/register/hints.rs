//! A domain's first way to a region: an entry for each slice of large blocks.

use super::region::Region;
use super::registry::Registry;
use crate::os::Extent;
use crate::os::pages::HUGE_PAGE;
use crate::os::radix::{self, LEAF_REACH, LEAF_SLICES, Radix, slice_index};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

#[repr(C)]
struct Leaf {
    /// Null, or an active region. Release and acquire publish only that the record exists.
    regions: [AtomicPtr<Region>; LEAF_SLICES],
    /// How many charged regions touch each huge page. Under the registry's lock, so relaxed.
    huge_page_users: [AtomicU32; LEAF_REACH / HUGE_PAGE],
}

// SAFETY: it has only atomics.
unsafe impl radix::Leaf for Leaf {}

/// A region to try for any address. All zeros is none. It is ordered as a leaf's entries are.
pub struct Hint(AtomicPtr<Region>);

impl Hint {
    /// It must be checked once it is leased.
    #[inline]
    pub fn get(&self) -> Option<&'static Region> {
        // SAFETY: null or a region's record, which lives for good.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn set(&self, _: &Registry, region: Option<&'static Region>) {
        self.0.store(region.map_or(ptr::null_mut(), |region| ptr::from_ref(region).cast_mut()), Release);
    }
}

/// All zeros is an empty table. Changes happen under the registry's lock.
pub struct Hints(Radix<Leaf>);

impl Hints {
    /// Makes room for a range. It may map, so no lock may be held. Without room there are no hints.
    pub fn prepare(&self, range: Extent) {
        let _ = self.0.cover(range);
    }

    /// A region to try. It must be checked once it is leased.
    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<&'static Region> {
        // SAFETY: an entry is null or a region's record, which lives for good.
        unsafe { self.0.leaf_of_low_bits(address)?.regions[slice_index(address)].load(Acquire).as_ref() }
    }

    fn each(&self, range: Extent, visit: impl Fn(&AtomicPtr<Region>)) {
        self.0.runs(range, |leaf, slices| leaf.regions[slices].iter().for_each(&visit));
    }

    /// Points the slices of a range at a region, except those that lead to one with other rights.
    pub fn offer(&self, _: &Registry, region: &'static Region, range: Extent) {
        self.each(range, |entry| {
            // SAFETY: as in `get`.
            if unsafe { entry.load(Relaxed).as_ref() }.is_none_or(|old| old.grants(region.access().bits())) {
                entry.store(ptr::from_ref(region).cast_mut(), Release);
            }
        });
    }

    pub fn withdraw(&self, _: &Registry, region: &Region) {
        self.each(region.extent(), |entry| {
            if ptr::eq(entry.load(Relaxed), region) {
                entry.store(ptr::null_mut(), Relaxed);
            }
        });
    }

    /// Counts a region in or out of a huge page. True if it is the first in, or the last out.
    pub fn share_huge_page(&self, _: &Registry, address: usize, joins: bool) -> bool {
        self.0.leaf(address).is_some_and(|leaf| {
            let users = &leaf.huge_page_users[address % LEAF_REACH / HUGE_PAGE];
            let before = users.load(Relaxed);
            users.store(if joins { before + 1 } else { before.saturating_sub(1) }, Relaxed);
            before == u32::from(!joins)
        })
    }
}
