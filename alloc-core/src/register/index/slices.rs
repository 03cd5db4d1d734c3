//! The slice index: a domain's shortest way to a region, with an entry for each slice of large blocks.
//!
//! Readers take no lock, and check a region once they have leased it. One thread writes at a time.

use crate::os::Extent;
use crate::os::pages::HUGE_PAGE;
use crate::os::radix::{self, LEAF_REACH, LEAF_SLICES, Radix, slice_index};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

/// A region to try, or as all zeros, none. Release and acquire publish only that the record exists.
pub struct Entry<R>(AtomicPtr<R>);

impl<R> Entry<R> {
    #[inline(always)]
    pub fn get(&self) -> Option<&'static R> {
        // SAFETY: null, or a record that lives for good.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn set(&self, region: &'static R) {
        self.0.store(ptr::from_ref(region).cast_mut(), Release);
    }

    pub fn withdraw(&self, region: &R) {
        if ptr::eq(self.0.load(Relaxed), region) {
            self.0.store(ptr::null_mut(), Relaxed);
        }
    }
}

#[repr(C)]
struct Leaf<R> {
    entries: [Entry<R>; LEAF_SLICES],
    /// How many regions are charged for each huge page. Relaxed: only the writer uses them.
    huge_page_users: [AtomicU32; LEAF_REACH / HUGE_PAGE],
}

// SAFETY: it has only atomics.
unsafe impl<R: 'static> radix::Leaf for Leaf<R> {}

/// All zeros is an empty index.
pub struct SliceIndex<R: 'static>(Radix<Leaf<R>>);

impl<R: 'static> SliceIndex<R> {
    /// Makes room for a range. It may map, so no lock may be held. Without room the range has no entries.
    pub fn prepare(&self, range: Extent) {
        let _ = self.0.cover(range);
    }

    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<&'static R> {
        self.0.leaf_of_low_bits(address)?.entries[slice_index(address)].get()
    }

    pub fn each(&self, range: Extent, visit: impl Fn(&Entry<R>)) {
        self.0.runs(range, |leaf, slices| leaf.entries[slices].iter().for_each(&visit));
    }

    /// Counts a region in or out of the huge pages that it touches. Returns the bytes of those for which it is the
    /// first in, or the last out.
    pub fn share_huge_pages(&self, range: Extent, joins: bool) -> usize {
        let changes_use = |&address: &usize| {
            self.0.leaf(address).is_some_and(|leaf| {
                let users = &leaf.huge_page_users[address % LEAF_REACH / HUGE_PAGE];
                let before = users.load(Relaxed);
                users.store(if joins { before + 1 } else { before.saturating_sub(1) }, Relaxed);
                before == u32::from(!joins)
            })
        };
        range.steps(HUGE_PAGE).filter(changes_use).count() * HUGE_PAGE
    }
}
