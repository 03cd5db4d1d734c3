//! Leases, and their release.
//!
//! A hit's lease lies in a slot of its thread. Any other is *counted*: it has a record of its own,
//! and the registry's lock is taken to make and to end it.

use super::acquire::Request;
use super::drain::{self, Permit};
use super::intervals::{Interval, Member};
use super::region::{Kind, Region, Stage};
use super::registry::{self, Locked, Registry, SHARED};
use super::slot::{Claim, Slot};
use super::{Domain, Keys};
use crate::os::{Error, Extent, barrier, clock, errno, text};
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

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

#[derive(Default)]
#[repr(C)]
pub struct Record {
    slot: Slot,
    interval: Interval,
    is_loose: Locked<bool>,
}

// SAFETY: that is the field's offset.
unsafe impl Member for Record {
    const OFFSET: usize = core::mem::offset_of!(Record, interval);
}

impl Lease {
    /// The lease on no bytes.
    pub const EMPTY: Self = Self { keys: Keys::ZERO, slot: 0, ticket: 0, region: 0 };

    #[inline(always)]
    pub(super) fn in_slot(keys: Keys, slot: &'static Slot, ticket: u64, region: &'static Region) -> Self {
        Self { keys, slot: ptr::from_ref(slot).expose_provenance(), ticket, region: region.address() }
    }

    /// Its slot, unless it is empty. Stops the program if it was released already.
    #[inline(always)]
    fn held_slot(&self) -> Option<&'static Slot> {
        // SAFETY: a lease has zero or the address of a slot, which lives for good.
        let slot = unsafe { ptr::with_exposed_provenance::<Slot>(self.slot).as_ref() }?;
        if slot.ticket() != self.ticket {
            text::misuse(self.keys.addr.addr(), "a lease on this region was released twice");
        }
        Some(slot)
    }

    /// Its region, unless it is empty.
    pub(super) fn region(&self) -> Option<&'static Region> {
        // SAFETY: a held slot has the address of a region.
        self.held_slot().map(|slot| unsafe { Region::at(slot.own_claim().region) })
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
        let Some((slot, region)) = self.held_slot().zip(self.region()) else { return Ok(()) };
        let domain = region.domain().expect("a leased region has a domain");
        let turn = domain.take_turn()?;
        let outcome = self.revoke(domain, slot, region);
        drain::end_turn(domain, turn);
        drain::tidy(Permit::Only(domain));
        domain.close_if_abandoned();
        outcome
    }

    fn revoke(&self, domain: &Domain, slot: &'static Slot, region: &'static Region) -> Result<(), Error> {
        const SHARED_KEY: Error =
            Error::new(libc::EBUSY, "the key is shared with another lease; an exact one never is");
        let mut registry = registry::lock();
        if region.kind.get(&registry) == Kind::Pool {
            return Err(Error::new(libc::EBUSY, "the key is a pool's, and is shared by all of its blocks"));
        }
        if registry.lease_count(region) > 1 {
            return Err(SHARED_KEY);
        }
        registry.retire(region);
        if !registry.is_only_caller(region.gate.users()) {
            drop(registry);
            barrier::heavy();
            registry = registry::lock();
            if registry.lease_count(region) > 1 {
                return Err(SHARED_KEY);
            }
        }
        let (mut registry, outcome) = drain::deregister(registry, domain, region);
        if outcome.is_err() {
            registry.move_to(region, Stage::Parked);
            return outcome;
        }
        match self.region {
            0 => registry.end_counted(slot, self.ticket),
            _ => slot.vacate(self.ticket),
        }
        registry.forget(region);
        Ok(())
    }
}

impl Registry {
    pub(super) fn begin_counted(
        &mut self,
        record: &'static Record,
        region: &'static Region,
        request: &Request,
    ) -> Lease {
        let ticket = record.slot.publish(Claim { region: region.address(), range: request.range });
        record.is_loose.set(self, request.mode.loose);
        if request.mode.loose {
            region.loose_leases.update(self, |count| count + 1);
        } else {
            self.leases.insert(record, request.range);
        }
        self.add_counted_lease(region);
        let slot = ptr::from_ref(record).expose_provenance();
        Lease { keys: region.keys.get(self), slot, ticket: ticket.expect("a spare record is vacant"), region: 0 }
    }

