//! Every change of a region's [`Stage`], and the books that follow it. None calls a backend.

use super::domain::{AT_RELEASE, Book, UNTIL_EVICTED};
use super::region::{Kind, Region, RegionQueue, Stage};
use super::registry::{Registry, SHARED};
use super::window::Plan;
use super::{Domain, Keys};
use crate::os::clock;
use crate::span::store;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

/// The stamp of an active region that covers only freed memory. Such regions lead their queue.
pub(super) const DEMOTED: u64 = 0;

impl Region {
    fn own_domain(&self) -> &'static Domain {
        self.domain().expect("only a foreign region has no domain")
    }
}

impl Registry {
    fn book(&mut self, region: &Region) -> &mut Book {
        region.own_domain().book.as_mut(self)
    }

    /// The queue that a region is in, by its stage.
    fn queue_of(&mut self, region: &Region) -> Option<&mut RegionQueue> {
        match (region.stage.get(self), region.counted_leases.get(self)) {
            (Stage::Active, 0) if region.kind.get(self) != Kind::Pool => Some(&mut self.book(region).evictable),
            (Stage::Queued, _) => Some(&mut self.book(region).queued),
            (Stage::Stranded, _) => Some(&mut self.book(region).stranded),
            _ => None,
        }
    }

    fn dequeue(&mut self, region: &'static Region) {
        if let Some(queue) = self.queue_of(region) {
            // SAFETY: every change of stage or count leaves a region in the queue that `queue_of` names.
            unsafe { queue.cursor_mut_from_ptr(region) }.remove();
        }
    }

    fn enqueue(&mut self, region: &'static Region) {
        let (domain, stage) = (region.own_domain(), region.stage.get(self));
        let Some(queue) = self.queue_of(region) else { return };
        queue.push_back(region);
        if stage == Stage::Queued {
            domain.has_queued.store(true, SeqCst);
        } else if stage == Stage::Active {
            let (now, idle) = (clock::coarse(), domain.limits.get(self).idle());
            region.stamp.set(self, now);
            region.gate.set_timed(idle != UNTIL_EVICTED);
            domain.next_expiry.fetch_min(region.last_used.load(Relaxed).saturating_add(idle), Relaxed);
        }
    }

    pub(super) fn move_to(&mut self, region: &'static Region, stage: Stage) {
        let was_stranded = region.stage.get(self) == Stage::Stranded;
        self.dequeue(region);
        region.stage.set(self, stage);
        self.enqueue(region);
        if was_stranded != (stage == Stage::Stranded) {
            let bytes = region.pinned_bytes.get(self);
            let change = |stranded: usize| if was_stranded { stranded - bytes } else { stranded + bytes };
            self.count(region.own_domain(), |stats| stats.stranded_bytes = change(stats.stranded_bytes));
        }
    }

    /// Makes an active region with no counted lease the next to be evicted, unless it is hit first.
    pub(super) fn demote(&mut self, region: &'static Region) {
        if region.stage.get(self) == Stage::Active && region.counted_leases.get(self) == 0 {
            self.dequeue(region);
            self.book(region).evictable.push_front(region);
            region.stamp.set(self, DEMOTED);
            region.last_used.store(clock::coarse(), Relaxed);
            region.gate.take_recent();
        }
    }

    /// Enters a region that is about to be registered. From now on its pages stay.
    pub(super) fn admit(&mut self, region: &'static Region, domain: &'static Domain, plan: &Plan) {
        region.reset(self, Some(domain), plan.kind, plan.access);
        region.keys.set(self, Keys::for_range(plan.extent));
        region.stage.set(self, Stage::Registering);
        self.regions.insert(region, plan.extent);
        let bytes = domain.setup.get(self).device.pinning.bytes(plan.extent);
        region.pinned_bytes.set(self, bytes);
        self.count(domain, |stats| {
            stats.regions += 1;
            stats.pinned_bytes += bytes;
        });
        self.set_charged(region, true);
    }

