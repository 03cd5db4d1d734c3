//! What to register for a backend whose regions must never share a page, such as `cudaHostRegister`.
//!
//! A leased region can be neither widened nor replaced, so a later request that straddles its edge would have to fail.
//! Edges are therefore put where no request can straddle them: a miss registers a whole *tile*, which is a span of
//! small blocks, a large block, a pool's chunk, an adopted range, a data segment, or the thread's stack. A region that is
//! left from the memory's earlier use serves only if it fits today's tile. Any other is never leased, and can make way.
//!
//! Every lease is counted. One in a hazard slot could begin just as its region is evicted, and would then shut every
//! other request out of the tile.

use super::budget;
use super::window::{self, Level};
use crate::os::{Error, Extent, pages};
use crate::register::memory::{Place, Request};
use crate::register::state::{Adoption, Domain, Plan, Region, Registry, Search, Selection, Stage};
use crate::register::types::{Ends, Kind, Kinds};
use crate::span::{State, map, purge};

/// The bounds within which the memory around a request is as stable as the request is, if any are known.
fn home(request: &Request) -> Option<Extent> {
    match request.place {
        Place::Small(span, _) | Place::Large(span, _) => Some(span.extent()),
        Place::Pooled(block) => Some(block.chunk.extent()),
        Place::Static(segment) => Some(segment),
        Place::Adopted(adopted) => Some(adopted.adoption.extent()),
        Place::Stack(stack) => Some(stack.bounds),
        // A range across small blocks.
        Place::Unknown => {
            let span = map::span_at(request.range.start).filter(|span| span.state() == State::Small);
            span.map(|span| span.extent()).filter(|span| span.contains(request.range))
        }
        Place::NewChunk | Place::Watched => None,
    }
}

fn regions_on(registry: &Registry, domain: &Domain, range: Extent) -> impl Iterator<Item = &'static Region> {
    let on_its_pages = registry.regions().overlapping(Selection::ALL, range.round_out(pages::size()));
    on_its_pages.filter(move |region| region.belongs_to(domain))
}

/// The one region on a request's pages, if it may serve.
pub fn find(registry: &Registry, domain: &Domain, request: &Request) -> Option<&'static Region> {
    let Request { range, place, access, .. } = *request;
    let region = regions_on(registry, domain, range).next().filter(|region| region.extent().contains(range))?;
    let (life, extent) = (region.life(registry), region.extent());
    // There can be no second region with fewer rights, so local access takes whatever there is.
    let has_rights =
        if access.is_remote() { access.is_met_by(region.access()) } else { region.access().includes(access) };
    let is_trusted = || match (home(request), place) {
        (Some(home), Place::Unknown) => life.kind.rules().pins && home.contains(extent),
        (Some(home), _) => (life.kind == Kind::Shared || place.trusted_kinds().has(life.kind)) && home.contains(extent),
        // The program may have remapped any page that has no lease.
        (None, _) if life.kind == Kind::Shared => registry.do_leases_cover(region, range),
        (None, _) => place.trusted_kinds().has(life.kind),
    };
    let is_shared = life.stage == Stage::Active && life.kind.rules().found.is_shared();
    // Outside a block, nothing but the very bytes that were asked bounds a remote key.
    let needs_exact_bounds =
        place.needs_exact_bounds(access) || (access.is_remote() && matches!(place, Place::Unknown));
    // A lease on less than a miss would register fixes an edge inside the tile.
    let is_enough =
        || life.counted_leases > 0 || extent.contains(wanted(registry, domain, request, Level::Window, life.kind));
    (is_shared && has_rights && (!needs_exact_bounds || extent == range) && is_trusted() && is_enough())
        .then_some(region)
}

