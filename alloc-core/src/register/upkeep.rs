//! The calls that take regions away: flush, progress, close, invalidate, trim, and new limits.

use super::domain::{AT_RELEASE, Limits, UNTIL_EVICTED};
use super::drain::{self, Permit};
use super::gate::Users;
use super::intervals::Search;
use super::region::{Kind, Region, Stage};
use super::registry::{self, Registry};
use super::{Domain, budget, notifier};
use crate::heap;
use crate::os::{Error, Extent, TurnGuard, clock};
use crate::span::background;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

impl Domain {
    /// Runs `work` in the domain's turn, and then gives back the memory that it set free.
    pub(super) fn in_turn(&'static self, work: impl FnOnce(&TurnGuard<'_>) -> Result<(), Error>) -> Result<(), Error> {
        let turn = self.take_turn()?;
        let outcome = work(&turn);
        drain::end_turn(self, turn);
        drain::tidy(Permit::Only(self));
        outcome
    }

    /// Deregisters every region that is not leased, and tries again those that failed before.
    pub fn flush(&'static self) -> Result<(), Error> {
        self.in_turn(|turn| self.flush_in_turn(turn))
    }

    fn flush_in_turn(&self, turn: &TurnGuard<'_>) -> Result<(), Error> {
        registry::lock().retry_stranded(self);
        let regions = self.book.as_mut(&mut registry::lock()).active_regions;
        // The lock is given up between regions, as there may be very many.
        for _ in 0..regions {
            let mut registry = registry::lock();
            let Some(region) = self.book.as_mut(&mut registry).evictable.front().clone_pointer() else { break };
            match registry.slot_leases(region) {
                0 => registry.retire(region),
                _ => registry.move_to(region, Stage::Active),
            }
        }
        drain::drain(self, turn)
    }

    /// Deregisters only what is freed or expired.
    pub fn progress(&'static self) -> Result<(), Error> {
        self.in_turn(|turn| {
            registry::lock().decay(self);
            registry::lock().expire(self);
            drain::drain(self, turn)
        })
    }

    pub fn needs_progress(&self) -> bool {
        let next_expiry = self.next_expiry.load(Relaxed);
        let has_news = || notifier::has_news() && self.setup.get(&registry::lock()).flags.notifier;
        self.has_queued.load(SeqCst) || has_news() || (next_expiry != u64::MAX && next_expiry <= clock::coarse())
    }

    /// Changes the limits, and evicts what no longer fits.
    pub fn set_limits(&'static self, limits: Limits) -> Result<(), Error> {
        budget::read_default();
        let outcome = self.in_turn(|turn| {
            let mut registry = registry::lock();
            self.limits.set(&registry, limits);
            registry.apply_limits(self);
            drop(registry);
            drain::drain(self, turn)
        });
        background::wake();
        outcome
    }

    pub fn limits(&self) -> Limits {
        self.limits.get(&registry::lock())
    }

    /// After a failure the domain stays open. After a success its record may become another domain.
    pub fn close(&'static self) -> Result<(), Error> {
        self.close_in_turn(self.take_turn()?)
    }

    pub(super) fn close_in_turn(&'static self, turn: TurnGuard<'static>) -> Result<(), Error> {
        const LEASED: Error = Error::new(libc::EBUSY, "the domain still has a lease");
        let close = || {
            if registry::lock().has_pool(self) {
                return Err(Error::new(libc::EBUSY, "the domain still has a pool"));
            }
            if registry::lock().has_leases(self) {
                return Err(LEASED);
            }
            self.flush_in_turn(&turn)?;
            let mut registry = registry::lock();
            if self.book.as_mut(&mut registry).stats.regions > 0 {
                return Err(LEASED);
            }
            let device = self.setup.get(&registry).device;
            drop(registry);
            device
                .call_close()
                .map_err(|errno| Error::reported(errno, "the backend failed to close, with errno {}"))?;
            self.mark_closed(&mut registry::lock());
            Ok(())
        };
        let flags = self.setup.get(&registry::lock()).flags;
        let outcome = close();
        if outcome.is_err() {
            drain::end_turn(self, turn);
        } else {
            drop(turn);
        }
        drain::tidy(Permit::Nobody);
        outcome.inspect(|()| Self::dismiss_threads(flags))
    }
}

impl Registry {
    pub(super) fn has_leases(&mut self, domain: &Domain) -> bool {
        domain.book.as_mut(self).counted_leases > 0
            || self.slot_leased_regions(Users::ALL, Extent::ALL).any(|region| region.belongs_to(domain))
    }

