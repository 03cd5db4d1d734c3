//! Finds a region under the lock, and leaves the way there for hits.

use crate::heap::checked;
use crate::os::{Extent, SLICE};
use crate::register::index::Query;
use crate::register::memory::{Place, Request};
use crate::register::policy::{slack, tiles};
use crate::register::state::{CountedLease, Domain, Region, Registry, Stage, lane};
use crate::register::types::{Found, Keys, Kinds, kinds_where};
use core::ptr;

/// Begins a lease on a cached region that serves the request, and returns its keys.
pub fn lease_cached(registry: &mut Registry, domain: &Domain, request: &Request, lease: &CountedLease) -> Option<Keys> {
    let region = find(registry, domain, request, |region| slack::may_lease(registry, domain, region, request.range))?;
    Some(begin(registry, domain, region, request, lease))
}

/// The same whatever the slack, for when no tighter region can be made.
pub fn lease_any(registry: &mut Registry, domain: &Domain, request: &Request, lease: &CountedLease) -> Option<Keys> {
    domain.check_open(registry).ok()?;
    let region = find(registry, domain, request, |_| true)?;
    Some(begin(registry, domain, region, request, lease))
}

fn begin(
    registry: &mut Registry,
    domain: &Domain,
    region: &'static Region,
    request: &Request,
    lease: &CountedLease,
) -> Keys {
    slack::note_use(registry, domain, region, request.range);
    remember(registry, domain, region, request, Extent::at(request.range.start, 1));
    registry.count(domain, |stats| stats.hits += 1);
    registry.begin_lease(lease, region, request.range, request.mode.loose);
    region.keys(registry)
}

fn find(
    registry: &Registry,
    domain: &Domain,
    request: &Request,
    fits: impl Fn(&Region) -> bool,
) -> Option<&'static Region> {
    const SHARED: Kinds = kinds_where!(rules => rules.found.is_shared());
    /// How many regions with too much slack are passed over.
    const TRIES: usize = 8;
    let Request { range, place, access, mode } = *request;
    if domain.setup(registry).flags.no_overlap && !mode.exact {
        return tiles::find(registry, domain, request);
    }
    let kinds = domain.kinds(registry).and(place.trusted_kinds());
    let kinds = if mode.exact { kinds.except(SHARED) } else { kinds.and(SHARED) };
    access.met_by().flat_map(|rights| kinds.iter().map(move |kind| lane(kind, rights))).find_map(|lane| {
        let query = Query::containing(lane, range);
        // Of the regions that start with the range, the shortest comes first.
        let tightest = || domain.serving(registry).search(query.starting_from(range.start)).take(1);
        if mode.exact || place.needs_exact_bounds(access) {
            return tightest().find(|region| region.extent() == range);
        }
        let mut containing = domain.serving(registry).search(query);
        let first = containing.next()?;
        let mut candidates = core::iter::once(first).chain(containing).take(TRIES).chain(tightest());
        candidates.find(|region| fits(region))
    })
}

/// Lets the next such request find the region without the lock. `slices` are those that may lead to it.
pub fn remember(registry: &Registry, domain: &Domain, region: &'static Region, request: &Request, slices: Extent) {
    // A hit through the slice index checks no identity, and short ranges would take a slice's entry from each other.
    let suits_slices =
        || region.adoption().is_none_or(|adoption| region.is_plainly_adopted() && adoption.extent().len() >= SLICE);
    match region.life(registry).kind.rules().found {
        Found::Never | Found::WhenUnleased | Found::UnderLock | Found::ByChunk => return,
        _ if domain.setup(registry).flags.no_overlap => return,
        Found::ByDomain => return domain.implicit.set(region),
        // Outside the heap, the executable and adopted ranges, a hit takes the lock.
        Found::BySlice | Found::ByHash if matches!(request.place, Place::Watched | Place::Unknown) => return,
        Found::BySlice if !checked::is_on() && suits_slices() => {
            // Two regions that share a slice must not take its entry from each other at every acquire.
            if slices == region.extent() || domain.by_slice.get(slices.start).is_none() {
                domain.by_slice.each(slices, |entry| {
                    if entry.get().is_none_or(|old| old.grants(region.access().bits())) {
                        entry.set(region);
                    }
                });
            }
            if domain.by_slice.get(request.range.start).is_some_and(|found| ptr::eq(found, region)) {
                return;
            }
        }
        Found::BySlice | Found::ByHash => {}
    }
    let key = request.place.hash_key(request.range, request.access);
    domain.by_hash.insert(key, region, |key, region| may_lead_to_hit(registry, domain, key, region));
}

/// Whether an entry of a domain's hash index is still of use.
pub fn may_lead_to_hit(registry: &Registry, domain: &Domain, key: usize, region: &Region) -> bool {
    let is_near = region.extent().overlaps(Extent::at(key & !(SLICE - 1), 3 * SLICE));
    region.life(registry).stage == Stage::Active && region.belongs_to(domain) && is_near
}

/// Retires the regions that a new one makes useless. Call it before that one serves.
pub fn supersede(registry: &mut Registry, domain: &Domain, new: &'static Region) {
    let (extent, lane) = (new.extent(), lane(new.life(registry).kind, new.access()));
    let mut query = Query::overlapping(lane, extent).starting_from(extent.start);
    // As none contains another, those that start later end later.
    while let Some(old) = domain.serving(registry).next(&mut query).filter(|old| extent.contains(old.extent())) {
        if old.life(registry).kind.rules().found != Found::ByChunk {
            registry.retire(old);
        }
    }
}
