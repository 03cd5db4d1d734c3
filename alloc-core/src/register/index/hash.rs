//! The hash index: a domain's way to the regions that share a slice with others, such as those of small blocks.
//!
//! Readers take no lock and trust nothing: a region that they find is checked once it is leased.
//! So nothing is ever deleted; an entry whose region has gone is overwritten in time. One thread writes at a time.

use crate::os::meta;
use core::alloc::Layout;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

/// An entry lies within this many places of its key's home.
const REACH: usize = 16;
const FIRST_CAPACITY: usize = 256;

/// Release and acquire publish only that the record exists; a torn entry fails its check.
struct Entry<R> {
    address: AtomicUsize,
    region: AtomicPtr<R>,
}

impl<R> Entry<R> {
    #[inline]
    fn region(&self) -> Option<&'static R> {
        // SAFETY: null or a region's record, which lives for good.
        unsafe { self.region.load(Acquire).as_ref() }
    }
}

/// Tables are never freed, as a reader may still be in one. Each is twice the last, so little is lost.
pub struct Table<R: 'static> {
    entries: &'static [Entry<R>],
    shift: u32,
}

impl<R: Sync> Table<R> {
    fn new(capacity: usize) -> Option<&'static Self> {
        let length = capacity + REACH;
        let memory = meta::zeroed(Layout::array::<Entry<R>>(length).ok()?)?;
        // SAFETY: the memory is ours for good, and zeros are empty entries.
        let entries = unsafe { core::slice::from_raw_parts(memory.cast().as_ptr(), length) };
        meta::leak(Self { entries, shift: usize::BITS - capacity.ilog2() })
    }

    fn capacity(&self) -> usize {
        self.entries.len() - REACH
    }

    #[inline]
    fn near(&self, address: usize) -> &'static [Entry<R>] {
        // Blocks and slices come at regular strides, which one multiplication spreads badly.
        let mixed = address.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let home = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> self.shift;
        &self.entries[home..home + REACH]
    }
}

/// All zeros is an empty index.
pub struct HashIndex<R: 'static> {
    /// Release and acquire publish the table.
    table: AtomicPtr<Table<R>>,
    /// Relaxed: it is only a request for a larger table.
    is_crowded: AtomicBool,
}

impl<R: Sync> HashIndex<R> {
    pub const fn new() -> Self {
        Self { table: AtomicPtr::new(ptr::null_mut()), is_crowded: AtomicBool::new(false) }
    }

    #[inline]
    fn table(&self) -> Option<&'static Table<R>> {
        // SAFETY: null or a table, which lives for good.
        unsafe { self.table.load(Acquire).as_ref() }
    }

    /// The regions to try for a key.
    #[inline]
    pub fn candidates(&self, address: usize) -> impl Iterator<Item = &'static R> {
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
    pub fn prepare(&self, regions: usize) -> Option<&'static Table<R>> {
        match self.table() {
            None => Table::new(FIRST_CAPACITY),
            Some(table) if self.is_crowded.load(Relaxed) || 4 * regions > table.capacity() => {
                Table::new(2 * table.capacity())
            }
            Some(_) => None,
        }
    }

    /// Moves the entries that `is_live` accepts into a table from [`prepare`](Self::prepare).
    pub fn grow(&self, larger: &'static Table<R>, is_live: impl Fn(usize, &'static R) -> bool) {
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

    pub fn insert(&self, address: usize, region: &'static R, is_live: impl Fn(usize, &'static R) -> bool) {
        if let Some(table) = self.table() {
            self.put(table, address, region, &is_live);
        }
    }

    fn put(&self, table: &Table<R>, address: usize, region: &'static R, is_live: &dyn Fn(usize, &'static R) -> bool) {
        let near = table.near(address);
        let has_key = |entry: &&Entry<R>| entry.address.load(Relaxed) == address;
        let is_usable = |entry: &&Entry<R>| {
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
