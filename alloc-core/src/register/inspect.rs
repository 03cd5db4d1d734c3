//! Looking inside: spans, regions and counters.

use super::memory::chunks;
use super::ops::reuse;
use super::policy::budget;
use super::sources;
use super::state::{self, Domain, Region, Registry, Search, Selection, Stage};
use super::types::{Access, DomainStats, Keys, Kinds, RegionState, SpanInfo, SpanState, Stats};
use crate::heap;
use crate::os::{Error, Extent, Isolated, meta, text};
use crate::span::{Span, State, holder, map, store};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

/// `rdmalloc_region_info`, less `size`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RegionInfo {
    pub domain: Option<&'static Domain>,
    pub keys: Keys,
    pub access: Access,
    pub state: RegionState,
    pub leases: usize,
}

/// Describes the span and the block at any address of the heap.
pub fn query(address: *const u8) -> Result<SpanInfo, Error> {
    let address = address.addr();
    let mut info = first_span_in(Extent { start: address, end: address.saturating_add(1) })
        .ok_or(Error::new(libc::ENOENT, "the address is not in rdmalloc's heap"))?;
    if info.state == SpanState::Pool {
        let block = holder::get().and_then(|holder| (holder.pool_block)(address));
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
    let registry = state::lock();
    let _store = store::lock();
    let span = map::first_span_in(range)?;
    let state = span_state(span);
    let has_block =
        matches!(state, SpanState::Large | SpanState::Waiting) || (state == SpanState::Small && span.block_size() != 0);
    let block = span.block_at(range.start).filter(|_| has_block).unwrap_or_default();
    let count = |kinds| registry.regions().count(Selection::any(kinds), span.extent()) as u32;
    Some(SpanInfo {
        span: span.start(),
        span_length: span.len(),
        block: block.start,
        block_length: block.len(),
        regions: count(Kinds::ALL.except(Kinds::FOREIGN)),
        foreign_regions: count(Kinds::FOREIGN),
        state,
        reserved: 0,
    })
}

fn span_state(span: &Span) -> SpanState {
    match span.state() {
        State::Clean | State::Dirty | State::LargeOnly | State::InTransit => SpanState::Free,
        State::Small => SpanState::Small,
        State::Large => SpanState::Large,
        State::Pool => SpanState::Pool,
        State::Waiting | State::Lost => SpanState::Waiting,
    }
}

/// A domain's regions, or all, foreign ones too. No lock is held between steps.
pub fn regions(domain: Option<&'static Domain>) -> impl Iterator<Item = RegionInfo> {
    let mut search = Search::overlapping(Selection::ALL, Extent::ALL);
    core::iter::from_fn(move || {
        loop {
            let registry = state::lock();
            let region = registry.regions().next_by_address(&mut search)?;
            if region.life(&registry).stage != Stage::Registering
                && domain.is_none_or(|domain| region.belongs_to(domain))
            {
                return Some(describe(&registry, region));
            }
        }
    })
}

fn describe(registry: &Registry, region: &'static Region) -> RegionInfo {
    let life = region.life(registry);
    let state = match life.stage {
        Stage::Active => life.kind.rules().shown_as,
        _ if life.has_failed => RegionState::Stranded,
        _ => RegionState::Waiting,
    };
    let leases = registry.lease_count(region);
    RegionInfo { domain: region.domain(), keys: region.keys(registry), access: region.access(), state, leases }
}

impl Domain {
    pub fn stats(&self) -> Result<DomainStats, Error> {
        let registry = state::lock();
        self.check_open(&registry)?;
        let (stats, total) = (self.usage(&registry).stats(), budget::total_bytes(&registry));
        let by_default = budget::bytes_of(&registry, self).map_or(total, |bytes| bytes.min(total));
        Ok(DomainStats {
            hits: stats.hits + self.hits.sum(registry.slots()),
            max_bytes: self.current_limits(&registry).hard_bytes().unwrap_or(by_default),
            max_regions: budget::regions_of(&registry, self),
            max_region_length: self.setup(&registry).device.max_region_length,
            ..stats
        })
    }
}

/// The sum over all domains, closed ones too, with the process's budget.
pub fn total_stats() -> DomainStats {
    let registry = state::lock();
    let stats = registry.total().stats();
    DomainStats {
        hits: stats.hits + registry.open_domains().map(|domain| domain.hits.sum(registry.slots())).sum::<u64>(),
        max_bytes: budget::total_bytes(&registry),
        max_regions: usize::MAX,
        max_region_length: usize::MAX,
        ..stats
    }
}

/// The heap's figures as users see them: free pages that a region keeps from leaving count as waiting.
pub fn heap_stats() -> Stats {
    let (stats, blocked_bytes) = stats_and_blocked_bytes();
    Stats { kept_bytes: stats.kept_bytes - blocked_bytes, waiting_bytes: stats.waiting_bytes + blocked_bytes, ..stats }
}

/// The same by what may be reused: only blocks that are held back count as waiting, and all free pages as kept.
pub fn stats() -> Stats {
    stats_and_blocked_bytes().0
}

fn stats_and_blocked_bytes() -> (Stats, usize) {
    let (live_bytes, cached_bytes, metadata_bytes) = (heap::live_bytes(), heap::cached_bytes(), meta::mapped_bytes());
    let registry = state::lock();
    let store = store::lock();
    let stats = Stats {
        mapped_bytes: store.mapped_bytes,
        live_bytes: live_bytes + chunks::live_bytes(&registry),
        kept_bytes: store.kept_bytes() + cached_bytes,
        waiting_bytes: reuse::waiting_bytes(&registry),
        metadata_bytes,
        pinned_bytes: registry.total().pinned_bytes,
        regions: registry.total().regions,
        domains: registry.domains().open_count(),
        foreign_regions: registry.foreign_regions(),
        foreign_reuses: sources::foreign_reuses(&registry),
        foreign_frees: heap::foreign_frees(),
    };
    (stats, store.blocked_bytes())
}

/// Panics unless the invariants of the span store, the thread heaps and the registry hold. No lock may be held.
pub fn validate() {
    heap::validate();
    state::lock().validate();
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
    /// Relaxed: it only elects a thread.
    static IS_INSTALLED: Isolated<AtomicBool> = Isolated(AtomicBool::new(false));
    if heap::checked::is_on() && !IS_INSTALLED.swap(true, Relaxed) {
        // SAFETY: the handler is a function of this library.
        unsafe { libc::atexit(report) };
    }
}
