//! Decides what to register for a request that missed.
//!
//! Knowing the block lets one region serve many requests. But pinning faults pages in, so a window
//! starts small, and grows only as the buffer is walked.

use super::acquire::Request;
use super::domain::{AT_RELEASE, Reuse};
use super::place::Place;
use super::region::{Kind, Region, Stage};
use super::registry::Registry;
use super::{Access, Domain, Pinning};
use crate::os::{Extent, KIB, MIB, SLICE, clock, pages};
use crate::span::{Span, State, map, store};

/// The first window in a large block, and the alignment of later ones.
const FIRST_WINDOW: usize = MIB;
/// A window beside another is this many times as long.
const GROWTH: usize = 4;
/// A window takes in a region that it overlaps unless that one is this many times as long, which
/// bounds what is pinned anew by a multiple of what was asked.
const MAX_ABSORBED: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    pub kind: Kind,
    pub extent: Extent,
    pub access: Access,
}

/// How much to ask of the backend. Each refusal lowers it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ambition {
    /// The very range and rights that were asked, uncached: the program may have protected the rest.
    Literal,
    /// The range that was asked, cached.
    Exact,
    Window,
}

impl Registry {
    pub(super) fn plan(&mut self, domain: &Domain, request: &Request, ambition: Ambition) -> Plan {
        let Request { range, place, .. } = *request;
        let (keeps, device) = (domain.setup.get(self).reuse == Reuse::Keep, domain.setup.get(self).device);
        let is_cached = ambition > Ambition::Literal && domain.limits.get(self).idle() != AT_RELEASE;
        let kind = match place {
            Place::NewChunk => Kind::Pool,
            _ if !is_cached => Kind::Transient,
            _ if request.is_local_on_demand(device.pinning) => Kind::OnDemand,
            Place::Unknown => Kind::Transient,
            Place::Watched if request.mode.exact || self.discards.overlaps(range) => Kind::Transient,
            Place::Watched => Kind::Watched,
            _ if request.mode.exact => Kind::Exact,
            Place::Static(_) => Kind::Static,
            Place::Small(..) if keeps && !request.access.is_remote() => Kind::KeptSmall,
            Place::Small(..) | Place::Pooled(_) => Kind::SmallBlock,
            Place::Large(..) if keeps => Kind::KeptLarge,
            Place::Large(..) => Kind::LargeBlock,
        };
        let access = if kind == Kind::Transient { request.access } else { request.access.for_cache() };
        let exact = Plan { kind, extent: range, access };
        let cap = self.window_cap(domain);
        let window = match (kind, place) {
            (Kind::Transient | Kind::Exact, _) => range,
            _ if ambition < Ambition::Window || place.needs_exact_bounds(access) => range,
            (Kind::OnDemand, _) if device.pinning == (Pinning::OnDemand { implicit: true }) => {
                return Plan { extent: Extent::ALL, ..exact };
            }
            (Kind::OnDemand, Place::Small(span, _)) => span.extent(),
            // What is not pinned is not faulted in either.
            (_, Place::Large(_, block)) if device.pinning.is_on_demand() => {
                shorten(block, range, device.max_region_length).clip(block)
            }
            (Kind::KeptSmall, Place::Small(_, block)) => self.window_over_small(domain, &exact, block, cap),
            (_, Place::Small(_, block)) => block,
            // The next block here may start and end elsewhere in the span.
            (Kind::KeptLarge, Place::Large(span, _)) => self.window_in_large(domain, &exact, span.extent(), cap),
            (_, Place::Large(_, block)) => self.window_in_large(domain, &exact, block, cap),
            (_, Place::Static(segment)) => range.round_out(pages::size()).clip(segment),
            (_, Place::Pooled(block)) => self.window_in_large(domain, &exact, block.extent(), cap).clip(block.extent()),
            (_, Place::Watched | Place::Unknown) => range.round_out(pages::size()),
            (_, Place::NewChunk) => range,
        };
        debug_assert!(window.contains(range));
        let fits = window.len() <= device.max_region_length;
        Plan { extent: if fits { window } else { range }, ..exact }
    }

    /// The domain's active regions of a plan's kind and rights that overlap a range.
    pub(super) fn siblings(
        &self,
        domain: &Domain,
        plan: &Plan,
        range: Extent,
    ) -> impl Iterator<Item = &'static Region> {
        self.regions.overlapping(range).filter(move |region| self.is_sibling(region, domain, plan))
    }

    pub(super) fn is_sibling(&self, region: &Region, domain: &Domain, plan: &Plan) -> bool {
        region.belongs_to(domain)
            && region.stage.get(self) == Stage::Active
            && region.kind.get(self) == plan.kind
            && region.grants(plan.access.bits())
    }

    fn window_in_large(&self, domain: &Domain, asked: &Plan, block: Extent, cap: usize) -> Extent {
        let range = asked.extent;
        let mut window =
            if block.len() <= 2 * FIRST_WINDOW { block } else { range.round_out(FIRST_WINDOW).clip(block) };
        let beside = Extent { start: window.start - 1, end: window.end + 1 }.clip(block);
        for walked in self.siblings(domain, asked, beside).map(|region| region.extent().clip(block)) {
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
        let overlapped = self.siblings(domain, asked, window).map(Region::extent);
        overlapped
            .filter(|other| other.len() / MAX_ABSORBED <= window.len())
            .fold(window, |merged, other| Some(merged.hull(other)).filter(|hull| hull.len() <= cap).unwrap_or(merged))
    }

    /// Covers the spans around a small block, free ones too, as the next small blocks will be there.
    fn window_over_small(&mut self, domain: &Domain, asked: &Plan, block: Extent, cap: usize) -> Extent {
        let core = block.round_out(SLICE);
        let length = (domain.book.as_mut(self).kept_small_bytes / 2).max(256 * KIB).min(cap) & !(SLICE - 1);
        if length < core.len() {
            return block;
        }
        let mut reach = Extent { start: core.end.saturating_sub(length), end: core.start + length };
        for other in self.siblings(domain, asked, reach).map(Region::extent) {
            if other.start <= core.start {
                reach.start = reach.start.max(other.end.min(core.start));
            } else {
                reach.end = reach.end.min(other.start.max(core.end));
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
        store.make_dirty(window.round_out(SLICE), clock::coarse());
        window
    }
}

/// At most `cap` bytes of a window, but all of `core`; what follows `core` is preferred.
fn shorten(window: Extent, core: Extent, cap: usize) -> Extent {
    let cap = (cap & !(pages::size() - 1)).max(core.len());
    let end = window.end.min(core.start.saturating_add(cap));
    Extent { start: window.start.max(end.saturating_sub(cap)), end }
}
