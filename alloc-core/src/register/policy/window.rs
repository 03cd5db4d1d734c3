//! Decides what to register for a request that missed.
//!
//! Knowing the block lets one region serve many requests, so a miss registers a *window*: a range around the request.
//! But pinning faults pages in, so a window starts small, and grows only as the buffer is walked.

use super::{budget, slack};
use crate::os::pages::HUGE_PAGE;
use crate::os::{Extent, KIB, MIB, SLICE, clock, pages};
use crate::register::index::Query;
use crate::register::memory::{Place, Request, notifier};
use crate::register::state::{Adoption, Domain, Plan, Region, Registry, lane};
use crate::register::types::{AT_RELEASE, Ends, Kind, Pinning, Reuse};
use crate::span::{Span, State, map, policy, purge, store};

/// The first window in a large block, and the alignment of later ones.
const FIRST_WINDOW: usize = MIB;
/// A window beside another is this many times as long.
const GROWTH: usize = 4;
/// A window takes in a region that it overlaps unless that one is this many times as long, which
/// bounds what is pinned anew by a multiple of what was asked.
const MAX_ABSORBED: usize = 32;
/// The same for a region that is in use. It stays beside the window, so its pages are charged twice.
const MAX_ABSORBED_IN_USE: usize = 4;
/// How many of the regions at one place may shape a window.
const NEIGHBOURS: usize = 16;

/// How much to ask of the backend. Refusals lead from the last to the first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// The very range and rights that were asked, uncached: the program may have protected the rest.
    Literal,
    /// The range that was asked, cached.
    Exact,
    Window,
}

pub fn plan(registry: &Registry, domain: &Domain, request: &Request, level: Level) -> Plan {
    let (range, device) = (request.range, &domain.setup(registry).device);
    let kind = kind_for(registry, domain, request, level);
    let is_cached = kind.rules().ends != Ends::WithItsLease;
    let exact = Plan::exact(kind, range, if is_cached { request.access.for_cache() } else { request.access });
    let exact = Plan { identity: request.place.identity(), ..exact };
    if kind == Kind::Implicit {
        return Plan { extent: Extent::ALL, ..exact };
    }
    let may_widen =
        level == Level::Window && kind.rules().found.is_shared() && !request.place.needs_exact_bounds(exact.access);
    let may_widen = may_widen && !purge::is_running();
    let window = may_widen.then(|| window(registry, domain, request, &exact));
    let extent = window.filter(|window| window.len() <= device.max_region_length).unwrap_or(range);
    debug_assert!(extent.contains(range));

    let slack_if = |charge: usize| charge - device.pinning.bytes(range);
    let huge_slack = slack_if(extent.round_out(HUGE_PAGE).len());
    let may_be_huge = budget::may_charge_huge_pages(registry, domain, extent);
    let splits_huge_pages = match may_be_huge {
        true => level < Level::Window || !slack::fits_a_lease(registry, domain, huge_slack, true),
        false => fears_unseen_huge_pages(registry, domain, extent),
    };
    let is_on_huge_pages = may_be_huge && is_cached && !splits_huge_pages;
    let slack = if may_be_huge && !splits_huge_pages { huge_slack } else { slack_if(device.pinning.bytes(extent)) };
    // A pool's chunk is all in use.
    let slack = if kind.rules().ends == Ends::ByItsOwner { 0 } else { slack };
    // Only a region that other requests share can come to have more. A tile is never replaced by a tighter one.
    let may_have_more = kind.rules().found.is_shared()
        && kind.rules().ends != Ends::ByItsOwner
        && !domain.setup(registry).flags.no_overlap;
    let most_slack =
        if may_have_more { (slack + device.pinning.bytes(range)).saturating_sub(pages::size()) } else { 0 };
    Plan {
        extent,
        slack,
        most_slack,
        is_guarded: slack::needs_guard(registry, domain, most_slack),
        is_on_huge_pages,
        splits_huge_pages,
        ..exact
    }
}

