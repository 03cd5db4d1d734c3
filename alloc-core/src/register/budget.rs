//! Budgets, and choosing what to evict.
//!
//! A budget that the user set is hard: room is made before a registration, or it fails. The defaults
//! are kept afterwards, by evicting what is not leased, and never fail anything.

use super::domain::{AT_RELEASE, UNTIL_EVICTED};
use super::lifecycle::DEMOTED;
use super::region::{Kind, Region, Stage};
use super::registry::{self, Registry};
use super::{Device, Domain, Pinning};
use crate::os::pages::HUGE_PAGE;
use crate::os::settings::TOTAL_BYTES;
use crate::os::{Error, Extent, Limit, MIB, clock, launcher, limits};
use crate::span::release::Policy;
use crate::span::{huge_pages, map};
use core::sync::atomic::Ordering::Relaxed;

/// Whose regions may make room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The request is too large by itself.
    Nowhere,
    Domain,
    Process,
}

fn hard_total() -> Option<usize> {
    TOTAL_BYTES.chosen().filter(|&limit| limit != 0)
}

/// Prepares for a new domain, and says whether its charges must count whole huge pages.
pub fn adapt_to(device: &Device) -> bool {
    let memlock = limits::memlock().filter(|_| device.pinning == Pinning::HugePages);
    if memlock.is_some_and(|limit| limit <= 64 * MIB) {
        huge_pages::discourage();
    }
    memlock.is_some()
}

/// Derives the default budget from the limits as they are now.
pub fn read_default() {
    let (memlock, memory, ranks) = (limits::memlock(), limits::memory_share(), launcher::ranks_on_node());
    let huge_pages_always = limits::huge_pages_always();
    let mut registry = registry::lock();
    let is_shared =
        registry.open_domains().any(|domain| domain.setup.get(&registry).device.pinning == Pinning::HugePages);
    // A quarter is left for queues, rings and whatever else the program pins.
    let memlock = memlock.map_or(usize::MAX, |limit| limit / 4 * 3 / if is_shared { ranks } else { 1 });
    registry.default_budget = memlock.min(memory / 2);
    registry.huge_pages_always |= huge_pages_always;
}

impl Registry {
    /// The bound in force on all domains together.
    pub(super) fn total_budget(&self) -> usize {
        hard_total().unwrap_or(self.default_budget)
    }

    pub(super) fn region_budget(&self, domain: &Domain) -> usize {
        let device = domain.setup.get(self).device;
        domain.limits.get(self).hard_regions().unwrap_or(device.fair_share).min(device.capacity)
    }

    /// The longest region that may be made for a shorter request.
    pub(super) fn window_cap(&self, domain: &Domain) -> usize {
        let budget = self.total_budget().min(domain.limits.get(self).hard_bytes().unwrap_or(usize::MAX));
        // Longer regions are reported to be slower on some NICs.
        (budget / 4).min(1024 * MIB).min(domain.setup.get(self).device.max_region_length)
    }

    /// Counts a region among the active ones, or no longer.
    pub(super) fn set_charged(&mut self, region: &'static Region, charged: bool) {
        let Some(domain) = region.domain() else { return };
        region.is_charged.set(self, charged);
        let change =
            |total: &mut usize, amount: usize| *total = if charged { *total + amount } else { *total - amount };
        let (bytes, kind) = (region.pinned_bytes.get(self), region.kind.get(self));
        let book = domain.book.as_mut(self);
        change(&mut book.active_regions, 1);
        change(&mut book.active_bytes, bytes);
        if kind == Kind::KeptSmall {
            change(&mut book.kept_small_bytes, bytes);
        }
        if charged {
            let huge_part = domain.setup.get(self).charges_huge_pages && kind != Kind::Transient;
            let may_be_huge = |address| self.huge_pages_always || map::was_advised_huge(address);
            region.is_on_huge_pages.set(self, huge_part && region.extent().steps(HUGE_PAGE).any(may_be_huge));
        }
        let charge = match region.is_on_huge_pages.get(self) {
            true => {
                HUGE_PAGE
                    * region
                        .extent()
                        .steps(HUGE_PAGE)
                        .filter(|&page| domain.hints.share_huge_page(self, page, charged))
                        .count()
            }
            false => bytes,
        };
        change(&mut self.charged_bytes, charge);
    }

    /// The hard limit that a new region over this range would break.
    pub(super) fn check_room(&mut self, domain: &Domain, range: Extent) -> Result<(), (Scope, Error)> {
        let (limits, Device { capacity, pinning, .. }) = (domain.limits.get(self), domain.setup.get(self).device);
        let (bytes, stats) = (pinning.bytes(range), domain.book.as_mut(self).stats);
        let checks = [
            (
                stats.pinned_bytes,
                bytes,
                limits.hard_bytes(),
                Limit::MaxBytes,
                "the budget max_bytes (RDMALLOC_MAX_BYTES) of {} bytes has no room, and nothing can be evicted",
            ),
            (
                stats.regions,
                1,
                limits.hard_regions(),
                Limit::MaxRegions,
                "the budget max_regions (RDMALLOC_MAX_REGIONS) of {} regions is used up, and none can be evicted",
            ),
            (
                stats.regions,
                1,
                Some(capacity),
                Limit::Device,
                "all {} slots of the device's table are used, and no region can be evicted",
            ),
            (
                self.totals.pinned_bytes,
                bytes,
                hard_total(),
                Limit::TotalBytes,
                "the budget RDMALLOC_TOTAL_BYTES of {} bytes has no room, and nothing can be evicted",
            ),
        ];
        for (used, needed, most, limit, cause) in checks {
            if let Some(most) = most.filter(|&most| used.saturating_add(needed) > most) {
                let scope = match limit {
                    _ if needed > most => Scope::Nowhere,
                    Limit::TotalBytes => Scope::Process,
                    _ => Scope::Domain,
                };
                return Err((scope, Error::new(libc::ENOMEM, cause).with(most).met(limit)));
            }
        }
        Ok(())
    }

