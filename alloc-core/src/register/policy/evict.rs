//! Chooses the unleased regions that go: for room, for age, or because their memory was freed. Each is only retired.

use super::{budget, slack};
use crate::heap::held;
use crate::os::{Extent, clock};
use crate::register::memory::notifier;
use crate::register::state::{Among, Domain, Queue, Region, Registry, Search, Selection};
use crate::register::types::{AT_RELEASE, OnFree, UNTIL_EVICTED, kinds_where};
use crate::span::release::Policy;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

/// How long a region may go unused before it gives way to the user's other processes.
pub const IDLE_IF_SHARED: u64 = 2 * clock::SECOND;

pub const KEPT: Selection =
    Selection::in_service(kinds_where!(rules => matches!(rules.on_free, OnFree::Keep | OnFree::KeepForLargeBlocks)));

/// Puts the kept regions over a freed block first in line. Whether all their blocks are freed is checked only when
/// their turn comes, as that takes a walk over their spans.
pub fn note_freed(registry: &mut Registry, block: Extent) {
    /// The walk ends once it has met so many regions that are in line already, or leased. Each other step is paid for by
    /// the acquire or the eviction that took its region out of line.
    const MOST_UNMOVED: usize = 16;
    if !held::is_all_freed(block) {
        return;
    }
    let (mut search, mut unmoved) = (Search::overlapping(KEPT, block), 0);
    while unmoved < MOST_UNMOVED
        && let Some(region) = registry.regions().next(&mut search)
    {
        unmoved += usize::from(region.life(registry).queue() != Some(Queue::Idle));
        region.gate.take_recent();
        region.last_used.store(clock::coarse(), Relaxed);
        registry.move_to_back(region, Queue::Freed);
    }
}

fn is_in_use(registry: &Registry, region: &'static Region) -> bool {
    region.gate.take_recent() || registry.slot_leases(region) > 0
}

