//! Acquires that take no lock and write no shared cache line.

use super::lease::{self, Lease};
use super::place::Place;
use super::region::Region;
use super::slot::Claim;
use super::slot_table::{self, Seat};
use super::{Access, Domain};
use crate::os::Extent;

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
        let (Some(region), Some(seat)) = (self.hints.get(start), Seat::current()) else { return Glance::Miss };
        let range = Extent { start, end: start.wrapping_add(length) };
        let Some(ticket) = seat.slot.publish(Claim { region: region.address(), range }) else { return Glance::Miss };
        match region.gate.admits(seat.user()).then(|| self.check(seat, ticket, region, range, access_bits)) {
            Some(Some(lease)) => Glance::Hit(lease),
            _ => Glance::Mistaken,
        }
    }

    /// Takes back the claim that a [`Glance::Mistaken`] left.
    pub fn retract(&self) {
        if let Some(seat) = Seat::current() {
            lease::retract(&seat.slot);
        }
    }

    /// Completes a hit on a region whose gate has let the seat's thread in.
    #[inline(always)]
    fn check(
        &self,
        seat: &'static Seat,
        ticket: u64,
        region: &'static Region,
        range: Extent,
        access_bits: u32,
    ) -> Option<Lease> {
        // SAFETY: the keys were written before the gate opened, and stay while the slot holds the region.
        let keys = unsafe { region.keys.get_unlocked() };
        let offset = range.start.wrapping_sub(keys.addr.addr());
        let last = range.end.wrapping_sub(range.start).wrapping_sub(1);
        let serves = region.belongs_to(self)
            && region.grants(access_bits)
            && offset < keys.length
            && last < keys.length - offset;
        serves.then(|| {
            self.count_hit(seat.thread_index());
            Lease::in_slot(keys, &seat.slot, ticket, region)
        })
    }

    /// Every other hit: in a small block or static data, with other rights than the hint's, by a
    /// thread that is new to the region, or beside leases that the thread holds already.
    #[inline]
    pub(super) fn search(&self, range: Extent, place: Place, access: Access) -> Option<Lease> {
        let hint = match place {
            Place::Large(..) => self.hints.get(range.start),
            Place::Pooled(block) => Some(block.chunk.region()).filter(|region| region.belongs_to(self)),
            _ => None,
        };
        let candidates = hint.into_iter().chain(self.memo.candidates(place.memo_key(range, access)));
        let candidates = candidates.chain(core::iter::once_with(|| self.implicit.get()).flatten());
        candidates.filter(|region| region.grants(access.bits())).find_map(|region| {
            let seat = slot_table::vacant_seat().filter(|_| place.try_hold())?;
            let ticket = seat.slot.publish(Claim { region: region.address(), range })?;
            let is_exact_enough = || !place.needs_exact_bounds(access) || region.extent() == range;
            let has_entered = region.gate.enter(seat.user()) && is_exact_enough();
            has_entered.then(|| self.check(seat, ticket, region, range, access.bits())).flatten().or_else(|| {
                lease::retract(&seat.slot);
                None
            })
        })
    }
}
