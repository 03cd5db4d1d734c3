//! Keeps what is pinned without being asked for from using up a budget that makes acquires fail.
//!
//! A lease's *slack* is what its region pins beyond the lease's own pages, and nothing can take that back. So under such
//! a budget, counted leases may hold a quarter of it in slack; after that, requests are registered as they are. Hits are
//! not counted, and may be for one byte, so the regions that take any hit may fill half of it. Further ones are
//! *guarded*: they take hits for nearly all of their length, and shorter requests go through the lock.
//!
//! A backend may have a limit that only it knows. Its first refusal shows where that lies, and counts as such a budget.
//! By then it is too late for the leases that are held, so until then they are bounded by what it has been seen to take.

use super::budget;
use crate::os::pages::HUGE_PAGE;
use crate::os::{Extent, MIB, pages};
use crate::register::state::{Domain, Queue, Region, Registry, Usage};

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

/// Whether the hits' share lacks room for a region in which a lease can have this much slack.
pub(super) fn needs_guard(registry: &Registry, domain: &Domain, most_slack: usize) -> bool {
    most_slack > 0 && most_slack > room(registry, domain, 2, |usage| usage.open_slack)
}

/// For a budget that may have shrunk: guards the unleased regions that the hits' share has no room for.
pub(super) fn apply_budget(registry: &mut Registry, domain: &Domain) {
    for queue in Queue::EVICTABLE {
        let mut cursor = registry.oldest(domain, queue);
        while let Some(region) = cursor.filter(|_| needs_guard(registry, domain, 1)) {
            cursor = registry.next_in_queue(region);
            let life = region.life(registry);
            if life.most_slack > 0 && registry.slot_leases(region) == 0 {
                registry.set_slack(region, life.slack, true);
            }
        }
    }
}

/// The slack that a region's counted leases hold already.
fn leased(registry: &Registry, region: &Region) -> usize {
    let life = region.life(registry);
    if life.counted_leases > 0 { life.slack } else { 0 }
}

/// A region's slack once it has a counted lease on this range too.
fn slack_after(registry: &Registry, domain: &Domain, region: &Region, range: Extent) -> usize {
    let life = region.life(registry);
    let own = life.charge(region.extent()).saturating_sub(domain.setup(registry).device.pinning.bytes(range));
    // The shortest lease may be the last to end. With no budget the figure only shapes windows, and what has once been
    // asked for is no waste there.
    if room(registry, domain, 1, |_| 0) == usize::MAX { life.slack.min(own) } else { leased(registry, region).max(own) }
}

/// Whether a cached region may be leased for a range, rather than a tighter one be made.
pub fn may_lease(registry: &Registry, domain: &Domain, region: &Region, range: Extent) -> bool {
    let life = region.life(registry);
    let added = || slack_after(registry, domain, region, range).saturating_sub(leased(registry, region));
    // What a hit could have had has its room in the other share.
    region.takes_hit(range)
        || region.extent() == range
        || fits_a_lease(registry, domain, added(), life.is_on_huge_pages)
}

/// For a cached region that is about to be leased under the lock.
pub fn note_use(registry: &mut Registry, domain: &Domain, region: &'static Region, range: Extent) {
    let life = region.life(registry);
    if life.most_slack.max(life.slack) > 0 {
        let is_guarded = life.is_guarded && needs_guard(registry, domain, life.most_slack);
        registry.set_slack(region, slack_after(registry, domain, region, range), is_guarded);
    }
}
