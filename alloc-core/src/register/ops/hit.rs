//! Acquires that take no lock and write no shared cache line. No argument is trusted: a bad one matches no region.

use super::release::{self, Lease};
use crate::os::Extent;
use crate::register::hazard::{Hazard, ThreadSlot};
use crate::register::memory::{Place, adopted};
use crate::register::state::{self, Adoption, Domain, Region};
use crate::register::types::Access;
use crate::span::Span;

pub(super) enum Attempt {
    Hit(Lease),
    Miss,
    /// The thread's slot holds a region that does not serve the request.
    Mistaken,
}

/// The usual hit, in a large block.
#[inline(always)]
pub(super) fn try_large(domain: &Domain, start: usize, length: usize, access_bits: u32) -> Attempt {
    let Some(region) = domain.by_slice.get(start) else { return Attempt::Miss };
    let Some(thread) = ThreadSlot::current() else { return Attempt::Miss };
    let range = Extent { start, end: start.wrapping_add(length) };
    try_familiar(domain, thread, region, range, access_bits)
}

/// The usual hit in a small block: one that is held already.
#[inline(always)]
pub(super) fn try_small(domain: &Domain, span: &Span, start: usize, length: usize, access_bits: u32) -> Option<Lease> {
    let (holds, index) = (span.holds()?, span.block_index(start));
    let (block, range) = (span.block(index), Extent { start, end: start.wrapping_add(length) });
    let region = domain.by_hash.candidates(block.start).next().filter(|region| region.belongs_to(domain))?;
    let thread = ThreadSlot::current().filter(|_| holds.held.contains(index) && range.end <= block.end)?;
    try_familiar(domain, thread, region, range, access_bits).or_retract(thread)
}

/// The usual hit in an adopted range that has no slice to itself, or has an identity to check.
#[inline(always)]
pub(super) fn try_adopted(domain: &Domain, start: usize, length: usize, access_bits: u32) -> Option<Lease> {
    let range = Extent { start, end: start.wrapping_add(length) };
    let is_likely =
        |region: &&Region| region.belongs_to(domain) && region.grants(access_bits) && region.extent().contains(range);
    let region = Adoption::region_keys(start).find_map(|key| domain.by_hash.candidates(key).find(is_likely))?;
    let thread = ThreadSlot::current()?;
    // SAFETY: it is called only once the gate has let the slot in.
    let enter = || region.gate.admits(thread.user()) && unsafe { adopted::serves(region, range) };
    try_region(domain, thread, region, range, || region.grants_openly(access_bits), enter).or_retract(thread)
}

/// Every other hit: in a pool or static data, with other rights than the slice's region has, by a thread that is new
/// to the region, on a guarded region, or beside leases that the thread holds already.
pub(super) fn search(domain: &Domain, range: Extent, place: Place, access: Access) -> Option<Lease> {
    let first = match place {
        Place::Large(..) | Place::Adopted(_) => domain.by_slice.get(range.start),
        Place::Pooled(block) => block.chunk.region_in(domain),
        Place::Small(..) | Place::Static(_) => None,
        Place::NewChunk | Place::Stack(_) | Place::Watched | Place::Unknown => return None,
    };
    let candidates = first.into_iter().chain(domain.by_hash.candidates(place.hash_key(range, access)));
    let candidates = candidates.chain(core::iter::once_with(|| domain.implicit.get()).flatten());
    // An old entry may lead to another domain's region, whose closing a hazard would get in the way of.
    for region in candidates.filter(|region| region.belongs_to(domain)) {
        let granted = region.access();
        if !access.is_met_by(granted) {
            continue;
        }
        let thread = place.try_hold().then(state::own_slot)??.vacant()?;
        let is_right = || match place {
            // SAFETY: it is called only once the gate has let the slot in.
            Place::Adopted(_) => unsafe { adopted::serves(region, range) },
            _ if place.is_adopted() => region.adoption().is_some(),
            _ => !place.needs_exact_bounds(access) || region.extent() == range,
        };
        let enter = || region.gate.enter(thread.bit()) && is_right();
        let suits = || region.grants(granted.bits()) && region.takes_hit(range);
        if let Some(lease) = try_region(domain, thread, region, range, suits, enter).or_retract(thread) {
            return Some(lease);
        }
    }
    None
}

/// For an unguarded region that this thread has hit before.
#[inline(always)]
fn try_familiar(
    domain: &Domain,
    thread: &'static ThreadSlot,
    region: &'static Region,
    range: Extent,
    access_bits: u32,
) -> Attempt {
    let enter = || region.gate.admits(thread.user());
    try_region(domain, thread, region, range, || region.grants_openly(access_bits), enter)
}

/// The protocol of every hit: publish the hazard, pass the gate, and only then believe the region's record.
#[inline(always)]
fn try_region(
    domain: &Domain,
    thread: &'static ThreadSlot,
    region: &'static Region,
    range: Extent,
    suits: impl FnOnce() -> bool,
    pass_gate: impl FnOnce() -> bool,
) -> Attempt {
    let Some(ticket) = thread.slot.publish(Hazard { region: region.address(), range }) else { return Attempt::Miss };
    // SAFETY: it is called only once the gate has let the slot's thread in.
    let keys = || unsafe { region.keys_unlocked() };
    if pass_gate()
        && region.belongs_to(domain)
        && suits()
        && !range.is_empty()
        && Extent::at(keys().addr.addr(), keys().length).contains(range)
    {
        domain.hits.count(thread);
        return Attempt::Hit(Lease::in_slot(keys(), &thread.slot, ticket, region));
    }
    crate::os::unlikely();
    Attempt::Mistaken
}

impl Attempt {
    #[inline(always)]
    fn or_retract(self, thread: &ThreadSlot) -> Option<Lease> {
        match self {
            Attempt::Hit(lease) => return Some(lease),
            Attempt::Mistaken => release::retract(&thread.slot),
            Attempt::Miss => {}
        }
        None
    }
}