    /// Ends the counted lease in this slot, and keeps its record.
    pub(super) fn end_counted_keeping(&mut self, record: &'static Record) {
        let claim = record.slot.own_claim();
        // SAFETY: a held slot has the address of a region.
        let region = unsafe { Region::at(claim.region) };
        record.slot.vacate(record.slot.ticket());
        if record.is_loose.get(self) {
            region.loose_leases.update(self, |count| count - 1);
        } else {
            // SAFETY: `begin_counted` put it there.
            unsafe { self.leases.remove(record) };
        }
        self.drop_counted_lease(region);
        if self.waiting_bytes > 0 {
            self.reconsider(claim.range);
        }
    }

    fn end_counted(&mut self, slot: &'static Slot, ticket: u64) {
        if slot.ticket() != ticket {
            text::misuse(slot.own_claim().range.start, "a lease on this address was released twice");
        }
        let record = Record::around(slot);
        self.end_counted_keeping(record);
        // SAFETY: it came from the slab, and its lease has just ended.
        unsafe { SHARED.records.put(record) };
    }

    /// Does what a release from a slot owes a region that asked for attention.
    fn attend(&mut self, region: &'static Region, range: Extent) {
        if self.waiting_bytes > 0 {
            self.reconsider(range);
        }
        if region.stage.get(self) == Stage::Active && self.waiting_bytes == 0 {
            region.gate.set_attention(false);
        }
        self.unpark(region);
    }
}

impl Record {
    /// The record of a counted lease's slot.
    fn around(slot: &'static Slot) -> &'static Record {
        // SAFETY: the slot is a record's first field, whose provenance `begin_counted` exposed.
        unsafe { &*ptr::with_exposed_provenance(ptr::from_ref(slot).addr()) }
    }
}

/// Withdraws a claim that never became a lease. Someone may have seen it, and be waiting for its end.
/// The thread's next miss, or any other call that drains, deregisters what this queues.
#[cold]
pub(super) fn retract(slot: &Slot) {
    let claim = slot.own_claim();
    slot.vacate(slot.ticket());
    // SAFETY: a held slot has the address of a region.
    let region = unsafe { Region::at(claim.region) };
    if region.gate.wants_attention() {
        registry::lock().attend(region, claim.range.clip(region.extent()));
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
        let mut registry = registry::lock();
        registry.attend(region, Extent { start, end });
        let domain = region.domain();
        drop(registry);
        errno::preserved(|| {
            drain::tidy(domain.map_or(Permit::Nobody, Permit::Through));
            domain.inspect(|domain| domain.close_if_abandoned());
        });
    }
}

/// It takes the lease's words, not its address, so that an inlined caller can keep a lease in registers.
#[cold]
#[inline(never)]
extern "C" fn release_counted(slot: usize, ticket: u64, addr: *mut c_void) {
    let lease = Lease { keys: Keys { addr, ..Keys::ZERO }, slot, ticket, region: 0 };
    let Some(slot) = lease.held_slot() else { return };
    let mut registry = registry::lock();
    let is_loose = Record::around(slot).is_loose.get(&registry);
    // SAFETY: a held slot has the address of a region.
    let domain = unsafe { Region::at(slot.own_claim().region) }.domain().expect("a leased region has a domain");
    let had_waiting = registry.waiting_bytes > 0;
    registry.end_counted(slot, lease.ticket);
    if domain.check_open(&registry).is_err() {
        return;
    }
    let permit = if registry.enforce(domain) { Permit::Everyone } else { Permit::Through(domain) };
    drop(registry);
    // A loose lease ends inside another library's call, whose locks our release of pages might need.
    errno::preserved(|| {
        if (drain::settle(permit) || had_waiting) && !is_loose {
            drain::tidy(permit);
        }
        domain.close_if_abandoned();
    });
}
