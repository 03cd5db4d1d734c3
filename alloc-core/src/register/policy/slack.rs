//! Keeps what is pinned without being asked for from using up a budget that makes acquires fail.
//!
//! A region's *slack* is what it pins beyond its request. A lease keeps the slack too, and nothing can take it back.
//! So under such a budget, counted leases may hold a quarter of it in slack; after that, requests are registered as
//! they are. Hits are not counted, so the regions that take hits may have half of it in slack. Further ones stay
//! cached, but are leased under the lock.

use super::budget;
use crate::os::Extent;
use crate::register::state::{Domain, Region, Registry, Usage};

/// What is left of a share of the tightest budget. It is never more than `used` has left of that share.
fn room(registry: &Registry, domain: &Domain, divisor: usize, used: fn(&Usage) -> usize) -> usize {
    let left =
        |budget: Option<usize>, usage| budget.map_or(usize::MAX, |bytes| (bytes / divisor).saturating_sub(used(usage)));
    let in_domain = left(domain.current_limits(registry).hard_bytes(), domain.usage(registry));
    in_domain.min(left(budget::firm_total_bytes(registry), registry.total()))
}

/// How much slack one more counted lease may hold.
pub(super) fn room_to_lease(registry: &Registry, domain: &Domain) -> usize {
    room(registry, domain, 4, |usage| usage.leased_slack)
}

/// The same as a test, in which the only lease with slack may have any amount. One huge page can exceed the share.
pub(super) fn fits_a_lease(registry: &Registry, domain: &Domain, slack: usize) -> bool {
    registry.total().leased_slack == 0 || slack <= room_to_lease(registry, domain)
}

pub(super) fn needs_lock(registry: &Registry, domain: &Domain, slack: usize) -> bool {
    slack > room(registry, domain, 2, |usage| usage.open_slack)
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
        || fits_a_lease(registry, domain, slack_after(registry, domain, region, range))
}

/// For a cached region that is being leased under the lock.
pub fn note_use(registry: &mut Registry, domain: &Domain, region: &'static Region, range: Extent) {
    if region.life(registry).slack > 0 {
        let slack = slack_after(registry, domain, region, range);
        registry.set_slack(region, slack, needs_lock(registry, domain, slack));
    }
}