/// The oldest region that has only freed memory, if it `is_ripe`. Those before it go back among the others.
fn next_freed(registry: &mut Registry, among: Among<'_>, is_ripe: impl Fn(u64) -> bool) -> Option<&'static Region> {
    loop {
        let region =
            registry.oldest_among(among, Queue::Freed).filter(|region| is_ripe(region.life(registry).stamp))?;
        if !is_in_use(registry, region) && held::is_all_freed(region.extent()) {
            return Some(region);
        }
        registry.move_to_back(region, Queue::Idle);
    }
}

/// The clock algorithm: a region that has been hit is passed over in the first lap, and a leased one in both.
fn least_recently_used(registry: &mut Registry, among: Among<'_>) -> Option<&'static Region> {
    let (first, mut lap) = (registry.oldest_among(among, Queue::Idle)?, 0);
    loop {
        let region = registry.oldest_among(among, Queue::Idle)?;
        lap += usize::from(ptr::eq(region, first));
        let is_spared = match lap {
            1 => is_in_use(registry, region),
            2 => registry.slot_leases(region) > 0,
            _ => return None,
        };
        if !is_spared {
            return Some(region);
        }
        if lap == 2 {
            // A hit's release takes no lock, and would not notice that the budget is still exceeded.
            region.gate.set_attention(true);
        }
        registry.move_to_back(region, Queue::Idle);
    }
}

/// Evicts one region, unless all are leased.
pub fn one(registry: &mut Registry, among: Among<'_>) -> Option<&'static Region> {
    let victim = next_freed(registry, among, |_| true).or_else(|| least_recently_used(registry, among));
    victim.inspect(|region| evict(registry, region))
}

/// Whether the first in line of all domains' regions is that of one that defers.
fn is_deferring_first(registry: &Registry) -> bool {
    let first = |among| {
        let mut queues = Queue::EVICTABLE.into_iter();
        queues.find_map(|queue| Some((queue as u8, registry.oldest_among(among, queue)?.life(registry).stamp)))
    };
    first(Among::Deferring).is_some_and(|deferring| first(Among::Callable).is_some_and(|other| deferring <= other))
}

/// Evicts one region of any domain, for a budget that can wait for it to go.
fn one_of_any(registry: &mut Registry) -> bool {
    let first = is_deferring_first(registry).then_some(Among::Deferring);
    first.into_iter().chain([Among::Callable, Among::Deferring]).any(|among| one(registry, among).is_some())
}

/// Evicts one region that a call on `own` can deregister. A domain that defers loses one beside it if it is first in
/// line, or its idle regions would keep their share of the budget for good.
pub fn one_at_once(registry: &mut Registry, own: Option<&Domain>) -> Option<&'static Region> {
    let deferring = is_deferring_first(registry).then(|| one(registry, Among::Deferring)).flatten();
    let of_own = deferring.filter(|region| own.is_some_and(|own| region.belongs_to(own)));
    of_own.or_else(|| one(registry, Among::Callable)).or_else(|| one(registry, Among::Domain(own?)))
}

/// For an acquire that has failed: has the domains that defer give up this much at their next progress call.
pub fn for_later(registry: &mut Registry, bytes: usize) {
    while registry.total().backlog_bytes < bytes && one(registry, Among::Deferring).is_some() {}
}

fn evict(registry: &mut Registry, region: &'static Region) {
    registry.retire(region);
    region.domain().inspect(|domain| registry.count(domain, |stats| stats.evictions += 1));
}

/// Evicts what no longer fits. True if other domains may have lost regions too.
pub fn enforce_budgets(registry: &mut Registry, domain: &Domain) -> bool {
    let (bytes, regions) =
        (budget::bytes_of(registry, domain).unwrap_or(usize::MAX), budget::regions_of(registry, domain));
    let is_over = |registry: &Registry| {
        domain.usage(registry).active_bytes > bytes || domain.usage(registry).active_regions > regions
    };
    while is_over(registry) && one(registry, Among::Domain(domain)).is_some() {}
    let are_all_over = |registry: &Registry| {
        registry.total().charged_bytes() > budget::total_bytes(registry)
            || registry.domains().hidden_regions() > budget::splitting_regions(registry)
    };
    let were_all_over = are_all_over(registry);
    while are_all_over(registry) && one_of_any(registry) {}
    were_all_over
}

/// Retires the regions that have covered only freed memory for the decay time. Free spans take theirs
/// along when they go, but a few small blocks in a thread's bin keep their spans from being free.
pub fn decay(registry: &mut Registry, domain: Option<&Domain>) {
    let policy = Policy::current();
    let mut decay = |among| {
        while let Some(region) = next_freed(registry, among, |since| policy.is_old(since)) {
            registry.retire(region);
        }
    };
    match domain {
        Some(domain) => decay(Among::Domain(domain)),
        None => [Among::Callable, Among::Deferring].into_iter().for_each(decay),
    }
}

/// Whether [`expire`] may have work to do. It takes no lock.
pub fn may_expire(domain: &Domain) -> bool {
    notifier::has_news() || clock::has_come(domain.next_expiry.load(Relaxed))
}

/// Retires the regions that have been unused for the domain's idle time, or whose mappings have changed.
pub fn expire(registry: &mut Registry, domain: &Domain) {
    notifier::hear_news(registry);
    let idle = domain.current_limits(registry).idle();
    if idle == UNTIL_EVICTED || !clock::has_come(domain.next_expiry.load(Relaxed)) {
        return;
    }
    let now = clock::precise();
    // The queues are in the order of eviction, which hits do not keep, so every region is looked at.
    // Looking at most four times in an idle time keeps that cheap.
    let mut next = u64::MAX;
    for queue in Queue::EVICTABLE {
        let mut cursor = registry.oldest(domain, queue);
        while let Some(region) = cursor {
            cursor = registry.next_in_queue(region);
            let due = region.last_used.load(Relaxed).saturating_add(idle);
            if idle == AT_RELEASE || (due <= now && registry.slot_leases(region) == 0) {
                registry.retire(region);
            } else {
                region.gate.set_timed(true);
                next = next.min(due.max(now + idle / 4));
            }
        }
    }
    registry.set_next_expiry(domain, next);
}

/// Retires what a domain's limits, which may have changed, do not allow.
pub fn apply_limits(registry: &mut Registry, domain: &Domain) {
    let has_idle_time = domain.current_limits(registry).idle() != UNTIL_EVICTED;
    registry.set_next_expiry(domain, if has_idle_time { 0 } else { u64::MAX });
    expire(registry, domain);
    enforce_budgets(registry, domain);
    slack::apply_budget(registry, domain);
}

/// The next region that should give way to the user's other processes, as it has not been hit for [`IDLE_IF_SHARED`].
pub fn next_long_idle(registry: &mut Registry, domain: &Domain) -> Option<&'static Region> {
    if registry.total().charged_bytes() <= budget::bytes_when_idle(registry) {
        return None;
    }
    let now = clock::coarse();
    Queue::EVICTABLE.into_iter().find_map(|queue| {
        loop {
            let oldest = registry.oldest(domain, queue)?;
            let region = Some(oldest).filter(|region| region.life(registry).stamp + IDLE_IF_SHARED <= now)?;
            if !is_in_use(registry, region) {
                return Some(region);
            }
            registry.move_to_back(region, Queue::Idle);
        }
    })
}

pub fn all_long_idle(registry: &mut Registry, domain: &Domain) {
    while let Some(region) = next_long_idle(registry, domain) {
        evict(registry, region);
    }
}
