//! Budgets.
//!
//! A budget that the user set is hard: room is made before a registration, or it fails. The defaults
//! are kept afterwards, by evicting what is not leased, and never fail anything.

use crate::os::pages::HUGE_PAGE;
use crate::os::settings::TOTAL_BYTES;
use crate::os::{Error, Extent, Isolated, Limit, MIB, launcher, limits};
use crate::register::state::{self, Domain, Locked, Registry};
use crate::register::types::{Device, Pinning};
use crate::span::{huge_pages, map};

/// Under a memlock limit up to this, a few huge pages or a few idle processes would use it all.
const TIGHT_MEMLOCK: usize = 64 * MIB;

/// What follows from the system's limits.
#[derive(Clone, Copy)]
struct Defaults {
    memlock: Option<usize>,
    /// The bounds on all domains' bytes that memlock and memory give.
    within_memlock: Option<usize>,
    within_memory: usize,
    splitting_regions: usize,
    /// Whether any page may be a huge one.
    huge_pages_always: bool,
}

static DEFAULTS: Isolated<Locked<Option<Defaults>>> = Isolated(Locked::new(None));

fn defaults(registry: &Registry) -> Defaults {
    let (within_memory, splitting_regions) = (usize::MAX, usize::MAX);
    let none =
        Defaults { memlock: None, within_memlock: None, within_memory, splitting_regions, huge_pages_always: false };
    DEFAULTS.get(registry).unwrap_or(none)
}

/// Prepares for a new domain, and says whether it shares a memlock limit with the user's other processes.
pub fn adapt_to(device: &Device) -> bool {
    let memlock = limits::memlock().filter(|_| device.pinning == Pinning::HugePages);
    if memlock.is_some_and(|limit| limit <= TIGHT_MEMLOCK) {
        huge_pages::discourage();
    }
    memlock.is_some()
}

/// Derives the defaults from the system's limits as they are now. No lock may be held.
pub fn read_defaults() {
    let (memlock, memory, ranks) = (limits::memlock(), limits::memory_share(), launcher::ranks_on_node());
    let (mappings, huge_pages_always) = (limits::mappings(), limits::huge_pages_always());
    let mut registry = state::lock();
    let sharers = if registry.domains().any_shares_memlock() { ranks } else { 1 };
    let new = Defaults {
        memlock,
        // A quarter is left for queues, rings and whatever else the program pins.
        within_memlock: memlock.map(|limit| limit / 4 * 3 / sharers),
        within_memory: memory / 2,
        // Each adds up to two mappings, so half of all are left.
        splitting_regions: mappings / 4,
        huge_pages_always: huge_pages_always || defaults(&registry).huge_pages_always,
    };
    DEFAULTS.set(&mut registry, Some(new));
}

fn hard_total() -> Option<usize> {
    TOTAL_BYTES.chosen().filter(|&limit| limit != 0)
}

/// The bound in force on all domains together.
pub fn total_bytes(registry: &Registry) -> usize {
    let Defaults { within_memlock, within_memory, .. } = defaults(registry);
    hard_total().unwrap_or(within_memory.min(within_memlock.unwrap_or(usize::MAX)))
}

/// The bound on all domains together beyond which acquires fail, by the user's choice or the kernel's.
pub(super) fn firm_total_bytes(registry: &Registry) -> Option<usize> {
    hard_total().or(defaults(registry).within_memlock)
}

/// The bound in force on one domain's bytes, apart from that on all.
pub fn bytes_of(registry: &Registry, domain: &Domain) -> Option<usize> {
    let fair_bytes = Some(domain.setup(registry).device.fair_bytes).filter(|&bytes| bytes != usize::MAX);
    domain.current_limits(registry).hard_bytes().or(fair_bytes)
}

pub fn regions_of(registry: &Registry, domain: &Domain) -> usize {
    let device = &domain.setup(registry).device;
    domain.current_limits(registry).hard_regions().unwrap_or(device.fair_share).min(device.capacity)
}

/// The bound on the regions that each split a mapping, as those do that are hidden from children.
pub fn splitting_regions(registry: &Registry) -> usize {
    defaults(registry).splitting_regions
}

/// How much of a memlock limit that it shares a process keeps in regions that it has stopped using.
pub fn bytes_when_idle(registry: &Registry) -> usize {
    defaults(registry).memlock.map_or(usize::MAX, |limit| limit.saturating_sub(TIGHT_MEMLOCK) / 16)
}

/// The longest region that may be made for a shorter request.
pub fn window_cap(registry: &Registry, domain: &Domain) -> usize {
    let budget = total_bytes(registry).min(bytes_of(registry, domain).unwrap_or(usize::MAX));
    // Longer regions are reported to be slower on some NICs.
    (budget / 4).min(1024 * MIB).min(domain.setup(registry).device.max_region_length)
}

/// Whether the kernel may charge a region over this range for whole huge pages.
pub(super) fn may_charge_huge_pages(registry: &Registry, domain: &Domain, range: Extent) -> bool {
    domain.setup(registry).shares_memlock
        && (defaults(registry).huge_pages_always || range.steps(HUGE_PAGE).any(map::was_advised_huge))
}

/// Whose regions may make room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The request is too large by itself.
    Nowhere,
    Domain,
    Process,
}

/// The hard limit that a new region over this range would break.
pub fn check_room(registry: &Registry, domain: &Domain, range: Extent) -> Result<(), (Scope, Error)> {
    let (limits, Device { capacity, pinning, .. }) = (domain.current_limits(registry), domain.setup(registry).device);
    let (bytes, usage) = (pinning.bytes(range), domain.usage(registry));
    let check = |used: usize, needed, most: Option<usize>, scope, limit, cause| {
        let Some(most) = most.filter(|&most| used.saturating_add(needed) > most) else { return Ok(()) };
        Err((if needed > most { Scope::Nowhere } else { scope }, Error::new(libc::ENOMEM, cause).with(most).met(limit)))
    };
    let cause = "the budget max_bytes (RDMALLOC_MAX_BYTES) of {} bytes has no room, and nothing can be evicted";
    check(usage.pinned_bytes, bytes, limits.hard_bytes(), Scope::Domain, Limit::MaxBytes, cause)?;
    let cause = "the budget max_regions (RDMALLOC_MAX_REGIONS) of {} regions is used up, and none can be evicted";
    check(usage.regions, 1, limits.hard_regions(), Scope::Domain, Limit::MaxRegions, cause)?;
    let cause = "all {} slots of the device's table are used, and no region can be evicted";
    check(usage.regions, 1, Some(capacity), Scope::Domain, Limit::Device, cause)?;
    let cause = "the budget RDMALLOC_TOTAL_BYTES of {} bytes has no room, and nothing can be evicted";
    check(registry.total().pinned_bytes, bytes, hard_total(), Scope::Process, Limit::TotalBytes, cause)
}
