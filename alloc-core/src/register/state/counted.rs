//! Leases, as the registry sees them.
//!
//! A hit's lease lies in a hazard slot of its thread. Any other is *counted*: it has a record of its own, and the
//! registry's lock is taken to make and to end it.

use super::domain::Domain;
use super::region::{Region, Stage};
use super::registry::{Locked, Registry};
use crate::os::meta::Slab;
use crate::os::{Extent, Isolated, clock, pages};
use crate::register::hazard::{Hazard, Slot, Users};
use crate::register::index::{Adapter, Interval, IntervalTree, Query};
use crate::register::types::{AT_RELEASE, Ends};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
#[repr(C)]
pub struct Record {
    slot: Slot,
    interval: Interval,
    is_loose: Locked<bool>,
}

// SAFETY: that is the field's offset, and only `CountedLeases` uses it.
unsafe impl Adapter for Record {
    type Member = Record;
    const OFFSET: usize = core::mem::offset_of!(Record, interval);
}

static RECORDS: Isolated<Slab<Record>> = Isolated(Slab::new());

/// The record of a counted lease, whether or not that has begun. It goes back when this is dropped.
pub struct CountedLease(&'static Record);

impl CountedLease {
    /// It may map, so no lock may be held.
    pub fn new() -> Option<Self> {
        RECORDS.take().map(Self)
    }

    /// Leaves the record to whoever has the lease.
    pub fn into_slot(self) -> &'static Slot {
        let record = core::mem::ManuallyDrop::new(self).0;
        ptr::from_ref(record).expose_provenance();
        &record.slot
    }

    /// # Safety
    /// The slot came from [`into_slot`](Self::into_slot), and its lease has not ended.
    pub unsafe fn from_slot(slot: &'static Slot) -> Self {
        // SAFETY: the slot is the first field of a record, whose provenance is exposed.
        Self(unsafe { &*ptr::with_exposed_provenance(ptr::from_ref(slot).addr()) })
    }

    pub fn is_loose(&self, registry: &Registry) -> bool {
        *self.0.is_loose.get(registry)
    }
}

impl Drop for CountedLease {
    fn drop(&mut self) {
        debug_assert!(self.0.slot.scan().is_none());
        // SAFETY: it came from the slab, and is this value's alone.
        unsafe { RECORDS.put(self.0) }
    }
}

/// The ranges of the counted leases that keep their blocks from reuse.
pub(super) struct CountedLeases(IntervalTree<Record>);

impl CountedLeases {
    pub const EMPTY: Self = Self(IntervalTree::EMPTY);

    pub fn validate(&self) -> usize {
        self.0.validate()
    }
}

impl Registry {
    pub fn begin_lease(&mut self, lease: &CountedLease, region: &'static Region, range: Extent, is_loose: bool) {
        lease.0.slot.publish(Hazard { region: region.address(), range }).expect("a spare record is vacant");
        lease.0.is_loose.set(self, is_loose);
        if !is_loose {
            self.leases.0.insert(lease.0, 0, range);
        }
        self.update(region, |life| {
            life.counted_leases += 1;
            life.loose_leases += usize::from(is_loose);
            life.may_be_all_freed = false;
            // Only a clone begins on a region that is retired.
            if life.stage == Stage::Queued && !life.needs_backend() {
                life.stage = Stage::Parked;
            }
        });
    }

    /// Returns the lease's range.
    pub fn end_lease(&mut self, lease: &CountedLease) -> Extent {
        let (slot, is_loose) = (&lease.0.slot, lease.is_loose(self));
        let hazard = slot.own_hazard();
        // SAFETY: a held slot has the address of a region.
        let region = unsafe { Region::at(hazard.region) };
        slot.vacate(slot.ticket());
        if !is_loose {
            self.leases.0.remove(lease.0);
        }
        let ends_now = match region.life(self).kind.rules().ends {
            Ends::WithItsLease => region.life(self).counted_leases == 1,
            Ends::WhenEvicted => region.domain().is_some_and(|domain| domain.current_limits(self).idle() == AT_RELEASE),
            Ends::ByItsOwner => false,
        };
        if ends_now {
            self.retire(region);
        }
        region.last_used.store(clock::coarse(), Relaxed);
        self.update(region, |life| {
            life.counted_leases -= 1;
            life.loose_leases -= usize::from(is_loose);
        });
        self.unpark(region);
        hazard.range
    }

    /// Without a barrier, a hit or a release that is under way may be missed.
    pub fn slot_leases(&self, region: &'static Region) -> usize {
        self.slots.hazards(region.gate.users()).filter(|hazard| region.is_leased_by(hazard)).count()
    }

    pub fn lease_count(&self, region: &'static Region) -> usize {
        region.life(self).counted_leases + self.slot_leases(region)
    }

    /// The region of each lease that these threads' slots hold over part of the range.
    pub fn slot_leased_regions(&self, users: Users, range: Extent) -> impl Iterator<Item = &'static Region> {
        self.slots.hazards(users).filter(move |hazard| hazard.range.overlaps(range)).filter_map(|hazard| {
            // SAFETY: a slot holds the address of a region's record.
            let region = unsafe { Region::at(hazard.region) };
            let exists = !matches!(region.life(self).stage, Stage::Unused | Stage::Inherited);
            (exists && region.is_leased_by(&hazard)).then_some(region)
        })
    }

    pub fn has_counted_lease(&self, range: Extent) -> bool {
        self.leases.0.search(Query::overlapping(0, range)).next().is_some()
    }

    /// Whether each page of a range has a counted lease on this region.
    pub fn do_leases_cover(&self, region: &'static Region, range: Extent) -> bool {
        let wanted = range.round_out(pages::size());
        let on_region = |lease: &&Record| lease.slot.own_hazard().region == region.address();
        let leases = self.leases.0.search(Query::overlapping(0, wanted)).filter(on_region);
        let mut covered = wanted.start;
        // They come by their starts, so a gap is never closed later.
        leases.map(|lease| lease.interval.extent().round_out(pages::size())).any(|leased| {
            covered = if leased.start <= covered { covered.max(leased.end) } else { covered };
            covered >= wanted.end
        })
    }

    /// Whether a lease that is not loose overlaps the range.
    pub fn is_leased(&self, range: Extent) -> bool {
        self.has_counted_lease(range) || self.slot_leased_regions(Users::ALL, range).next().is_some()
    }

    pub fn has_leases(&self, domain: &Domain) -> bool {
        domain.usage(self).counted_leases > 0
            || self.slot_leased_regions(Users::ALL, Extent::ALL).any(|region| region.belongs_to(domain))
    }
}
