//! The ranges that their owners have had us adopt. They never overlap.
//!
//! A tree under the registry's lock has them all. Hits use a hash index in front of it, which files each range by its
//! *order*: the power of two that is just as long, or longer. A range then touches at most two granules of that size,
//! and a granule at most three such ranges. So a search makes one probe for each order in use, however many ranges
//! there are, and however long.

use super::registry::{Locked, Registry};
use crate::os::meta::Slab;
use crate::os::{Error, Extent, Isolated, SLICE, set_bits};
use crate::register::index::{Adapter, HashIndex, Interval, IntervalTree, Query, Table};
use crate::register::types::{AdoptOptions, Kinds};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// The record of one adopted range. It is not reused before every region that was made in the range has gone.
#[derive(Default)]
pub struct Adoption {
    interval: Interval,
    /// Relaxed: it is written under the registry's lock, and without that lock it is only a hint.
    is_adopted: AtomicBool,
    options: Locked<AdoptOptions>,
    /// Of the latest allocation that was seen to fill the range.
    pub identity: Locked<u64>,
    /// A pool keeps it, and no region is cached in it but the pool's and its blocks'. That lasts into a forked child,
    /// which may free those blocks.
    pub has_pool: Locked<bool>,
    keepers: Locked<usize>,
    /// Its owner has gone, so it ends as soon as nothing keeps it.
    is_abandoned: Locked<bool>,
    regions: Locked<usize>,
}

// SAFETY: that is the field's offset, and only the tree below uses it.
unsafe impl Adapter for Adoption {
    type Member = Self;
    const OFFSET: usize = core::mem::offset_of!(Adoption, interval);
}

struct Adoptions {
    tree: Locked<IntervalTree<Adoption>>,
    /// Written under the registry's lock. It may lack a range, if it was crowded.
    index: HashIndex<Adoption>,
    /// A bit for each order in use, and the number of ranges. Relaxed: both are written under the registry's lock, and
    /// an acquire happens after the adoption of its range.
    orders: AtomicU64,
    count: AtomicUsize,
    records: Slab<Adoption>,
}

static ALL: Isolated<Adoptions> = Isolated(Adoptions {
    tree: Locked::new(IntervalTree::EMPTY),
    index: HashIndex::new(),
    orders: AtomicU64::new(0),
    count: AtomicUsize::new(0),
    records: Slab::new(),
});

fn order_of(range: Extent) -> usize {
    range.len().checked_next_power_of_two().map_or(usize::BITS - 1, usize::ilog2) as usize
}

#[inline]
fn key_of(address: usize, order: usize) -> usize {
    (address >> order << order) + order
}

/// A domain files the regions of longer ranges by the slice, as it does those of large blocks.
const SLICE_ORDER: usize = SLICE.ilog2() as usize;

/// What one more adoption needs. The record goes back when this is dropped.
pub struct AdoptionRoom {
    record: &'static Adoption,
    larger_table: Option<&'static Table<Adoption>>,
}

impl AdoptionRoom {
    /// It may map, so no lock may be held.
    pub fn new() -> Option<Self> {
        Some(Self { record: ALL.records.take()?, larger_table: ALL.index.prepare(2 * ALL.count.load(Relaxed)) })
    }
}

impl Drop for AdoptionRoom {
    fn drop(&mut self) {
        // SAFETY: it came from the slab, and is in no tree.
        unsafe { ALL.records.put(self.record) }
    }
}

impl Adoption {
    /// It takes no lock.
    #[inline]
    pub fn any_exists() -> bool {
        ALL.orders.load(Relaxed) != 0
    }

