//! Leases as callers have them: their clones, and their release.

use super::{NotDeregistered, Permit, do_due, reuse};
use crate::os::{Error, Extent, clock, errno, text};
use crate::register::hazard::Slot;
use crate::register::policy::evict;
use crate::register::state::{self, CountedLease, Domain, Region, Registry, Stage};
use crate::register::types::{Ends, Keys};
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

const USED_LATE: &str = "a lease on this region was used after its release";

/// `rdmalloc_lease`. Its bytes may be copied, and one of the copies released.
#[derive(Debug)]
#[repr(C)]
#[must_use]
pub struct Lease {
    pub keys: Keys,
    /// The address of its slot; zero for an empty range.
    slot: usize,
    ticket: u64,
    /// The address of its region; zero for a counted lease.
    region: usize,
}

impl Lease {
    /// The lease on no bytes.
    pub const EMPTY: Self = Self { keys: Keys::ZERO, slot: 0, ticket: 0, region: 0 };

    #[inline(always)]
    pub(super) fn in_slot(keys: Keys, slot: &'static Slot, ticket: u64, region: &'static Region) -> Self {
        Self { keys, slot: ptr::from_ref(slot).expose_provenance(), ticket, region: region.address() }
    }

    /// For a counted lease that has begun.
    pub(super) fn counted(keys: Keys, counted: CountedLease) -> Self {
        let slot = counted.into_slot();
        Self { keys, slot: ptr::from_ref(slot).addr(), ticket: slot.ticket(), region: 0 }
    }

    /// Its slot, unless it is empty. Stops the program with this complaint if it was released already.
    #[inline(always)]
    fn slot_or(&self, complaint: &str) -> Option<&'static Slot> {
        // SAFETY: a lease has zero or the address of a slot, which lives for good.
        let slot = unsafe { ptr::with_exposed_provenance::<Slot>(self.slot).as_ref() }?;
        if slot.ticket() != self.ticket {
            text::misuse(self.keys.addr.addr(), complaint);
        }
        Some(slot)
    }

    /// For a lease that is ending.
    #[inline(always)]
    fn held_slot(&self) -> Option<&'static Slot> {
        self.slot_or("a lease on this region was released twice")
    }

    /// Its region, unless it is empty.
    pub(in crate::register) fn region(&self) -> Option<&'static Region> {
        // SAFETY: a held slot has the address of a region.
        self.held_slot().map(|slot| unsafe { Region::at(slot.own_hazard().region) })
    }

    /// What its domain's hooks have attached to its region; null if nothing, or if it is empty.
    #[inline]
    pub fn data(&self) -> *mut c_void {
        // SAFETY: a held slot has the address of a region.
        self.slot_or(USED_LATE).map_or(ptr::null_mut(), |slot| unsafe { Region::at(slot.own_hazard().region) }.data())
    }

    /// Another lease on the same bytes of the same region, whatever has become of them. It calls no backend.
    ///
    /// The clone is counted. In a hazard slot it could be missed by a `free` that scans the slots meanwhile, and then
    /// misses the original too, once that is released.
    pub fn try_clone(&self) -> Result<Self, Error> {
        let Some(slot) = self.slot_or(USED_LATE) else { return Ok(Self::EMPTY) };
        let (hazard, counted) = (slot.own_hazard(), CountedLease::new().ok_or(Error::NO_MEMORY)?);
        // SAFETY: a held slot has the address of a region.
        let region = unsafe { Region::at(hazard.region) };
        let mut registry = state::lock();
        region.domain().expect("a leased region has a domain").check_open(&registry)?;
        if region.life(&registry).stage == Stage::Deregistering {
            return Err(Error::new(libc::EBUSY, "the lease is being revoked"));
        }
        registry.begin_lease(&counted, region, hazard.range, false);
        Ok(Self::counted(self.keys, counted))
    }

    #[inline(always)]
    pub fn release(self) {
        // SAFETY: it is consumed.
        unsafe { self.release_in_place() }
    }

    /// As [`release`](Self::release), without moving the lease. It leaves `errno` as it was.
    ///
    /// # Safety
    /// Its keys are not used again.
    #[inline(always)]
    pub unsafe fn release_in_place(&self) {
        if self.region == 0 {
            return release_counted(self.slot, self.ticket, self.keys.addr);
        }
        // SAFETY: a lease that has a region has a slot, and both live for good.
        let (slot, region) = unsafe { (&*ptr::with_exposed_provenance::<Slot>(self.slot), Region::at(self.region)) };
        let ticket = self.ticket;
        if slot.ticket() != ticket {
            // It reports the second release.
            return release_counted(self.slot, self.ticket, self.keys.addr);
        }
        let range = slot.own_range();
        slot.vacate(ticket);
        if !region.gate.is_quiet() {
            after_release(region, range.start, range.end);
        }
    }

    /// Releases it and deregisters its region. After an error it is still held.
    ///
    /// # Safety
    /// After a success it is not used again.
    pub unsafe fn revoke_in_place(&self) -> Result<(), Error> {
        const SHARED: Error = Error::new(
            libc::EBUSY,
            "the key is shared with another lease; an exact one is shared only with its clones",
        );
        let Some((slot, region)) = self.held_slot().zip(self.region()) else { return Ok(()) };
        region.domain().expect("a leased region has a domain").with_backend(|backend| {
            backend.check_caller()?;
            let mut registry = state::lock();
            if region.life(&registry).kind.rules().ends == Ends::ByItsOwner {
                return Err(Error::new(libc::EBUSY, "the key is a pool's, and is shared by all of its blocks"));
            }
            if registry.lease_count(region) > 1 {
                return Err(SHARED);
            }
            registry.retire(region);
            let end_lease = |registry: &mut Registry| match self.region {
                0 => _ = self.end_counted(registry),
                _ => slot.vacate(self.ticket),
            };
            backend.deregister(registry, region, 1, end_lease).map_err(|reason| match reason {
                NotDeregistered::Leased => SHARED,
                NotDeregistered::Failed(error) => error,
            })
        })
    }

    /// Says whether it was loose. The ticket is checked under the lock, as two threads may release copies at once.
    fn end_counted(&self, registry: &mut Registry) -> bool {
        // SAFETY: the slot is a counted lease's, and is still held.
        let counted = unsafe { CountedLease::from_slot(self.held_slot().expect("the lease is not empty")) };
        let range = registry.end_lease(&counted);
        reuse::after_lease(registry, range);
        counted.is_loose(registry)
    }
}

