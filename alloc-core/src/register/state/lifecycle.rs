//! Every change in a region's life. Each goes through [`Registry::update`], which keeps the indexes, the queues and
//! the counters in step.

use super::adopted::Adoption;
use super::by_address::{Search, Selection};
use super::domain::{Domain, lane};
use super::idle::Queue;
use super::region::{InDomain, Life, Region, RegionList, Spare, Stage};
use super::registry::Registry;
use super::usage::Usage;
use crate::os::{Extent, clock};
use crate::register::types::{Access, Ends, Found, Hearing, Keys, Kind, Kinds, UNTIL_EVICTED};
use core::sync::atomic::Ordering::Relaxed;

/// What a new region is to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    pub kind: Kind,
    pub extent: Extent,
    pub access: Access,
    /// Of the allocation, in an adopted range.
    pub identity: u64,
    /// These four are as in [`Life`].
    pub slack: usize,
    pub most_slack: usize,
    pub is_guarded: bool,
    pub is_on_huge_pages: bool,
    /// The huge pages at its ends are to be broken up first, so that only its own pages are charged.
    pub splits_huge_pages: bool,
}

impl Plan {
    pub fn exact(kind: Kind, extent: Extent, access: Access) -> Self {
        Self {
            kind,
            extent,
            access: access.exactly(),
            identity: 0,
            slack: 0,
            most_slack: 0,
            is_guarded: false,
            is_on_huge_pages: false,
            splits_huge_pages: false,
        }
    }
}

/// The registry's side of the hazard pointers: what it takes to know that no hit is inside a region.
pub(super) struct Reclamation {
    /// How many times a gate has been closed, and how many of those a heavy barrier has followed.
    closings: u64,
    fenced: u64,
    /// Records of forgotten regions that a hit may still be reading.
    limbo: RegionList,
    /// When the kernel will have unpinned all that is deregistered.
    unpinned_by: u64,
}

impl Reclamation {
    pub const fn new() -> Self {
        Self { closings: 0, fenced: 0, limbo: RegionList::new(InDomain::NEW), unpinned_by: 0 }
    }
}

impl Registry {
    pub(super) fn update(&mut self, region: &'static Region, change: impl FnOnce(&mut Life)) {
        let old = region.life(self);
        change(region.life.get_mut(self));
        self.refile(region, &old);
    }

    /// Moves a region from where its old life had it to where its new one does.
    fn refile(&mut self, region: &'static Region, old: &Life) {
        let (new, keys) = (region.life(self), region.keys(self));
        let extent = Extent::at(keys.addr.addr(), keys.length);
        if old.standing() != new.standing() {
            old.standing().inspect(|&standing| self.regions.remove(region, old.kind, standing));
            new.standing().inspect(|&standing| self.regions.insert(region, new.kind, standing, extent));
        }
        if region.domain().is_none() {
            self.foreign_regions =
                self.foreign_regions + usize::from(new.standing().is_some()) - usize::from(old.standing().is_some());
        }
        let Some(domain) = region.domain().filter(|_| new.stage != Stage::Inherited) else { return };
        let (old_share, new_share) = (Usage::of(old), Usage::of(&new));
        self.account(domain, |usage| usage.replace(&old_share, &new_share));
        if new.is_on_huge_pages && old_share.active_regions != new_share.active_regions {
            let joins = new_share.active_regions > 0;
            let bytes = domain.by_slice.share_huge_pages(extent, joins);
            self.account(domain, |usage| match joins {
                true => usage.huge_page_bytes += bytes,
                false => usage.huge_page_bytes -= bytes,
            });
        }
        if domain.hides_pages(self) == Some(true) {
            self.domains.hidden_regions =
                self.domains.hidden_regions + new_share.active_regions - old_share.active_regions;
        }
        let book = domain.book.get_mut(self);
        match (old.is_serving(), new.is_serving()) {
            (false, true) => {
                book.serving.insert(region, lane(new.kind, region.access()), extent);
                book.kinds.0 |= Kinds::only(new.kind).0;
            }
            (true, false) => book.serving.remove(region),
            (true, true) | (false, false) => {}
        }
        if old.queue() != new.queue() {
            self.requeue(domain, region, old.queue());
        }
        if old.stage != new.stage {
            self.note_work(domain);
        }
    }

