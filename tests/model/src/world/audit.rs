//! Holds what rdmalloc reports of itself against the oracle.

use super::{blocks, domains, leases};
use crate::oracle::{self, Oracle, Region, forbid};
use crate::script::{Ask, DOMAINS, LEASES, Part, Target};
use rdmalloc_core::os::{Extent, KIB};
use rdmalloc_core::register::{self, Access, Mode, RegionState, SpanState};
use std::sync::atomic::Ordering::Relaxed;

fn on_heap(oracle: &Oracle) -> impl Iterator<Item = &oracle::Block> {
    oracle.blocks.iter().filter(|block| !oracle.is_off_heap(block))
}

/// After every step, when threads take turns: nothing is lost, and nothing pinned uncounted.
pub fn counters_agree() {
    let (stats, oracle) = (register::stats(), oracle::lock());
    assert_eq!(stats.live_bytes, on_heap(&oracle).map(|block| block.extent.len()).sum(), "live bytes");
    assert_eq!(stats.pinned_bytes, Oracle::pinned_bytes(oracle.regions.iter()), "pinned bytes");
    assert_eq!((stats.regions, stats.foreign_regions), (oracle.regions.len(), oracle.foreign.len()), "regions");
    let may_wait = |region: &Region| region.is_spent || region.may_hold_back();
    if stats.waiting_bytes > 0 && !oracle.regions.iter().any(may_wait) && oracle.foreign.is_empty() {
        let is_freed = |lease: &oracle::Lease| !oracle.blocks.iter().any(|block| block.extent.contains(lease.range));
        assert!(oracle.leases.iter().any(is_freed), "{} bytes wait for nothing", stats.waiting_bytes);
    }
}

/// Of the regions that a call had to deregister, none is left that is spent and idle.
#[track_caller]
pub fn nothing_lingers(is_meant: impl Fn(&Region) -> bool) {
    let oracle = oracle::lock();
    let left = oracle.regions.iter().filter(|region| region.is_spent && is_meant(region) && oracle.is_idle(region));
    forbid(left, "a region that has no use left is still registered", ());
}

pub fn walks_agree() {
    let spans: Vec<_> = register::spans().collect();
    let regions: Vec<_> = register::regions(None).collect();
    let oracle = oracle::lock();
    for block in on_heap(&oracle) {
        let info = register::query(Extent::at(block.extent.end - 1, 1).as_ptr()).unwrap();
        assert_eq!(Extent::at(info.block, info.block_length), block.extent, "query misplaces a block");
        let state = if block.is_large { SpanState::Large } else { SpanState::Small };
        assert_eq!(info.state, block.pool.map_or(state, |_| SpanState::Pool));
        if !oracle.setup.concurrent {
            let span = Extent::at(info.span, info.span_length);
            let own = oracle.regions.iter().filter(|region| region.extent.overlaps(span)).count();
            let foreign = oracle.foreign.iter().filter(|region| region.extent.overlaps(span)).count();
            assert_eq!((info.regions as usize, info.foreign_regions as usize), (own, foreign), "a span's regions");
        }
    }
    if oracle.setup.concurrent {
        return;
    }
    assert!(spans.is_sorted_by(|span, next| span.span + span.span_length <= next.span), "spans overlap");
    if oracle.setup.faults == crate::script::Faults::None {
        assert_eq!(spans.iter().map(|span| span.span_length).sum::<usize>(), register::stats().mapped_bytes);
    }
    assert_eq!(regions.iter().filter(|info| info.state == RegionState::Foreign).count(), oracle.foreign.len());
    assert_eq!(regions.len(), oracle.regions.len() + oracle.foreign.len());
    (0..DOMAINS).filter_map(domains::borrow).for_each(|(opened, _)| domain_agrees(&oracle, opened));
}

fn domain_agrees(oracle: &Oracle, domains::Opened { domain, device }: domains::Opened) {
    let (stats, own) = (domain.stats().unwrap(), || oracle.regions_of(device.number));
    let calls = [stats.registrations, stats.deregistrations, stats.failed_registrations, stats.failed_deregistrations];
    assert_eq!(calls, device.calls.each_ref().map(|count| count.load(Relaxed)), "backend calls");
    assert_eq!((stats.regions, stats.pinned_bytes), (own().count(), Oracle::pinned_bytes(own())));
    assert_eq!(stats.stranded_bytes, Oracle::pinned_bytes(own().filter(|region| region.is_stranded)));
    assert_eq!(register::regions(Some(domain)).count(), stats.regions);
    let mut waiting_bytes = 0;
    for info in register::regions(Some(domain)) {
        let region = own().find(|region| region.key.lkey == info.keys.lkey).expect("a walk shows only live keys");
        assert_eq!(info.leases, oracle.leases_on(region.key).count(), "the leases on {region:x?}");
        assert_eq!(info.state == RegionState::Stranded, region.is_stranded, "{region:x?}");
        assert!(info.state != RegionState::Cached || !region.is_spent, "{region:x?} is shown as cached");
        assert!(region.access.is_none_or(|access| access == info.access));
        waiting_bytes += Oracle::pinned_bytes([region].into_iter().filter(|_| info.state == RegionState::Waiting));
    }
    assert_eq!(stats.waiting_bytes, waiting_bytes);
}

/// Once the faults have ended. Each operation checks that a failure has a cause.
pub fn next_calls_work() {
    (0..LEASES).for_each(leases::release);
    for (domain, size) in (0..DOMAINS).flat_map(|domain| [(domain, 100), (domain, 200 * KIB)]) {
        domains::flush(domain);
        blocks::allocate(0, size, 16, true);
        let (access, mode) = (Access::REMOTE_WRITE, Mode::default());
        leases::acquire(0, domain, Ask { target: Target::Block(0), part: Part::WHOLE, access, mode, twice: true });
    }
}

/// Once everything is freed, released, closed and trimmed.
pub fn nothing_is_left() {
    let (stats, oracle) = (register::stats(), oracle::lock());
    assert_eq!((stats.live_bytes, stats.waiting_bytes, stats.pinned_bytes, stats.domains), (0, 0, 0, 0), "{stats:?}");
    forbid(oracle.regions.iter(), "a region is left", stats);
    forbid(register::spans().filter(|span| span.state != SpanState::Free), "memory was lost", stats);
    // rdmalloc's own thread may have had some of it in hand.
    assert!(stats.kept_bytes == 0 || oracle.setup.concurrent, "a trim left memory: {stats:?}");
}
