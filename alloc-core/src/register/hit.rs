//! Acquires that take no lock and write no shared cache line.

use super::lease::{self, Lease};
use super::place::Place;
use super::region::Region;
use super::slot::Claim;
use super::slot_table::{self, Seat};
use super::{Access, Domain};
use crate::os::Extent;
use crate::span::map;

/// How a look at the hint ended.
pub enum Glance {
    Hit(Lease),
    Miss,
    /// The thread's slot holds a claim that turned out wrong.
    Mistaken,
}

impl Domain {
    /// The usual hit, in a large block. No argument is trusted: a bad one matches no region.
    #[inline(always)]
    pub fn glance(&self, start: usize, length: usize, access_bits: u32) -> Glance {
        let Some(region) = self.hints.get(start) else { return Glance::Miss };
        let Some(seat) = Seat::current() else { return Glance::Miss };
        let range = Extent { start, end: start.wrapping_add(length) };
        let Some(ticket) = seat.slot.publish(Claim { region: region.address(), range }) else { return Glance::Miss };
        if region.gate.admits(seat.user()) && self.is_served_by(region, range, access_bits) {
            return Glance::Hit(self.complete(seat, ticket, region));
        }
        crate::os::unlikely();
        Glance::Mistaken
    }

    /// The usual hit in a small block: one that is held already. No argument is trusted.
    #[inline(always)]
    pub fn glance_at_small(&self, start: usize, length: usize, access_bits: u32) -> Option<Lease> {
        let span = map::span_at(start)?;
        let (watch, index) = (span.watch()?, span.block_index(start));
        let (block, range) = (span.block(index), Extent { start, end: start.wrapping_add(length) });
        let region = self.memo.candidates(block.start).next().filter(|region| region.belongs_to(self))?;
        let seat = Seat::current().filter(|_| watch.held.contains(index) && range.end <= block.end)?;
        let ticket = seat.slot.publish(Claim { region: region.address(), range })?;
        if region.gate.admits(seat.user()) && self.is_served_by(region, range, access_bits) {
            return Some(self.complete(seat, ticket, region));
        }
        lease::retract(&seat.slot);
        None
    }

    /// Takes back the claim that a [`Glance::Mistaken`] left, and returns its start and length.
    pub fn retract(&self) -> (usize, usize) {
        let slot = &Seat::current().expect("a mistaken glance had a seat").slot;
        let range = slot.own_range();
        lease::retract(slot);
        (range.start, range.end.wrapping_sub(range.start))
    }

    /// For a region that a slot holds, and whose gate has let the slot's thread in.
    #[inline(always)]
    fn is_served_by(&self, region: &Region, range: Extent, access_bits: u32) -> bool {
        // SAFETY: the keys were written before the gate opened, and stay while the slot holds the region.
        let keys = || unsafe { region.keys.get_unlocked() };
        region.belongs_to(self)
            && region.grants(access_bits)
            && !range.is_empty()
            && Extent::at(keys().addr.addr(), keys().length).contains(range)
    }

    #[inline(always)]
    fn complete(&self, seat: &'static Seat, ticket: u64, region: &'static Region) -> Lease {
        self.count_hit(seat.hit_counter());
        // SAFETY: as in `is_served_by`.
        Lease::in_slot(unsafe { region.keys.get_unlocked() }, &seat.slot, ticket, region)
    }

    /// Every other hit: in a pool or static data, with other rights than the hint's, by
    /// a thread that is new to the region, or beside leases that the thread holds already.
    pub(super) fn search(&self, range: Extent, place: Place, access: Access) -> Option<Lease> {
        let hint = match place {
            Place::Large(..) => self.hints.get(range.start),
            Place::Pooled(block) => Some(block.chunk.region()),
            Place::Unknown => return None,
            _ => None,
        };
        let candidates = hint.into_iter().chain(self.memo.candidates(place.memo_key(range, access)));
        let mut candidates = candidates.chain(core::iter::once_with(|| self.implicit.get()).flatten());
        candidates.find_map(|region| self.try_region(region, range, place, access))
    }

    #[inline]
    fn try_region(&self, region: &'static Region, range: Extent, place: Place, access: Access) -> Option<Lease> {
        // An old entry may lead to another domain's region, whose closing a claim would get in the way of.
        if !region.belongs_to(self) || !region.grants(access.bits()) || !place.try_hold() {
            return None;
        }
        let seat = slot_table::vacant_seat()?;
        let ticket = seat.slot.publish(Claim { region: region.address(), range })?;
        if region.gate.enter(seat.user())
            && self.is_served_by(region, range, access.bits())
            && (!place.needs_exact_bounds(access) || region.extent() == range)
        {
            return Some(self.complete(seat, ticket, region));
        }
        lease::retract(&seat.slot);
        None
    }
}