/// Does what the end of a hazard owes a region that asked for attention. By now the record may be another region's,
/// to which none of this does harm.
fn attend(registry: &mut Registry, region: &'static Region, range: Extent) {
    reuse::after_lease(registry, range);
    if region.life(registry).stage == Stage::Active && reuse::waiting_bytes(registry) == 0 && region.gate.is_open() {
        region.gate.set_attention(false);
    }
    registry.unpark(region);
}

/// Evicts what only leases have kept over a budget, and says whose backends the release is to call.
fn permit_after_evicting(registry: &mut Registry, domain: &'static Domain) -> Permit {
    let has_touched_others = domain.check_open(registry).is_ok() && evict::enforce_budgets(registry, domain);
    if has_touched_others { Permit::ALL_BACKENDS } else { Permit::through(domain.id(registry)) }
}

/// Withdraws a hazard that never became a lease. Someone may have seen it, and be waiting for its end.
/// The thread's next miss, or any other call that drains, deregisters what this queues.
#[cold]
pub(super) fn retract(slot: &Slot) {
    let hazard = slot.own_hazard();
    slot.vacate(slot.ticket());
    // SAFETY: a held slot has the address of a region.
    let region = unsafe { Region::at(hazard.region) };
    if region.gate.wants_attention() {
        attend(&mut state::lock(), region, hazard.range.clip(region.extent()));
    }
}

/// These have the C ABI, which cannot unwind, so that the fast path can jump to them.
#[cold]
#[inline(never)]
extern "C" fn after_release(region: &'static Region, start: usize, end: usize) {
    let now = clock::coarse();
    if region.last_used.load(Relaxed) != now {
        region.last_used.store(now, Relaxed);
    }
    if region.gate.wants_attention() {
        let mut registry = state::lock();
        attend(&mut registry, region, Extent { start, end });
        // If the region has gone meanwhile, whoever deregistered it has done its domain's work too.
        let domain = region.domain().filter(|_| region.life(&registry).stage != Stage::Unused);
        let permit = domain.map_or(Permit::NO_BACKEND, |domain| permit_after_evicting(&mut registry, domain));
        drop(registry);
        errno::preserved(|| do_due(permit.releasing_pages()));
    }
}

/// It takes the lease's words, not its address, so that an inlined caller can keep a lease in registers.
#[cold]
#[inline(never)]
extern "C" fn release_counted(slot: usize, ticket: u64, addr: *mut c_void) {
    let lease = Lease { keys: Keys { addr, ..Keys::ZERO }, slot, ticket, region: 0 };
    let Some(region) = lease.region() else { return };
    let mut registry = state::lock();
    let domain = region.domain().expect("a leased region has a domain");
    let had_waiting = reuse::waiting_bytes(&registry) > 0;
    let is_loose = lease.end_counted(&mut registry);
    if domain.check_open(&registry).is_err() {
        return;
    }
    let permit = permit_after_evicting(&mut registry, domain);
    let was_summoned = registry.take_summons();
    drop(registry);
    errno::preserved(|| {
        let has_called = do_due(permit) | (was_summoned && do_due(Permit::ALL_BACKENDS));
        // A loose lease ends inside another library's call, whose locks our release of pages might need.
        if (has_called || had_waiting) && !is_loose {
            do_due(permit.releasing_pages());
        }
    });
}