    /// Retires the domain's least recently used region that has no lease. Each region that is hit or
    /// leased is passed over once, as in the clock algorithm.
    fn evict_from(&mut self, domain: &Domain) -> bool {
        // Two laps of the queue, which may be far shorter than the count of regions.
        let (first, mut laps) = (domain.book.as_mut(self).evictable.front().clone_pointer(), 0);
        while let Some(region) = domain.book.as_mut(self).evictable.front().clone_pointer() {
            laps += usize::from(first.is_some_and(|first| core::ptr::eq(first, region)));
            if laps > 2 {
                break;
            }
            if region.gate.take_recent() || self.slot_leases(region) > 0 {
                self.move_to(region, Stage::Active);
            } else {
                self.retire(region);
                self.count(domain, |stats| stats.evictions += 1);
                return true;
            }
        }
        false
    }

    /// Retires one region to make room for `domain`.
    pub(super) fn evict(&mut self, domain: &Domain, scope: Scope) -> bool {
        match scope {
            Scope::Nowhere => false,
            Scope::Domain => self.evict_from(domain),
            Scope::Process => self.evict_anywhere(),
        }
    }

    /// Retires a region of the domain that has the stalest one. Freed memory counts as stalest.
    pub(super) fn evict_anywhere(&mut self) -> bool {
        let stalest =
            self.domains().filter_map(|domain| Some((self.oldest_stamp(domain)?, domain))).min_by_key(|found| found.0);
        let mut all = stalest.map(|found| found.1).into_iter().chain(self.domains());
        all.any(|domain| domain.check_open(self).is_ok() && self.evict_from(domain))
    }

    fn oldest_stamp(&mut self, domain: &Domain) -> Option<u64> {
        domain.check_open(self).ok()?;
        Some(domain.book.as_mut(self).evictable.front().clone_pointer()?.stamp.get(self))
    }

    /// Retires what no longer fits. True if other domains may have lost regions too.
    pub(super) fn enforce(&mut self, domain: &'static Domain) -> bool {
        let (max_bytes, max_regions) =
            (domain.limits.get(self).hard_bytes().unwrap_or(usize::MAX), self.region_budget(domain));
        let is_over = |registry: &mut Self| {
            let book = domain.book.as_mut(registry);
            book.active_bytes > max_bytes || book.active_regions > max_regions
        };
        while is_over(self) && self.evict_from(domain) {}
        let was_over = self.charged_bytes > self.total_budget();
        while self.charged_bytes > self.total_budget() && self.evict_anywhere() {}
        was_over
    }

    /// Retires the regions that have covered only freed memory for the decay time. Free spans take theirs
    /// along when they go, but a few small blocks in a thread's bin keep their spans from being free.
    pub(super) fn decay(&mut self, domain: &Domain) {
        let policy = Policy::current();
        let mut cursor = domain.book.as_mut(self).evictable.front().clone_pointer();
        while let Some(region) = cursor.filter(|region| region.stamp.get(self) == DEMOTED) {
            cursor = self.next_evictable(domain, region);
            if region.gate.take_recent() {
                self.move_to(region, Stage::Active);
            } else if policy.is_old(region.last_used.load(Relaxed)) {
                self.retire(region);
            }
        }
    }

    /// The region after one that is in the domain's eviction queue.
    fn next_evictable(&mut self, domain: &Domain, region: &'static Region) -> Option<&'static Region> {
        debug_assert!(region.stage.get(self) == Stage::Active && region.counted_leases.get(self) == 0);
        // SAFETY: such a region is in this queue.
        unsafe { domain.book.as_mut(self).evictable.cursor_from_ptr(region) }.peek_next().clone_pointer()
    }

    /// Retires the regions that have been unused for the domain's idle time, or whose mappings have changed.
    pub(super) fn expire(&mut self, domain: &Domain) {
        self.hear_news();
        let (now, idle) = (clock::coarse(), domain.limits.get(self).idle());
        if idle == UNTIL_EVICTED || now < domain.next_expiry.load(Relaxed) {
            return;
        }
        // The queue is in the order of eviction, which hits do not keep, so every region is looked at.
        // Looking at most four times in an idle time keeps that cheap.
        let mut next = u64::MAX;
        let mut cursor = domain.book.as_mut(self).evictable.front().clone_pointer();
        while let Some(region) = cursor {
            cursor = self.next_evictable(domain, region);
            let due = region.last_used.load(Relaxed).saturating_add(idle);
            if idle == AT_RELEASE || (due <= now && self.slot_leases(region) == 0) {
                self.retire(region);
            } else {
                region.gate.set_timed(true);
                next = next.min(due.max(now + idle / 4));
            }
        }
        domain.next_expiry.store(next, Relaxed);
    }
}
