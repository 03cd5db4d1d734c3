//! Keeps what is pinned without being asked for from using up a budget that makes acquires fail.
//!
//! A region's *slack* is what it pins beyond its request. A lease keeps the slack too, and nothing can take it back.
//! So under such a budget, counted leases may hold a quarter of it in slack; after that, requests are registered as
//! they are. Hits are not counted, so the regions that take hits may have half of it in slack. Further ones stay
//! cached, but are leased under the lock.
//!
//! A backend may have a limit that only it knows. Its first refusal shows where that lies, and counts as such a budget.
//! By then it is too late for the leases that are held, so until then they are bounded by what it has been seen to take.

use super::budget;
use crate::os::pages::HUGE_PAGE;
use crate::os::{Extent, MIB, pages};
use crate::register::state::{Domain, Region, Registry, Search, Selection, Usage};
use crate::register::types::{OnFree, kinds_where};

/// Any backend is trusted to take this much, which is an ordinary user's memlock limit.
const LEAST_ROOM: usize = 8 * MIB;

/// Whether neither the device nor the program has said what the backend can take.
fn has_unknown_limit(registry: &Registry, domain: &Domain) -> bool {
    let device = &domain.setup(registry).device;
    device.capacity.min(device.fair_share) == usize::MAX && budget::bytes_of(registry, domain).is_none()
}

/// What is left of a share of the tightest budget. It is never more than `used` has left of that share.
fn room(registry: &Registry, domain: &Domain, divisor: usize, used: fn(&Usage) -> usize) -> usize {
    let left =
        |budget: Option<usize>, usage| budget.map_or(usize::MAX, |bytes| (bytes / divisor).saturating_sub(used(usage)));
    let learned = || domain.ceiling(registry).filter(|_| has_unknown_limit(registry, domain));
    let in_domain = left(budget::bytes_of(registry, domain).or_else(learned), domain.usage(registry));
    in_domain.min(left(budget::firm_total_bytes(registry), registry.total()))
}

/// How much slack one more counted lease may hold.
pub(super) fn room_to_lease(registry: &Registry, domain: &Domain) -> usize {
    let (room, leased) = (room(registry, domain, 4, |usage| usage.leased_slack), domain.usage(registry).leased_slack);
    // A lease on its own may try any window, which is how the backend shows that it takes more.
    if leased == 0 || !has_unknown_limit(registry, domain) {
        return room;
    }
    // Each lease would pin a page by itself, so a window that many of them share wastes nothing.
    let shared = domain.usage(registry).counted_leases * pages::size();
    room.min((domain.proven_bytes(registry).max(LEAST_ROOM) / 4 + shared).saturating_sub(leased))
}

/// The same as a test. The huge pages at a region's ends can exceed the share, so the only lease with slack may have those.
pub(super) fn fits_a_lease(registry: &Registry, domain: &Domain, slack: usize, is_on_huge_pages: bool) -> bool {
    let is_excused = is_on_huge_pages && slack < 2 * HUGE_PAGE && registry.total().leased_slack == 0;
    is_excused || slack <= room_to_lease(registry, domain)
}

pub(super) fn needs_lock(registry: &Registry, domain: &Domain, slack: usize) -> bool {
    slack > 0 && slack > room(registry, domain, 2, |usage| usage.open_slack)
}

/// Under `keep`, what a large block's owner asked for is slack to the next owner, until that one asks for it too.
pub(super) fn note_freed(registry: &mut Registry, block: Extent) {
    let kept = Selection::in_service(kinds_where!(rules => matches!(rules.on_free, OnFree::KeepForLargeBlocks)));
    let mut search = Search::overlapping(kept, block);
    while let Some(region) = registry.regions().next(&mut search) {
        let (life, Some(domain)) = (region.life(registry), region.domain()) else { continue };
        let slack = life.charge(region.extent()).min(life.slack + region.extent().clip(block).len());
        // With no budget, the block's next owner only hits, and nothing would correct the figure.
        if slack > life.slack && room(registry, domain, 2, |_| 0) != usize::MAX {
            let needs_lock = life.needs_lock || needs_lock(registry, domain, slack - life.slack);
            registry.set_slack(region, slack, needs_lock);
        }
    }
}

/// A region's slack once it has served this range too.
fn slack_after(registry: &Registry, domain: &Domain, region: &Region, range: Extent) -> usize {
    let life = region.life(registry);
    life.slack.min(life.charge(region.extent()).saturating_sub(domain.setup(registry).device.pinning.bytes(range)))
}

/// Whether a cached region may be leased for a range, rather than a tighter one be made.
pub fn may_lease(registry: &Registry, domain: &Domain, region: &Region, range: Extent) -> bool {
    let life = region.life(registry);
    // One that takes hits may be leased unseen already, and has its room in the other share.
    !life.needs_lock
        || life.counted_leases > 0
        || region.extent() == range
        || fits_a_lease(registry, domain, slack_after(registry, domain, region, range), life.is_on_huge_pages)
}

/// For a cached region that is being leased under the lock.
pub fn note_use(registry: &mut Registry, domain: &Domain, region: &'static Region, range: Extent) {
    if region.life(registry).slack > 0 {
        let slack = slack_after(registry, domain, region, range);
        let needs_lock = region.life(registry).needs_lock && needs_lock(registry, domain, slack);
        registry.set_slack(region, slack, needs_lock);
    }
}
