//! Finds a region under the lock, and leaves the way there for hits.

use super::Domain;
use super::acquire::Request;
use super::intervals::Search;
use super::lease::{Lease, Record};
use super::place::Place;
use super::region::{Kind, Region, Stage};
use super::registry::Registry;
use super::window::Plan;
use crate::heap::checked;
use crate::os::{Extent, SLICE};

impl Registry {
    /// Leases an active region that serves the request.
    pub(super) fn find(&mut self, domain: &Domain, request: &Request, record: &'static Record) -> Option<Lease> {
        let Request { range, place, access, mode } = *request;
        let serves = |region: &&Region| {
            let kind = region.kind.get(self);
            let is_exact = kind == Kind::Exact;
            region.belongs_to(domain)
                && place.may_share(kind)
                && region.stage.get(self) == Stage::Active
                && region.grants(access.bits())
                && if mode.exact { is_exact && region.counted_leases.get(self) == 0 } else { kind.is_shared() }
                && if is_exact || place.needs_exact_bounds(access) {
                    region.extent() == range
                } else {
                    region.extent().contains(range)
                }
        };
        let first_byte = Extent::at(range.start, 1);
        let region = self.regions.overlapping(first_byte).find(serves)?;
        if !mode.exact {
            self.remember(domain, region, request, first_byte);
        }
        self.count(domain, |stats| stats.hits += 1);
        Some(self.begin_counted(record, region, request))
    }

    /// Lets the next such request find the region without the lock.
    pub(super) fn remember(&self, domain: &Domain, region: &'static Region, request: &Request, slices: Extent) {
        if region.is_implicit() {
            return domain.implicit.set(self, Some(region));
        }
        // A pool's blocks lead to its regions, and outside the heap and the executable a hit takes the lock.
        if region.kind.get(self) == Kind::Pool || matches!(request.place, Place::Watched | Place::Unknown) {
            return;
        }
        if region.kind.get(self).takes_hints() && !checked::is_on() {
            // Two regions that share a slice must not take its hint from each other at every turn.
            let is_new = slices == region.extent();
            if is_new || domain.hints.get(slices.start).is_none() {
                domain.hints.offer(self, region, slices);
            }
            if domain.hints.get(request.range.start).is_some_and(|hint| core::ptr::eq(hint, region)) {
                return;
            }
        }
        let key = request.place.memo_key(request.range, request.access);
        domain.memo.insert(self, key, region, |key, region| self.is_memorable(domain, key, region));
    }

    /// Whether an entry of a domain's memo may still lead to a hit.
    pub(super) fn is_memorable(&self, domain: &Domain, key: usize, region: &Region) -> bool {
        let is_near = region.extent().overlaps(Extent::at(key, 2 * SLICE));
        region.stage.get(self) == Stage::Active && region.belongs_to(domain) && is_near
    }

    /// Retires the regions that a new one makes useless.
    pub(super) fn supersede(&mut self, domain: &Domain, new: &'static Region, plan: &Plan, request: &Request) {
        let mut search = Search::new(plan.extent);
        while let Some(old) = self.regions.next(&mut search).filter(|_| !request.place.needs_exact_bounds(plan.access))
        {
            if !core::ptr::eq(old, new) && self.is_sibling(old, domain, plan) && plan.extent.contains(old.extent()) {
                self.retire(old);
            }
        }
    }
}