    /// Takes a region out of the queue that it is in, and puts it at the back of the one that its life names.
    fn requeue(&mut self, domain: &Domain, region: &'static Region, old: Option<Queue>) {
        // SAFETY: the callers pass the queue that the region's life named when it last came here.
        old.inspect(|&queue| unsafe { self.dequeue(domain, region, queue) });
        let Some(queue) = region.life(self).queue() else { return };
        self.enqueue(domain, region, queue);
        if Queue::EVICTABLE.contains(&queue) {
            let idle = domain.current_limits(self).idle();
            region.life.get_mut(self).stamp = clock::coarse();
            region.gate.set_timed(idle != UNTIL_EVICTED);
            if idle != UNTIL_EVICTED {
                let expiry = region.last_used.load(Relaxed).saturating_add(idle);
                self.set_next_expiry(domain, expiry.min(domain.next_expiry.load(Relaxed)));
            }
        }
    }

    /// Moves a region that can be evicted to the back of one of the queues for that. Any other stays as it is.
    pub fn move_to_back(&mut self, region: &'static Region, queue: Queue) {
        let old = region.life(self).queue().filter(|old| Queue::EVICTABLE.contains(old));
        if let Some(domain) = region.domain().filter(|_| old.is_some()) {
            region.life.get_mut(self).may_be_all_freed = queue == Queue::Freed;
            self.requeue(domain, region, old);
        }
    }

