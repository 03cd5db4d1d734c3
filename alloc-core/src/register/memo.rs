//! A domain's second way to a region: a hash table, for what an entry a slice cannot tell apart.
//!
//! Readers take no lock and trust nothing: a region that they find is checked once it is leased.
//! So nothing is ever deleted; an entry whose region has gone is overwritten in time.

use super::region::Region;
use super::registry::Registry;
use crate::os::meta;
use core::alloc::Layout;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

/// An entry lies within this many places of its key's home.
const REACH: usize = 16;
const FIRST_CAPACITY: usize = 256;

/// Release and acquire publish only that the record exists; a torn entry fails its check.
struct Entry {
    address: AtomicUsize,
    region: AtomicPtr<Region>,
}

impl Entry {
    #[inline]
    fn region(&self) -> Option<&'static Region> {
        // SAFETY: null or a region's record, which lives for good.
        unsafe { self.region.load(Acquire).as_ref() }
    }
}

/// Tables are never freed, as a reader may still be in one. Each is twice the last, so little is lost.
#[derive(Clone, Copy)]
pub struct Table {
    entries: &'static [Entry],
    shift: u32,
}

impl Table {
    fn new(capacity: usize) -> Option<&'static Self> {
        let length = capacity + REACH;
        let memory = meta::zeroed(Layout::array::<Entry>(length).ok()?)?;
        // SAFETY: the memory is ours for good, and zeros are empty entries.
        let entries = unsafe { core::slice::from_raw_parts(memory.cast().as_ptr(), length) };
        meta::leak(Self { entries, shift: usize::BITS - capacity.ilog2() })
    }

    fn capacity(&self) -> usize {
        self.entries.len() - REACH
    }

    #[inline]
    fn near(&self, address: usize) -> &'static [Entry] {
        // Blocks and slices come at regular strides, which one multiplication spreads badly.
        let mixed = address.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let home = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> self.shift;
        &self.entries[home..home + REACH]
    }
}

#[derive(Default)]
pub struct Memo {
    /// Release and acquire publish the table.
    table: AtomicPtr<Table>,
    /// Relaxed: it is only a request for a larger table.
    is_crowded: AtomicBool,
}

impl Memo {
    #[inline]
    fn table(&self) -> Option<&'static Table> {
        // SAFETY: null or a table, which lives for good.
        unsafe { self.table.load(Acquire).as_ref() }
    }

    /// The regions to try for a key.
    #[inline]
    pub fn candidates(&self, address: usize) -> impl Iterator<Item = &'static Region> {
        let mut near = self.table().map_or(&[][..], |table| table.near(address)).iter();
        core::iter::from_fn(move || {
            loop {
                let entry = near.next()?;
                let region = entry.region()?;
                if entry.address.load(Relaxed) == address {
                    return Some(region);
                }
            }
        })
    }

    /// A larger table, if one is needed for this many regions. It may map, so no lock may be held.
    pub fn prepare(&self, regions: usize) -> Option<&'static Table> {
        match self.table() {
            None => Table::new(FIRST_CAPACITY),
            Some(table) if self.is_crowded.load(Relaxed) || 4 * regions > table.capacity() => {
                Table::new(2 * table.capacity())
            }
            Some(_) => None,
        }
    }

    /// Moves the entries that `is_live` accepts into a table from [`prepare`](Self::prepare).
    pub fn grow(&self, _: &Registry, larger: &'static Table, is_live: impl Fn(usize, &'static Region) -> bool) {
        let old = self.table();
        if old.is_some_and(|old| old.capacity() >= larger.capacity()) {
            return;
        }
        self.is_crowded.store(false, Relaxed);
        for entry in old.map_or(&[][..], |old| old.entries) {
            let address = entry.address.load(Relaxed);
            if let Some(region) = entry.region().filter(|region| is_live(address, region)) {
                self.put(larger, address, region, &|_, _| true);
            }
        }
        self.table.store(ptr::from_ref(larger).cast_mut(), Release);
    }

    pub fn insert(
        &self,
        _: &Registry,
        address: usize,
        region: &'static Region,
        is_live: impl Fn(usize, &'static Region) -> bool,
    ) {
        if let Some(table) = self.table() {
            self.put(table, address, region, &is_live);
        }
    }

    fn put(
        &self,
        table: &Table,
        address: usize,
        region: &'static Region,
        is_live: &dyn Fn(usize, &'static Region) -> bool,
    ) {
        let near = table.near(address);
        let has_key = |entry: &&Entry| entry.address.load(Relaxed) == address;
        let is_usable = |entry: &&Entry| {
            entry.region().is_none_or(|old| {
                (has_key(entry) && ptr::eq(old, region)) || !is_live(entry.address.load(Relaxed), old)
            })
        };
        // No size of table would help one key that has many regions.
        let twin = near.iter().filter(has_key).nth(REACH / 4);
        let Some(entry) = twin.or_else(|| near.iter().find(is_usable)) else {
            return self.is_crowded.store(true, Relaxed);
        };
        entry.address.store(address, Relaxed);
        entry.region.store(ptr::from_ref(region).cast_mut(), Release);
    }
}
