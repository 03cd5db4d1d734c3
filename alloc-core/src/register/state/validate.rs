//! The registry's invariants, checked from scratch.

use super::adopted::Adoption;
use super::by_address::Selection;
use super::domain::lane;
use super::idle::Queue;
use super::region::{Life, Stage};
use super::registry::Registry;
use super::usage::Usage;
use crate::os::Extent;
use crate::register::index::Query;
use crate::register::types::{Ends, Kinds};
use core::ptr;

/// Whether the sums over regions agree, whatever the counts of events are.
fn sums_agree(usage: &Usage, expected: &Usage) -> bool {
    Usage { events: expected.events, huge_page_bytes: expected.huge_page_bytes, ..*usage } == *expected
}

fn validate_life(life: &Life, is_gate_open: bool) {
    let is_sound = match life.stage {
        Stage::Unused | Stage::Inherited => false,
        Stage::Registering => life.counted_leases == 1,
        Stage::Active => !life.is_retired,
        Stage::Queued => life.is_retired && life.needs_backend(),
        Stage::Delayed | Stage::Stranded => life.is_retired && life.counted_leases == 0,
        Stage::Parked => life.is_retired,
        Stage::Deregistering => life.counted_leases <= 1,
    };
    assert!(is_sound && life.loose_leases <= life.counted_leases, "a region's stage does not fit: {life:?}");
    let found = life.kind.rules().found;
    assert!(!is_gate_open || (life.stage == Stage::Active && found.opens_gate()), "an open gate on {life:?}");
}

impl Registry {
    /// Panics unless every region is in just the indexes and queues that its life names, and every counter is its sum.
    pub fn validate(&self) {
        self.regions.validate();
        Adoption::validate(self);
        let (mut total, mut serving, mut queued, mut evictable, mut strict_leases) = (Usage::ZERO, 0, 0, 0, 0);
        for (kind, standing) in Selection::ALL.iter() {
            for region in self.regions.overlapping(Selection::of(Kinds::only(kind), standing), Extent::ALL) {
                let life = region.life(self);
                assert!(life.kind == kind && life.standing() == Some(standing), "{life:?} is in the wrong tree");
                validate_life(&life, region.gate.is_open());
                let Some(domain) = region.domain() else { continue };
                let is_still_adopted = |own: &Adoption| {
                    Adoption::around(self, region.extent()).is_some_and(|adoption| ptr::eq(adoption, own))
                };
                assert!(
                    life.is_retired || region.adoption().is_none_or(is_still_adopted),
                    "{life:?} has outlived its adopted range"
                );
                let takes_hits = region.gate.is_open() && life.kind.rules().ends != Ends::ByItsOwner;
                assert!(!takes_hits || !domain.setup(self).flags.no_overlap, "a tile has an open gate: {life:?}");
                let query = Query::containing(lane(kind, region.access()), region.extent());
                let is_found = || domain.serving(self).search(query).any(|other| ptr::eq(other, region));
                assert!(!life.is_serving() || is_found(), "no acquire would find {life:?}");
                total.replace(&Usage::ZERO, &Usage::of(&life));
                serving += usize::from(life.is_serving());
                queued += usize::from(life.queue().is_some());
                evictable += usize::from(life.queue().is_some_and(|queue| Queue::EVICTABLE.contains(&queue)));
                strict_leases += life.counted_leases - life.loose_leases;
            }
        }
        assert!(sums_agree(&self.total, &total), "the totals are {:?}, and the regions' {total:?}", self.total);
        assert_eq!(self.idle.count(), evictable, "the process's eviction queues");
        // A forked child may still hold leases of its parent's.
        assert!(self.leases.validate() >= strict_leases, "a counted lease is not in the index");
        assert_eq!(self.validate_domains(&total), (serving, queued), "the regions in the domains' trees and queues");
    }

    /// Returns how many regions the domains have in their trees, and in their queues.
    fn validate_domains(&self, total: &Usage) -> (usize, usize) {
        let (mut sum, mut open, mut serving, mut queued) = (Usage::ZERO, 0, 0, 0);
        for domain in self.open_domains() {
            let book = domain.book.get(self);
            for queue in [Queue::Freed, Queue::Idle, Queue::Retired, Queue::Delayed, Queue::Stranded] {
                for region in book.queues.get(queue) {
                    assert!(region.belongs_to(domain) && region.life(self).queue() == Some(queue), "{queue:?}");
                    queued += 1;
                }
            }
            assert_eq!(domain.has_work(), book.has_work(), "a domain's flag of work");
            let is_due = (book.has_work() || book.usage.backlog > 0) && !book.setup.flags.defer;
            assert_eq!(domain.in_due_set.is_linked(), is_due, "a domain's place among those that are due");
            sum.replace(&Usage::ZERO, &book.usage);
            serving += book.serving.validate();
            open += 1;
        }
        assert!(sums_agree(&sum, total) && open == self.domains.open_count(), "the domains' counters");
        let hiding = self.open_domains().filter(|domain| domain.hides_pages(self) == Some(true));
        assert_eq!(hiding.map(|domain| domain.usage(self).active_regions).sum::<usize>(), self.domains.hidden_regions);
        (serving, queued)
    }
}