pub fn plan(registry: &Registry, domain: &Domain, request: &Request, level: Level) -> Plan {
    let least = window::plan(registry, domain, request, level.min(Level::Exact));
    let least = Plan { slack: 0, ..least };
    let (is_local, is_cached) = (!request.access.is_remote(), least.kind.rules().ends == Ends::WhenEvicted);
    let kind = match request.place {
        Place::NewChunk => return least,
        _ if request.mode.exact || !(is_local || is_cached) => return least,
        _ if !is_cached => Kind::Shared,
        Place::Small(..) | Place::Pooled(_) if is_local => Kind::KeptSmall,
        _ => least.kind,
    };
    let access = if level == Level::Literal { least.access } else { least.access.for_cache() };
    Plan { kind, access, extent: wanted(registry, domain, request, level, kind), ..least }
}

/// The tile, or else the request's pages, up to the regions that cannot make way.
fn wanted(registry: &Registry, domain: &Domain, request: &Request, level: Level, kind: Kind) -> Extent {
    let Request { range, place, access, .. } = *request;
    let tile = match place {
        _ if place.needs_exact_bounds(access) => Some(range),
        Place::Small(_, block) if access.is_remote() => Some(block),
        Place::Pooled(block) if access.is_remote() => Some(block.extent()),
        Place::Large(_, block) if kind != Kind::KeptLarge => Some(block),
        Place::Adopted(adopted) if !adopted.is_whole => Some(range),
        Place::Stack(stack) => Some(Extent { start: stack.floor, ..stack.bounds }),
        _ => home(request),
    };
    let own_pages = range.round_out(pages::size()).clip(tile.unwrap_or(Extent::ALL));
    let longest = budget::total_bytes(registry)
        .min(budget::bytes_of(registry, domain).unwrap_or(usize::MAX))
        .min(domain.setup(registry).device.max_region_length);
    let is_allowed = |extent: &Extent| {
        let is_in_adopted = matches!(place, Place::Adopted(_) | Place::Pooled(_));
        extent.len() <= longest && (is_in_adopted || Adoption::overlapping(registry, *extent).next().is_none())
    };
    let tile = tile.filter(|_| level == Level::Window && !purge::is_running());
    let most = tile.into_iter().chain([own_pages]).find(is_allowed).unwrap_or(range);
    let fixed = regions_on(registry, domain, most).filter(|region| obstruction(registry, region).is_some());
    fixed.map(|region| region.extent().round_out(pages::size())).fold(most, |gap, taken| match taken {
        _ if taken.end <= range.start => gap.clip(Extent { start: taken.end, ..gap }),
        _ if taken.start >= range.end => gap.clip(Extent { end: taken.start, ..gap }),
        _ => gap,
    })
}

/// Why a region cannot be deregistered now, if it cannot.
fn obstruction(registry: &Registry, region: &'static Region) -> Option<Error> {
    let life = region.life(registry);
    let cause = if registry.lease_count(region) > 0 {
        "regions must not overlap, and a leased one that cannot serve the range shares a page with it"
    } else if !matches!(life.stage, Stage::Active | Stage::Queued) {
        "regions must not overlap, and one that shares a page with the range has not been deregistered yet"
    } else if life.kind.rules().ends == Ends::ByItsOwner && !life.is_retired {
        "regions must not overlap, and the range shares a page with a pool's region, which lacks its rights or part of it"
    } else {
        return None;
    };
    Some(Error::new(libc::EBUSY, cause))
}

/// Retires the regions that share a page with a new one, if the domain forbids that, and says whether there were any.
pub fn make_way(registry: &mut Registry, domain: &Domain, extent: Extent) -> Result<bool, Error> {
    if !domain.setup(registry).flags.no_overlap {
        return Ok(false);
    }
    if let Some(error) = regions_on(registry, domain, extent).find_map(|region| obstruction(registry, region)) {
        return Err(error);
    }
    let mut search = Search::overlapping(Selection::in_service(Kinds::RETIRABLE), extent.round_out(pages::size()));
    while let Some(region) = registry.regions().next(&mut search) {
        if region.belongs_to(domain) {
            registry.retire(region);
        }
    }
    Ok(regions_on(registry, domain, extent).next().is_some())
}