    /// Ends a successful registration, which has its first lease.
    pub(super) fn activate(&mut self, region: &'static Region, keys: Keys) {
        region.keys.set(self, keys);
        self.count(region.own_domain(), |stats| {
            stats.registrations += 1;
            stats.peak_pinned_bytes = stats.peak_pinned_bytes.max(stats.pinned_bytes);
        });
        // It is no longer charged if it was retired while the backend worked.
        let is_wanted = region.is_charged.get(self);
        self.move_to(region, if is_wanted { Stage::Active } else { Stage::Parked });
        if is_wanted && region.kind.get(self).takes_unlocked_hits() {
            region.gate.open();
        }
    }

    /// Takes a region out of service. It is deregistered once it has no lease.
    pub(super) fn retire(&mut self, region: &'static Region) {
        if !region.is_charged.get(self) {
            return;
        }
        self.set_charged(region, false);
        region.gate.close();
        if region.kind.get(self).takes_hints() {
            region.own_domain().hints.withdraw(self, region);
        } else if region.is_implicit() {
            region.own_domain().implicit.set(self, None);
        }
        if region.stage.get(self) == Stage::Active {
            self.move_to(region, if region.counted_leases.get(self) == 0 { Stage::Queued } else { Stage::Parked });
        }
        self.retirements += 1;
        region.stamp.set(self, self.retirements);
    }

    pub(super) fn add_counted_lease(&mut self, region: &'static Region) {
        self.dequeue(region);
        region.counted_leases.update(self, |count| count + 1);
        self.book(region).counted_leases += 1;
    }

    pub(super) fn drop_counted_lease(&mut self, region: &'static Region) {
        let ends_with_lease = match region.kind.get(self) {
            Kind::Transient => true,
            Kind::Pool => false,
            _ => region.own_domain().limits.get(self).idle() == AT_RELEASE,
        };
        if ends_with_lease && region.stage.get(self) == Stage::Active {
            self.retire(region);
        }
        region.counted_leases.update(self, |count| count - 1);
        self.book(region).counted_leases -= 1;
        region.last_used.store(clock::coarse(), Relaxed);
        match region.stage.get(self) {
            Stage::Active => self.enqueue(region),
            _ => self.unpark(region),
        }
    }

    /// Queues a retired region again, as one of its leases has ended.
    pub(super) fn unpark(&mut self, region: &'static Region) {
        if region.stage.get(self) == Stage::Parked && region.counted_leases.get(self) == 0 {
            self.move_to(region, Stage::Queued);
        }
    }

    /// Forgets a region that pins nothing any more, and lets go of the memory that waited for it.
    pub(super) fn forget(&mut self, region: &'static Region) {
        debug_assert!(region.counted_leases.get(self) == 0 && !region.is_charged.get(self));
        if let Some(domain) = region.domain() {
            debug_assert!(self.queue_of(region).is_none());
            let bytes = region.pinned_bytes.get(self);
            self.count(domain, |stats| {
                stats.regions -= 1;
                stats.pinned_bytes -= bytes;
            });
        }
        // SAFETY: a region is in the index from its admission until now.
        unsafe { self.regions.remove(region) };
        region.stage.set(self, Stage::Unused);
        if self.waiting_bytes > 0 || region.kind.get(self) != Kind::SmallBlock {
            self.reconsider(region.extent());
        }
        if region.blocks_release.get(self) {
            store::lock().unblock();
        }
        self.recycle(region);
    }

    /// A hit that got through the gate with a range that the region lacks is no lease, and delays no
    /// deregistration. But it has yet to read the keys, which must not be the next region's by then.
    fn recycle(&mut self, region: &'static Region) {
        for record in self.limbo.pop_front().into_iter().chain([region]) {
            if self.slot_claims(record.gate.users()).any(|claim| claim.region == record.address()) {
                self.limbo.push_back(record);
            } else {
                // SAFETY: it came from the slab, and its region is forgotten.
                unsafe { SHARED.regions.put(record) };
            }
        }
    }
}