/// The program may have asked for huge pages itself. Nothing cheap shows them, and once pinned they cannot be split. So
/// they are split on suspicion: where they are likely, once they could fill the leases' share of the memlock limit, and
/// anywhere once that limit has been met.
fn fears_unseen_huge_pages(registry: &Registry, domain: &Domain, extent: Extent) -> bool {
    let are_likely = || map::span_at(extent.start).is_none_or(|span| span.len() >= HUGE_PAGE);
    let could_fill_share = || registry.total().counted_leases * HUGE_PAGE > budget::total_bytes(registry) / 4;
    domain.setup(registry).shares_memlock
        && (domain.refusals(registry).has_lacked_room() || (could_fill_share() && are_likely()))
}

/// The one place that says which kind of region each kind of memory gets.
fn kind_for(registry: &Registry, domain: &Domain, request: &Request, level: Level) -> Kind {
    let (setup, is_exact) = (domain.setup(registry), request.mode.exact);
    let (keeps, pinning) = (setup.reuse == Reuse::Keep, setup.device.pinning);
    let is_cached =
        level > Level::Literal && domain.current_limits(registry).idle() != AT_RELEASE && !domain.awaits_fork(registry);
    match request.place {
        Place::NewChunk => Kind::Pool,
        _ if !is_cached => Kind::Transient,
        _ if request.is_local_on_demand(pinning) => {
            if level == Level::Window && pinning == (Pinning::OnDemand { implicit: true }) {
                Kind::Implicit
            } else {
                Kind::OnDemand
            }
        }
        Place::Stack(_) | Place::Unknown => Kind::Transient,
        Place::Watched if is_exact || notifier::was_discarded(registry, request.range) => Kind::Transient,
        Place::Watched => Kind::Watched,
        Place::Static(_) | Place::Adopted(_) | Place::Small(..) | Place::Pooled(_) | Place::Large(..) if is_exact => {
            Kind::Exact
        }
        Place::Adopted(_) => Kind::Adopted,
        Place::Static(_) => Kind::Static,
        Place::Small(..) if keeps && !request.access.is_remote() => Kind::KeptSmall,
        Place::Small(..) | Place::Pooled(_) => Kind::SmallBlock,
        Place::Large(..) if keeps => Kind::KeptLarge,
        Place::Large(..) => Kind::LargeBlock,
    }
}

fn window(registry: &Registry, domain: &Domain, request: &Request, asked: &Plan) -> Extent {
    let (range, device) = (asked.extent, &domain.setup(registry).device);
    let affordable = slack::room_to_lease(registry, domain).saturating_add(device.pinning.bytes(range));
    let cap = budget::window_cap(registry, domain).min(affordable);
    let survey = Survey { registry, domain, asked, cap, is_loose: request.mode.loose };
    let if_affordable = |block| if device.pinning.bytes(block) <= affordable { block } else { range };
    // A lease on the rest of a page must not keep an adopted neighbour from being disowned.
    let unless_adopted = |pages| if Adoption::overlapping(registry, pages).next().is_none() { pages } else { range };
    match request.place {
        Place::Small(span, _) if asked.kind == Kind::OnDemand => span.extent(),
        Place::Small(_, block) if asked.kind == Kind::KeptSmall => {
            survey.over_small(block).unwrap_or(if_affordable(block))
        }
        Place::Small(_, block) => if_affordable(block),
        // What is not pinned is not faulted in either.
        Place::Large(_, block) if device.pinning.is_on_demand() => {
            shorten(block, range, device.max_region_length).clip(block)
        }
        // The next block here may start and end elsewhere in the span.
        Place::Large(span, _) if asked.kind == Kind::KeptLarge => survey.in_large(span.extent()),
        Place::Large(_, block) => survey.in_large(block),
        Place::Pooled(block) => survey.in_large(block.extent()).clip(block.extent()),
        Place::Adopted(adopted) if adopted.is_whole => survey.in_large(adopted.adoption.extent()),
        Place::Static(segment) => unless_adopted(range.round_out(pages::size()).clip(segment)),
        Place::Watched | Place::Unknown => unless_adopted(range.round_out(pages::size())),
        Place::NewChunk | Place::Adopted(_) | Place::Stack(_) => range,
    }
}

/// A look at the regions around a request, for a window of at most `cap` bytes.
struct Survey<'a> {
    registry: &'a Registry,
    domain: &'a Domain,
    asked: &'a Plan,
    cap: usize,
    /// Other code's cache keeps its leases for as long as it can, so there a lease is no sign of use.
    is_loose: bool,
}