    fn begin_life(
        &mut self,
        spare: Spare,
        domain: Option<&'static Domain>,
        plan: &Plan,
        stage: Stage,
    ) -> &'static Region {
        let region = spare.into_region();
        debug_assert!(region.life(self).stage == Stage::Unused);
        region.gate.reset();
        region.set_domain(domain);
        region.set_access(plan.access);
        region.set_adoption(self, plan.kind, plan.extent, plan.identity);
        region.adoption().inspect(|adoption| adoption.count_region(self, true));
        region.set_data(core::ptr::null_mut());
        region.keys.set(self, Keys::for_range(plan.extent));
        let pinned_bytes = domain.map_or(0, |domain| domain.setup(self).device.pinning.bytes(plan.extent));
        let Plan { kind, slack, most_slack, is_guarded, is_on_huge_pages, .. } = *plan;
        self.update(region, |life| {
            *life =
                Life { kind, stage, pinned_bytes, slack, most_slack, is_guarded, is_on_huge_pages, ..Life::default() }
        });
        region.post_guard(&region.life(self));
        region
    }

    /// Enters a region that is about to be registered. From now on its pages stay.
    pub fn admit(&mut self, spare: Spare, domain: &'static Domain, plan: &Plan) -> &'static Region {
        self.begin_life(spare, Some(domain), plan, Stage::Registering)
    }

    /// The same for a region that other code is about to register.
    pub fn admit_foreign(&mut self, spare: Spare, extent: Extent) -> &'static Region {
        self.begin_life(spare, None, &Plan::exact(Kind::Foreign, extent, Access::LOCAL_READ), Stage::Active)
    }

    /// Records what a foreign region's registration gave.
    pub fn describe_foreign(&mut self, region: &'static Region, keys: Keys, access: Access) {
        let old = region.keys(self);
        region.keys.set(self, Keys { addr: old.addr, length: old.length, ..keys });
        region.set_access(access);
    }

    /// Ends a successful registration, which has its first lease.
    pub fn activate(&mut self, domain: &Domain, region: &'static Region, keys: Keys) {
        region.keys.set(self, keys);
        self.account(domain, |usage| {
            usage.events.registrations += 1;
            usage.events.peak_pinned_bytes = usage.events.peak_pinned_bytes.max(usage.pinned_bytes);
        });
        self.put_back(region);
    }

    /// For a region that stays registered because of a lease or its owner: it serves again, or is parked.
    pub fn put_back(&mut self, region: &'static Region) {
        self.update(region, |life| {
            life.stage = match life.hearing {
                _ if !life.is_retired => Stage::Active,
                Hearing::Owed => Stage::Queued,
                Hearing::Unknown | Hearing::Pending | Hearing::Agreed => Stage::Parked,
            }
        });
        let life = region.life(self);
        // Where regions must not overlap, every lease that could race with an eviction is counted.
        let is_tile = life.kind.rules().ends != Ends::ByItsOwner
            && region.domain().is_some_and(|domain| domain.setup(self).flags.no_overlap);
        if !life.is_retired && !is_tile && life.kind.rules().found.opens_gate() {
            region.gate.open();
        }
    }

    /// Notes a change in the slack of a region in service, and in which hits may enter it. Those that have, stay.
    pub fn set_slack(&mut self, region: &'static Region, slack: usize, is_guarded: bool) {
        let old = region.life(self);
        if (old.slack, old.is_guarded) != (slack, is_guarded) {
            self.update(region, |life| (life.slack, life.is_guarded) = (slack, is_guarded));
        }
        if old.is_guarded != is_guarded {
            region.post_guard(&region.life(self));
        }
    }

    /// Keeps new hits out, until the region is [put back](Self::put_back).
    pub fn close_gate(&mut self, region: &'static Region) {
        region.gate.close();
        self.reclamation.closings += 1;
        region.life.get_mut(self).stamp = self.reclamation.closings;
    }

    /// Takes a region of ours out of service. It is deregistered once it has no lease.
    pub fn retire(&mut self, region: &'static Region) {
        let life = region.life(self);
        let Some(domain) = region.domain().filter(|_| !life.is_retired && life.standing().is_some()) else { return };
        self.close_gate(region);
        match life.kind.rules().found {
            Found::BySlice => domain.by_slice.each(region.extent(), |entry| entry.withdraw(region)),
            Found::ByDomain => domain.implicit.withdraw(region),
            Found::Never | Found::WhenUnleased | Found::UnderLock | Found::ByHash | Found::ByChunk => {}
        }
        self.update(region, |life| {
            life.is_retired = true;
            if life.stage == Stage::Active {
                life.stage = if life.needs_backend() { Stage::Queued } else { Stage::Parked };
            }
        });
    }

    /// Retires the regions of these kinds that overlap a range, but for pools' and other code's, and says whether there were any.
    pub fn retire_over(&mut self, kinds: Kinds, range: Extent) -> bool {
        let mut search = Search::overlapping(Selection::in_service(kinds.and(Kinds::RETIRABLE)), range);
        core::iter::from_fn(|| self.regions.next(&mut search).map(|region| self.retire(region))).count() > 0
    }

    /// Queues a retired region again, as one of its leases has ended.
    pub fn unpark(&mut self, region: &'static Region) {
        let life = region.life(self);
        if life.stage == Stage::Parked && life.counted_leases == 0 {
            self.queue_again(region);
        }
    }

    /// For a retired region that has no counted lease.
    pub fn queue_again(&mut self, region: &'static Region) {
        self.update(region, |life| life.stage = Stage::Queued);
    }

    /// A queued region that is leased has to be [put back](Self::put_back) after this.
    pub fn set_hearing(&mut self, region: &'static Region, hearing: Hearing) {
        region.life.get_mut(self).hearing = hearing;
    }

    pub fn begin_deregistering(&mut self, region: &'static Region) {
        self.update(region, |life| life.stage = Stage::Deregistering);
    }

    pub fn count_deregistration(&mut self, domain: &Domain) {
        self.count(domain, |stats| stats.deregistrations += 1);
        if let delay @ 1.. = domain.setup(self).device.unpin_delay {
            self.reclamation.unpinned_by = clock::coarse() + delay;
        }
    }

    /// Whether the kernel may still be charging for a region that has been deregistered.
    pub fn is_unpinning(&self) -> bool {
        clock::coarse() < self.reclamation.unpinned_by
    }

    pub fn strand(&mut self, region: &'static Region) {
        self.update(region, |life| (life.stage, life.has_failed) = (Stage::Stranded, true));
    }

    /// For a retired region that cannot be deregistered yet.
    pub fn delay(&mut self, domain: &Domain, region: &'static Region) {
        self.plan_retry(domain);
        self.update(region, |life| (life.stage, life.has_failed) = (Stage::Delayed, false));
    }

    /// Queues a region again if it is delayed or stranded.
    pub fn retry(&mut self, region: &'static Region) {
        if matches!(region.life(self).stage, Stage::Delayed | Stage::Stranded) {
            self.queue_again(region);
        }
    }

    /// Says whether there were any.
    pub fn retry_delayed(&mut self, domain: &Domain) -> bool {
        core::iter::from_fn(|| self.oldest(domain, Queue::Delayed).map(|region| self.retry(region))).count() > 0
    }

    /// Queues a few of the delayed or the stranded regions again, those that have waited longest.
    pub fn retry_some(&mut self, domain: &Domain, queue: Queue) {
        const FEW: usize = 8;
        for _ in 0..FEW {
            self.oldest(domain, queue).inspect(|region| self.retry(region));
        }
    }

    /// The delayed regions too.
    pub fn retry_stranded(&mut self, domain: &Domain) {
        self.retry_delayed(domain);
        while let Some(region) = self.oldest(domain, Queue::Stranded) {
            self.retry(region);
        }
    }

    pub fn mark_blocking_release(&mut self, region: &'static Region) {
        region.life.get_mut(self).blocks_release = true;
    }

    /// If no heavy barrier has followed the closing of this gate, what to pass to [`fenced`](Self::fenced) after one.
    pub fn unfenced(&self, region: &Region) -> Option<u64> {
        (region.life(self).stamp > self.reclamation.fenced).then_some(self.reclamation.closings)
    }

    pub fn fenced(&mut self, closings: u64) {
        self.reclamation.fenced = self.reclamation.fenced.max(closings);
    }

    /// Forgets a region that pins nothing any more.
    pub fn forget(&mut self, region: &'static Region) {
        debug_assert!(region.life(self).counted_leases == 0 && !region.gate.is_open());
        self.update(region, |life| life.stage = Stage::Unused);
        region.adoption().inspect(|adoption| adoption.count_region(self, false));
        // A hit that got through the gate with a range that the region lacks is no lease, and delays no
        // deregistration. But it has yet to read the keys, which must not be the next region's by then.
        for record in self.reclamation.limbo.pop_front().into_iter().chain([region]) {
            if self.slots.hazards(record.gate.users()).any(|hazard| hazard.region == record.address()) {
                self.reclamation.limbo.push_back(record);
            } else {
                // SAFETY: its region is forgotten, and no hit is reading it.
                drop(unsafe { Spare::from_region(record) });
            }
        }
    }

    /// In a forked child: leaves no domain and no region. `visit` hears of each region.
    pub fn disown(&mut self, mut visit: impl FnMut(Kind, Extent)) {
        self.end_fork();
        self.disown_domains();
        Adoption::forget_users(self);
        self.idle.forget_all();
        self.total = Usage::ZERO;
        let mut search = Search::overlapping(Selection::ALL, Extent::ALL);
        while let Some(region) = self.regions.next(&mut search) {
            region.gate.close();
            self.update(region, |life| life.stage = Stage::Inherited);
            visit(region.life(self).kind, region.extent());
        }
    }
}
