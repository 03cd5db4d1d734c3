//! Looking inside: spans, regions and counters. The structs are those of the C interface, less `size`.

use super::intervals::Search;
use super::region::{Kind, Region, Stage};
use super::registry::{self, Registry};
use super::{Access, Domain, Keys};
use crate::heap;
use crate::os::{Error, Extent, meta, text};
use crate::span::{Span, State, holder, map, store};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum SpanState {
    Free,
    Small,
    Large,
    Pool,
    Waiting,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SpanInfo {
    pub span: usize,
    pub span_length: usize,
    /// Zero where there is none.
    pub block: usize,
    pub block_length: usize,
    pub regions: u32,
    pub foreign_regions: u32,
    pub state: SpanState,
    pub reserved: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum RegionState {
    Cached,
    Uncached,
    Pool,
    Waiting,
    Stranded,
    Foreign,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct RegionInfo {
    pub domain: Option<&'static Domain>,
    pub keys: Keys,
    pub access: Access,
    pub state: RegionState,
    pub leases: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DomainStats {
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
    pub registrations: u64,
    pub deregistrations: u64,
    pub failed_registrations: u64,
    pub failed_deregistrations: u64,
    pub backend_ns: u64,
    pub regions: usize,
    pub pinned_bytes: usize,
    /// In regions that are retired, and not yet deregistered.
    pub waiting_bytes: usize,
    pub stranded_bytes: usize,
    pub max_bytes: usize,
    pub max_regions: usize,
    pub max_region_length: usize,
    pub peak_pinned_bytes: usize,
}

impl DomainStats {
    // SAFETY: it has only integers.
    pub const ZERO: Self = unsafe { core::mem::zeroed() };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Stats {
    pub mapped_bytes: usize,
    pub live_bytes: usize,
    pub kept_bytes: usize,
    pub waiting_bytes: usize,
    pub metadata_bytes: usize,
    pub pinned_bytes: usize,
    pub regions: usize,
    pub domains: usize,
    pub foreign_regions: usize,
    pub foreign_reuses: u64,
    pub foreign_frees: u64,
}

/// Describes the span and the block at any address of the heap.
pub fn query(address: *const u8) -> Result<SpanInfo, Error> {
    let address = address.addr();
    let mut info = first_span_in(Extent { start: address, end: address.saturating_add(1) })
        .ok_or(Error::new(libc::ENOENT, "the address is not in rdmalloc's heap"))?;
    if info.state == SpanState::Pool {
        let block =
            holder::get().zip(map::span_at(address)).and_then(|(holder, span)| (holder.pool_block)(span, address));
        (info.block, info.block_length) = block.map_or((0, 0), |block| (block.start, block.len()));
    }
    Ok(info)
}

/// Every span, by address. No lock is held between steps.
pub fn spans() -> impl Iterator<Item = SpanInfo> {
    let mut rest = Extent::ALL;
    core::iter::from_fn(move || {
        loop {
            // The long search takes no lock, so its result is checked under one.
            let near = map::first_span_in(rest)?.start().max(rest.start);
            let found = first_span_in(Extent::at(near, 1));
            rest.start = found.map_or(near + crate::os::SLICE, |info| info.span + info.span_length);
            if found.is_some() {
                return found;
            }
        }
    })
}

fn first_span_in(range: Extent) -> Option<SpanInfo> {
    let registry = registry::lock();
    let _store = store::lock();
    let span = map::first_span_in(range)?;
    let state = span_state(span);
    let has_block =
        matches!(state, SpanState::Large | SpanState::Waiting) || (state == SpanState::Small && span.block_size() != 0);
    let block = span.block_at(range.start).filter(|_| has_block).unwrap_or_default();
    let count = |foreign| {
        registry.regions.overlapping(span.extent()).filter(|region| region.domain().is_none() == foreign).count() as u32
    };
    Some(SpanInfo {
        span: span.start(),
        span_length: span.len(),
        block: block.start,
        block_length: block.len(),
        regions: count(false),
        foreign_regions: count(true),
        state,
        reserved: 0,
    })
}

fn span_state(span: &Span) -> SpanState {
    match span.state() {
        State::Clean | State::Dirty | State::Held | State::InTransit => SpanState::Free,
        State::Small => SpanState::Small,
        State::Large => SpanState::Large,
        State::Pool => SpanState::Pool,
        State::Waiting | State::Lost => SpanState::Waiting,
    }
}

/// A domain's regions, or all, foreign ones too. No lock is held between steps.
pub fn regions(domain: Option<&'static Domain>) -> impl Iterator<Item = RegionInfo> {
    let mut search = Search::new(Extent::ALL);
    core::iter::from_fn(move || {
        loop {
            let registry = registry::lock();
            let region = registry.regions.next(&mut search)?;
            if region.stage.get(&registry) != Stage::Registering
                && domain.is_none_or(|domain| region.belongs_to(domain))
            {
                return Some(registry.describe(region));
            }
        }
    })
}

impl Registry {
    fn describe(&self, region: &'static Region) -> RegionInfo {
        let leases = self.lease_count(region);
        let state = match (region.kind.get(self), region.stage.get(self)) {
            (Kind::Foreign, _) => RegionState::Foreign,
            (Kind::Transient, Stage::Active) => RegionState::Uncached,
            (Kind::Pool, Stage::Active) => RegionState::Pool,
            (_, Stage::Active) => RegionState::Cached,
            (_, Stage::Stranded) => RegionState::Stranded,
            _ => RegionState::Waiting,
        };
        RegionInfo { domain: region.domain(), keys: region.keys.get(self), access: region.access(), state, leases }
    }

    fn domain_stats(&mut self, domain: &Domain) -> DomainStats {
        let book = domain.book.as_mut(self);
        let (stats, active_bytes) = (book.stats, book.active_bytes);
        DomainStats {
            hits: stats.hits + domain.unlocked_hits(self),
            waiting_bytes: stats.pinned_bytes - active_bytes - stats.stranded_bytes,
            max_bytes: domain.limits.get(self).hard_bytes().unwrap_or(self.total_budget()),
            max_regions: self.region_budget(domain),
            max_region_length: domain.setup.get(self).device.max_region_length,
            ..stats
        }
    }
}

impl Domain {
    pub fn stats(&self) -> Result<DomainStats, Error> {
        let mut registry = registry::lock();
        self.check_open(&registry)?;
        Ok(registry.domain_stats(self))
    }
}

/// The sum over all domains, closed ones too, with the process's budget.
pub fn total_stats() -> DomainStats {
    let mut registry = registry::lock();
    let mut totals = DomainStats {
        max_bytes: registry.total_budget(),
        max_regions: usize::MAX,
        max_region_length: usize::MAX,
        ..registry.totals
    };
    for domain in registry.domains() {
        if domain.check_open(&registry).is_ok() {
            totals.hits += domain.unlocked_hits(&registry);
            totals.waiting_bytes += registry.domain_stats(domain).waiting_bytes;
        }
    }
    totals
}

pub fn stats() -> Stats {
    let (live_bytes, cached_bytes, metadata_bytes) = (heap::live_bytes(), heap::cached_bytes(), meta::mapped_bytes());
    let registry = registry::lock();
    let store = store::lock();
    Stats {
        mapped_bytes: store.mapped_bytes,
        live_bytes: live_bytes + registry.live_pool_bytes(),
        kept_bytes: store.kept_bytes() + cached_bytes,
        waiting_bytes: registry.waiting_bytes,
        metadata_bytes,
        pinned_bytes: registry.totals.pinned_bytes,
        regions: registry.totals.regions,
        domains: registry.open_domains().count(),
        foreign_regions: registry.foreign_regions,
        foreign_reuses: registry.foreign_reuses,
        foreign_frees: heap::foreign_frees(),
    }
}

/// The checked mode's last word.
pub(super) fn report_leases_at_exit_if_checked() {
    extern "C" fn report() {
        const MOST_LINES: usize = 10;
        let mut leased = regions(None).filter(|region| region.leases > 0 && region.state != RegionState::Pool);
        for RegionInfo { keys, leases, .. } in leased.by_ref().take(MOST_LINES) {
            text::say(format_args!(
                "{:p}: {leases} lease(s) on this region of {} bytes still open at exit",
                keys.addr, keys.length
            ));
        }
        match leased.count() {
            0 => {}
            more => text::say(format_args!("{more} more regions are still leased at exit")),
        }
    }
    if heap::checked::is_on() {
        // SAFETY: the handler is a function of this library.
        unsafe { libc::atexit(report) };
    }
}