impl Survey<'_> {
    /// The domain's regions of the same kind and rights that overlap a range, and start no earlier than `from`.
    fn sibling_regions(&self, range: Extent, from: usize) -> impl Iterator<Item = &'static Region> {
        let query = Query::overlapping(lane(self.asked.kind, self.asked.access), range).starting_from(from);
        self.domain.serving(self.registry).search(query)
    }

    fn siblings(&self, range: Extent, from: usize) -> impl Iterator<Item = Extent> {
        self.sibling_regions(range, from).map(Region::extent)
    }

    fn in_large(&self, block: Extent) -> Extent {
        let (range, cap) = (self.asked.extent, self.cap);
        let mut window =
            if block.len() <= 2 * FIRST_WINDOW { block } else { range.round_out(FIRST_WINDOW).clip(block) };
        let beside = Extent { start: window.start - 1, end: window.end + 1 }.clip(block);
        for walked in self.siblings(beside, 0).take(NEIGHBOURS).map(|sibling| sibling.clip(block)) {
            let stride = GROWTH * walked.len();
            let onward = match walked.start <= range.start {
                true => Extent::at(range.start, stride),
                false => Extent { start: range.end.saturating_sub(stride), end: range.end },
            };
            window = window.hull(onward.round_out(FIRST_WINDOW).clip(block));
        }
        if window.len() > cap {
            return shorten(window, range.round_out(pages::size()), cap);
        }
        // Under `keep` this reaches beyond the block, but only over pages that are pinned already.
        let at_ends = [window.start, window.end - 1]
            .into_iter()
            .flat_map(|end| self.sibling_regions(Extent::at(end, 1), 0).take(NEIGHBOURS));
        let is_in_use = |other| !self.is_loose && self.registry.lease_count(other) > 0;
        let is_within = |other: &Region, times: usize| other.extent().len() / times <= window.len();
        at_ends
            .filter(|other| {
                is_within(other, MAX_ABSORBED_IN_USE) || is_within(other, MAX_ABSORBED) && !is_in_use(*other)
            })
            .map(Region::extent)
            .fold(window, |merged, other| Some(merged.hull(other)).filter(|hull| hull.len() <= cap).unwrap_or(merged))
    }

    /// Covers the spans around a small block, free ones too, as the next small blocks will be there.
    fn over_small(&self, block: Extent) -> Option<Extent> {
        let core = block.round_out(SLICE);
        let wanted = (self.domain.usage(self.registry).kept_small_bytes / 2).max(256 * KIB);
        let length = Some(wanted.min(self.cap) & !(SLICE - 1)).filter(|&length| length >= core.len())?;
        let mut reach = Extent { start: core.end.saturating_sub(length), end: core.start + length };
        if let Some(after) = self.siblings(reach, core.start + 1).next() {
            reach.end = after.start.max(core.end);
        }
        // A binary search for the end of the nearest region before the block.
        let mut probe = core.start;
        while reach.start < probe {
            match self.siblings(Extent { start: (reach.start + probe) / 2, end: core.start + 1 }, 0).next() {
                Some(before) => reach.start = before.end.min(probe),
                None => probe = (reach.start + probe) / 2,
            }
        }
        let may_cover = |span: &&Span| match span.state() {
            State::Large | State::Waiting => span.len() <= FIRST_WINDOW,
            state => state == State::Small || state.is_free(),
        };
        let mut store = store::lock();
        let mut mapped = core;
        while let Some(next) = map::span_at(mapped.end).filter(|_| mapped.end < reach.end).filter(may_cover) {
            mapped.end = next.extent().end;
        }
        while let Some(next) = map::span_at(mapped.start - 1).filter(|_| mapped.start > reach.start).filter(may_cover) {
            mapped.start = next.start();
        }
        let window = shorten(mapped.clip(reach), core, length);
        policy::note_free_memory_pinned();
        store.make_dirty(window.round_out(SLICE), clock::coarse());
        Some(window)
    }
}

/// At most `cap` bytes of a window, but all of `core`; what follows `core` is preferred.
fn shorten(window: Extent, core: Extent, cap: usize) -> Extent {
    let cap = (cap & !(pages::size() - 1)).max(core.len());
    let end = window.end.min(core.start.saturating_add(cap));
    Extent { start: window.start.max(end.saturating_sub(cap)), end }
}