    /// The one that contains a range, as far as can be told without the lock. It may be disowned at any moment.
    #[inline]
    pub fn guess(range: Extent) -> Option<&'static Self> {
        let is_match = |adoption: &&Self| adoption.is_adopted.load(Relaxed) && adoption.extent().contains(range);
        set_bits(ALL.orders.load(Relaxed))
            .find_map(|order| ALL.index.candidates(key_of(range.start, order)).find(is_match))
    }

    /// The key under which a domain's hash index files this range's regions for an address.
    #[inline]
    pub fn region_key(&self, address: usize) -> usize {
        key_of(address, order_of(self.extent()).min(SLICE_ORDER))
    }

    /// Every such key that an address may have, whichever range it is in.
    #[inline(always)]
    pub fn region_keys(address: usize) -> impl Iterator<Item = usize> {
        let orders = ALL.orders.load(Relaxed);
        let (short, has_long) = (orders % (1 << SLICE_ORDER), orders >> SLICE_ORDER != 0);
        set_bits(short | u64::from(has_long) << SLICE_ORDER).map(move |order| key_of(address, order))
    }

    /// The one that contains a range, which is not empty.
    pub fn around(registry: &Registry, range: Extent) -> Option<&'static Self> {
        ALL.tree.get(registry).search(Query::containing(0, range)).next()
    }

    /// The one that starts at an address.
    pub fn at(registry: &Registry, address: usize) -> Result<&'static Self, Error> {
        let adoption = Extent::checked(address, 1).and_then(|byte| Self::around(registry, byte));
        let adoption = adoption.ok_or(Error::new(libc::ENOENT, "the address is in no adopted range"))?;
        let cause = "the address is {} bytes past the start of its adopted range";
        match address - adoption.extent().start {
            0 => Ok(adoption),
            offset => Err(Error::new(libc::EINVAL, cause).with(offset)),
        }
    }

    /// The same, unless something keeps it.
    pub fn unkept_at(registry: &Registry, address: usize) -> Result<&'static Self, Error> {
        let adoption = Self::at(registry, address)?;
        if *adoption.has_pool.get(registry) {
            Err(Error::new(libc::EBUSY, "the adopted range has a pool, which has to close first"))
        } else if adoption.is_kept(registry) {
            Err(Error::new(libc::EBUSY, "a lease on the adopted range is being acquired"))
        } else {
            Ok(adoption)
        }
    }

    /// Those that overlap a range, which is not empty, by address.
    pub fn overlapping(registry: &Registry, range: Extent) -> impl Iterator<Item = &'static Self> {
        ALL.tree.get(registry).search(Query::overlapping(0, range))
    }

    /// For a range that overlaps no other.
    pub fn insert(registry: &mut Registry, room: AdoptionRoom, range: Extent, options: AdoptOptions) -> &'static Self {
        debug_assert!(Self::overlapping(registry, range).next().is_none());
        let AdoptionRoom { record, larger_table } = *core::mem::ManuallyDrop::new(room);
        larger_table.inspect(|larger| ALL.index.grow(larger, Self::is_filed_under));
        record.options.set(registry, options);
        record.is_abandoned.set(registry, false);
        ALL.tree.get_mut(registry).insert(record, 0, range);
        record.is_adopted.store(true, Relaxed);
        record.keys().into_iter().for_each(|key| ALL.index.insert(key, record, Self::is_filed_under));
        ALL.orders.fetch_or(1 << order_of(range), Relaxed);
        ALL.count.fetch_add(1, Relaxed);
        record
    }

    /// For one that nothing keeps, and whose regions are all retired.
    pub fn remove(&'static self, registry: &mut Registry) {
        debug_assert!(!self.is_kept(registry));
        self.is_adopted.store(false, Relaxed);
        ALL.tree.get_mut(registry).remove(self);
        if ALL.count.fetch_sub(1, Relaxed) == 1 {
            ALL.orders.store(0, Relaxed);
        }
        self.recycle_if_unused(registry);
    }

    /// Ends it now, or else once nothing keeps it, and says whether it has ended. Its regions go when they can.
    pub fn abandon(&'static self, registry: &mut Registry) -> bool {
        self.is_abandoned.set(registry, true);
        self.end_if_abandoned(registry)
    }

    fn end_if_abandoned(&'static self, registry: &mut Registry) -> bool {
        let ends = *self.is_abandoned.get(registry) && !self.is_kept(registry);
        if ends {
            self.is_abandoned.set(registry, false);
            registry.retire_over(Kinds::OWN_BOUNDED, self.extent());
            self.remove(registry);
        }
        ends
    }

    pub(super) fn count_region(&'static self, registry: &mut Registry, begins: bool) {
        let regions = self.regions.get_mut(registry);
        *regions = if begins { *regions + 1 } else { *regions - 1 };
        self.recycle_if_unused(registry);
    }

    fn recycle_if_unused(&'static self, registry: &Registry) {
        if !self.is_adopted.load(Relaxed) && *self.regions.get(registry) == 0 {
            drop(AdoptionRoom { record: self, larger_table: None });
        }
    }

    fn keys(&self) -> [usize; 2] {
        let range = self.extent();
        [range.start, range.end - 1].map(|address| key_of(address, order_of(range)))
    }

    fn is_filed_under(key: usize, adoption: &'static Self) -> bool {
        adoption.is_adopted.load(Relaxed) && adoption.keys().contains(&key)
    }

    #[inline]
    pub fn extent(&self) -> Extent {
        self.interval.extent()
    }

    pub fn options(&self, registry: &Registry) -> AdoptOptions {
        *self.options.get(registry)
    }

    /// # Safety
    /// The caller keeps the range adopted, or has a lease on one of its regions.
    #[inline]
    pub unsafe fn options_unlocked(&self) -> AdoptOptions {
        // SAFETY: they were written before that, and stay until the record is reused.
        unsafe { self.options.get_unlocked() }
    }

    /// Makes `disown` fail with EBUSY until the matching [`let_go`](Self::let_go). It does not last into a forked child.
    pub fn keep(&self, registry: &mut Registry) {
        *self.keepers.get_mut(registry) += 1;
    }

    pub fn let_go(&'static self, registry: &mut Registry) {
        let keepers = self.keepers.get_mut(registry);
        // A callback may have forked.
        *keepers = keepers.saturating_sub(1);
        self.end_if_abandoned(registry);
    }

    pub fn end_pool(&'static self, registry: &mut Registry) {
        self.has_pool.set(registry, false);
        self.end_if_abandoned(registry);
    }

    pub fn is_kept(&self, registry: &Registry) -> bool {
        *self.keepers.get(registry) > 0 || *self.has_pool.get(registry)
    }

    /// In a forked child, which has the ranges but not their regions, nor the threads that kept them.
    pub(super) fn forget_users(registry: &mut Registry) {
        let mut query = Query::overlapping(0, Extent::ALL);
        while let Some(adoption) = ALL.tree.get(registry).next(&mut query) {
            adoption.keepers.set(registry, 0);
            adoption.regions.set(registry, 0);
        }
    }

    pub(super) fn validate(registry: &Registry) {
        assert_eq!(ALL.tree.get(registry).validate(), ALL.count.load(Relaxed), "the count of adopted ranges");
        Self::overlapping(registry, Extent::ALL).fold(0, |last_end, adoption| {
            assert!(last_end <= adoption.extent().start && adoption.is_adopted.load(Relaxed), "adopted ranges overlap");
            adoption.extent().end
        });
    }
}
