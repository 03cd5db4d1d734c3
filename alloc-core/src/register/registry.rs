//! The state of all domains and regions, under one lock. The span store's lock nests inside it.

use super::gate::Users;
use super::intervals::Intervals;
use super::lease::Record;
use super::notifier::Discards;
use super::pool::Pools;
use super::region::{QueueAdapter, Region, RegionQueue, Stage};
use super::slot_table::Tables;
use super::{Domain, DomainStats};
use crate::os::image::Segments;
use crate::os::meta::Slab;
use crate::os::{self, Extent, Guard, Isolated, Once, fork};
use core::cell::UnsafeCell;
use core::marker::PhantomData;

pub struct Registry {
    /// Every region that may pin pages, foreign ones too.
    pub regions: Intervals<Region>,
    /// The ranges of the counted leases that keep their blocks from reuse.
    pub leases: Intervals<Record>,
    /// Records of forgotten regions that a hit may still be reading.
    pub limbo: RegionQueue,
    pub tables: Tables,
    pub pools: Pools,
    pub discards: Discards,
    /// Closed domains stay in this list, for reuse.
    pub newest_domain: Option<&'static Domain>,
    pub retirements: u64,
    /// The sum over all domains, closed ones too.
    pub totals: DomainStats,
    /// What active regions are charged, and the default bound on that.
    pub charged_bytes: usize,
    pub default_budget: usize,
    /// Whether any page may be a huge one.
    pub huge_pages_always: bool,
    /// In blocks that are freed and held back.
    pub waiting_bytes: usize,
    pub foreign_regions: usize,
    pub foreign_reuses: u64,
    /// A `&Registry` must prove that this very thread has the lock.
    not_sync: PhantomData<core::cell::Cell<()>>,
}

pub struct Shared {
    registry: os::Lock<Registry>,
    pub regions: Slab<Region>,
    pub records: Slab<Record>,
    /// Written before the first domain opens.
    pub static_data: Once<Segments>,
}

pub static SHARED: Isolated<Shared> = Isolated(Shared {
    registry: os::Lock::new(Registry {
        regions: Intervals::new(),
        leases: Intervals::new(),
        limbo: RegionQueue::new(QueueAdapter::NEW),
        tables: Tables::EMPTY,
        pools: Pools::EMPTY,
        discards: Discards::NONE,
        newest_domain: None,
        retirements: 0,
        totals: DomainStats::ZERO,
        charged_bytes: 0,
        default_budget: usize::MAX,
        huge_pages_always: false,
        waiting_bytes: 0,
        foreign_regions: 0,
        foreign_reuses: 0,
        not_sync: PhantomData,
    }),
    regions: Slab::new(),
    records: Slab::new(),
    static_data: Once::empty(),
});

pub type Lock = Guard<'static, Registry>;

pub fn lock() -> Lock {
    SHARED.registry.lock()
}

pub fn across_fork(phase: fork::Phase) {
    SHARED.registry.across_fork(phase);
}

/// A field elsewhere that the registry's lock guards. Each access shows the lock.
#[derive(Default)]
#[repr(transparent)]
pub struct Locked<T>(UnsafeCell<T>);

// SAFETY: there is one registry, and only the thread that has locked it can show it.
unsafe impl<T: Send> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub fn as_mut<'a>(&'a self, _: &'a mut Registry) -> &'a mut T {
        // SAFETY: every other access needs a borrow of the registry.
        unsafe { &mut *self.0.get() }
    }
}

impl<T: Copy> Locked<T> {
    pub fn get(&self, _: &Registry) -> T {
        // SAFETY: this thread has the lock, and no `&mut` to the value exists beside a `&Registry`.
        unsafe { *self.0.get() }
    }

    pub fn set(&self, _: &Registry, value: T) {
        // SAFETY: as in `get`.
        unsafe { *self.0.get() = value }
    }

    pub fn update(&self, registry: &Registry, change: impl FnOnce(T) -> T) {
        self.set(registry, change(self.get(registry)));
    }

    /// # Safety
    /// The last write happened before this call, and no write happens during it.
    #[inline(always)]
    pub unsafe fn get_unlocked(&self) -> T {
        // SAFETY: the caller's promise.
        unsafe { *self.0.get() }
    }
}

impl Registry {
    /// Applies a change to a domain's counters and to the totals.
    pub fn count(&mut self, domain: &Domain, change: impl Fn(&mut DomainStats)) {
        change(&mut domain.book.as_mut(self).stats);
        change(&mut self.totals);
    }

    /// Without a barrier, a hit or a release that is under way may be missed.
    pub fn slot_leases(&self, region: &'static Region) -> usize {
        self.slot_claims(region.gate.users()).filter(|claim| region.is_claimed_by(claim)).count()
    }

    pub fn lease_count(&self, region: &'static Region) -> usize {
        region.counted_leases.get(self) + self.slot_leases(region)
    }

    /// The regions on which slots hold a lease over part of the range.
    pub fn slot_leased_regions(&self, users: Users, range: Extent) -> impl Iterator<Item = &'static Region> {
        self.slot_claims(users).filter(move |claim| claim.range.overlaps(range)).filter_map(|claim| {
            // SAFETY: a slot holds the address of a region's record.
            let region = unsafe { Region::at(claim.region) };
            let is_real =
                region.is_claimed_by(&claim) && !matches!(region.stage.get(self), Stage::Unused | Stage::Inherited);
            is_real.then_some(region)
        })
    }
}