    fn retry_stranded(&mut self, domain: &Domain) {
        while let Some(region) = domain.book.as_mut(self).stranded.front().clone_pointer() {
            self.move_to(region, Stage::Queued);
        }
    }

    pub(super) fn apply_limits(&mut self, domain: &'static Domain) {
        let has_idle_time = domain.limits.get(self).idle() != UNTIL_EVICTED;
        domain.next_expiry.store(if has_idle_time { 0 } else { u64::MAX }, Relaxed);
        self.expire(domain);
        self.enforce(domain);
    }

    fn own_regions_over(&self, range: Extent) -> impl Iterator<Item = &'static Region> {
        self.regions.overlapping(range).filter(|region| region.kind.get(self) != Kind::Foreign && !region.is_implicit())
    }

    /// Does something to each open domain.
    fn each_domain(&mut self, mut change: impl FnMut(&mut Self, &'static Domain)) {
        for domain in self.domains() {
            if domain.check_open(self).is_ok() {
                change(self, domain);
            }
        }
    }
}

/// Deregisters every region of ours that overlaps the range, but for an implicit one.
pub fn invalidate(address: *const u8, length: usize) -> Result<(), Error> {
    let range = Extent::checked(address.addr(), length).ok_or(Error::WRAPS)?;
    if range.is_empty() {
        return Ok(());
    }
    let mut registry = registry::lock();
    if registry.own_regions_over(range).any(|region| region.is_of_open_pool(&registry)) {
        return Err(Error::new(libc::EBUSY, "the range lies in a pool, which stays registered until it is closed"));
    }
    if registry.own_regions_over(range).any(|region| registry.lease_count(region) > 0) {
        return Err(Error::new(libc::EBUSY, "a region over the range is leased"));
    }
    let mut search = Search::new(range);
    while let Some(region) = registry.regions.next(&mut search) {
        match region.stage.get(&registry) {
            _ if region.is_implicit() => {}
            Stage::Stranded => registry.move_to(region, Stage::Queued),
            _ => registry.retire(region),
        }
    }
    drop(registry);
    drain::settle_fully(Permit::Everyone);
    drain::tidy(Permit::Everyone);
    let registry = registry::lock();
    match registry.own_regions_over(range).next().map(|region| region.stage.get(&registry)) {
        None => Ok(()),
        Some(Stage::Stranded) => Err(Error::new(libc::EIO, "the backend failed to deregister a region over the range")),
        Some(Stage::Queued) => {
            Err(Error::new(libc::EBUSY, "a region over the range waits for its domain's progress call"))
        }
        Some(_) => Err(Error::new(libc::EBUSY, "a region over the range was leased meanwhile")),
    }
}

/// Deregisters and gives back all freed memory that it can, and returns how many bytes that was.
pub fn trim() -> usize {
    background::paused(trim_now)
}

fn trim_now() -> usize {
    registry::lock().each_domain(|registry, domain| {
        registry.retry_stranded(domain);
        registry.expire(domain);
    });
    drain::settle_fully(Permit::Everyone);
    // The first pass retires the regions over free pages, and the second finds them gone.
    let released = heap::trim();
    released + if drain::settle_fully(Permit::Everyone) { heap::trim() } else { 0 }
}

/// Deregisters up to `count` unleased regions of any domain, for other code's registration that met a
/// limit. It gives no page back. False if there were none.
pub fn make_room(count: usize) -> bool {
    let mut registry = registry::lock();
    (0..count).take_while(|_| registry.evict_anywhere()).count();
    drop(registry);
    drain::settle_fully(Permit::Everyone)
}

/// Acts on settings that have changed.
pub fn apply_settings() {
    budget::read_default();
    registry::lock().each_domain(Registry::apply_limits);
    drain::settle_fully(Permit::Everyone);
    drain::tidy(Permit::Everyone);
}

/// The background thread's round; returns the longest wait until the next.
pub(super) fn tick() -> u64 {
    let mut pause = u64::MAX;
    registry::lock().hear_news();
    registry::lock().each_domain(|registry, domain| {
        registry.decay(domain);
        if Permit::Background.covers(registry, domain) {
            registry.expire(domain);
            match domain.limits.get(registry).idle() {
                AT_RELEASE => {}
                idle => pause = pause.min(idle / 4),
            }
        }
    });
    drain::tidy(Permit::Background);
    // Memory that waits for someone else's region can go only after that region has.
    if registry::lock().foreign_regions > 0 {
        background::stay_for_decay();
    }
    pause
}
