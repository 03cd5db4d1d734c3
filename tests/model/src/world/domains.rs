//! The calls on domains, and invalidation.

use super::{audit, blocks, is_orderly, leases, pools};
use crate::oracle::call::{Call, Events};
use crate::oracle::{self, Oracle, Region, forbid};
use crate::outside::{device::Device, hooks};
use crate::script::{DOMAINS, DomainSpec, LEASES, Part, Target};
use rdmalloc_core::os::{Error, Extent};
use rdmalloc_core::register::{self, Domain, Limits};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{RwLock, RwLockReadGuard};

#[derive(Clone, Copy)]
pub struct Opened {
    pub domain: &'static Domain,
    pub device: &'static Device,
}

static SLOTS: [RwLock<Option<Opened>>; DOMAINS] = [const { RwLock::new(None) }; _];

/// A domain that nobody can close while the guard lives.
pub fn borrow(slot: usize) -> Option<(Opened, RwLockReadGuard<'static, Option<Opened>>)> {
    let place = SLOTS[slot].try_read().ok()?;
    Some(((*place)?, place))
}

pub fn open(slot: usize, spec: DomainSpec) {
    let Some(mut place) = SLOTS[slot].try_write().ok().filter(|place| place.is_none()) else { return };
    let device = Device::new(spec);
    match Call::naming("domain_open", device.number).run(|| device.open()) {
        (Ok(domain), _) => *place = Some(Opened { domain, device }),
        (Err(error), events) => {
            assert!(events.faults > 0, "a domain failed to open: {error}");
            device.shut();
        }
    }
}

impl Opened {
    /// Makes a call that fails only if the backend does. True if its whole effect can be checked.
    fn call(self, name: &'static str, work: impl FnOnce(&'static Domain) -> Result<(), Error>) -> bool {
        let (result, events) = Call::naming(name, self.device.number).run(|| work(self.domain));
        result.unwrap_or_else(|error| assert!(events.faults > 0, "{name} failed: {error}"));
        is_orderly()
    }

    pub fn has_budget(self) -> bool {
        let limits = *self.device.limits.lock().unwrap();
        let budgets = [limits.max_bytes, limits.max_regions, self.device.spec.room, oracle::lock().setup.total_bytes];
        budgets.iter().any(|budget| (1..usize::MAX).contains(budget))
    }

    fn owns(self, region: &Region) -> bool {
        region.key.device == self.device.number
    }

    fn forbid_idle(self, oracle: &Oracle, rule: &str) {
        forbid(oracle.regions_of(self.device.number).filter(|region| oracle.is_idle(region)), rule, self.device.number);
    }
}

pub fn flush(slot: usize) {
    let Some((opened, _open)) = borrow(slot) else { return };
    let mut is_complete = false;
    if opened.call("flush", |domain| domain.flush().inspect(|()| is_complete = true)) {
        let oracle = oracle::lock();
        let left = oracle.regions.iter().filter(|region| opened.owns(region) && !region.is_of_pool());
        let left = left.filter(|region| is_complete || !(region.is_stranded || region.is_delayed));
        forbid(left.filter(|region| oracle.leases_on(region.key).next().is_none()), "flush left a region", slot);
    }
}

pub fn progress(slot: usize) {
    let Some((opened, _open)) = borrow(slot) else { return };
    if is_orderly() && !opened.domain.needs_progress() {
        audit::nothing_lingers(|region| opened.owns(region));
    }
    let is_no_delay = |error: &Error| assert_ne!(error.errno(), libc::EAGAIN, "a delay failed progress");
    if opened.call("progress", |domain| domain.progress().inspect_err(is_no_delay)) {
        if !opened.device.has_slow_peers.load(Relaxed) {
            let oracle = oracle::lock();
            let delayed = oracle.regions_of(opened.device.number).filter(|region| region.is_delayed);
            forbid(delayed, "progress did not ask again about a delayed region", slot);
        }
        audit::nothing_lingers(|region| opened.owns(region));
        let (needs_more, _) = Call::quiet("needs_progress").run(|| opened.domain.needs_progress());
        assert!(!needs_more, "progress left work to do");
    }
}

pub fn set_slow_peers(slot: usize, are_slow: bool) {
    borrow(slot).inspect(|(opened, _)| opened.device.has_slow_peers.store(are_slow, Relaxed));
}

pub fn set_hooks(slot: usize) {
    let Ok(place) = SLOTS[slot].try_write() else { return };
    let Some(Opened { domain, device }) = *place else { return };
    // SAFETY: the hooks expect this context, which lives for good.
    match Call::naming("set_hooks", device.number).run(|| unsafe { domain.set_hooks(Some(hooks::of(device))) }) {
        (Ok(()), _) => device.has_hooks.store(true, Relaxed),
        (Err(error), _) => assert_eq!(error.errno(), libc::EBUSY),
    }
}

pub fn set_limits(slot: usize, limits: Limits) {
    let Ok(place) = SLOTS[slot].try_write() else { return };
    let Some(opened) = *place else { return };
    *opened.device.limits.lock().unwrap() = limits;
    if opened.call("set_limits", |domain| domain.set_limits(limits)) {
        let oracle = oracle::lock();
        let in_service = || oracle.regions_of(opened.device.number).filter(|region| oracle.is_idle(region));
        let (bytes, count) = (Oracle::pinned_bytes(in_service()), in_service().count());
        if (1..bytes).contains(&limits.max_bytes) || (1..count).contains(&limits.max_regions) {
            opened.forbid_idle(&oracle, "new limits left more regions than fit");
        }
    }
}

pub fn close(slot: usize, releases_first: bool) {
    let Ok(mut place) = SLOTS[slot].try_write() else { return };
    let Some(Opened { domain, device }) = *place else { return };
    if releases_first {
        (0..LEASES).for_each(|lease| leases::release_if(lease, |held| held.device.number == device.number));
    }
    match Call::naming("close", device.number).run(|| domain.close()) {
        (Ok(()), _) => {
            device.shut();
            *place = None;
        }
        (Err(error), events) => {
            let is_leased = |oracle: &Oracle| oracle.leases.iter().any(|lease| lease.key.device == device.number);
            let is_own = |pool: &RwLock<Option<pools::OpenPool>>| {
                pool.try_read().is_ok_and(|pool| pool.is_some_and(|pool| pool.serves(device.number)))
            };
            expect_busy(error, events, |oracle| is_leased(oracle) || pools::SLOTS.iter().any(is_own));
        }
    }
}

pub fn expect_busy(error: Error, events: Events, has_cause: impl FnOnce(&Oracle) -> bool) {
    let oracle = oracle::lock();
    let is_busy = error.errno() == libc::EBUSY && (oracle.setup.concurrent || has_cause(&oracle));
    // A region may be stranded by another thread's fault, or delayed in another thread's call.
    let is_stranded = oracle.setup.concurrent && oracle.setup.faults != crate::script::Faults::None;
    let is_delayed = oracle.setup.concurrent && error.errno() == libc::EAGAIN;
    assert!(is_busy || is_delayed || events.faults > 0 || is_stranded, "failed for no reason: {error}");
}

pub fn invalidate(target: Target, part: Part) {
    let Some(memory) = blocks::borrow(target, part) else { return };
    let range = memory.range;
    // An implicit region is over no memory in particular.
    let is_over = |region: &&Region| !range.is_empty() && region.extent != Extent::ALL && region.extent.overlaps(range);
    let over_it = || oracle::lock().regions.iter().filter(is_over).copied().collect::<Vec<_>>();
    let before = over_it();
    match Call::busy("invalidate").run(|| register::invalidate(range.as_ptr(), range.len())) {
        (Ok(()), _) => {
            // Other threads may register anew, and on a ring get the same key.
            let is_orderly = is_orderly();
            let is_old = |region: &Region| region.access.is_some() && before.iter().any(|old| old.key == region.key);
            forbid(over_it().iter().filter(|region| is_orderly || is_old(region)), "invalidate left a region", range);
        }
        (Err(error), events) => expect_busy(error, events, |oracle| {
            let is_kept = |region: &Region| {
                region.is_deferred || region.is_of_pool() || oracle.leases_on(region.key).next().is_some()
            };
            oracle.regions.iter().filter(is_over).any(is_kept)
        }),
    }
}

pub fn retire(target: Target, part: Part) {
    let Some(memory) = blocks::borrow(target, part) else { return };
    let range = memory.range;
    let is_over = |region: &Region| !range.is_empty() && region.extent != Extent::ALL && region.extent.overlaps(range);
    match Call::busy("retire").run(|| register::retire(range.as_ptr(), range.len())) {
        (Ok(()), _) if is_orderly() => {
            oracle::lock().regions.iter_mut().filter(|region| is_over(region)).for_each(|it| it.is_spent = true);
            audit::nothing_lingers(|region| is_over(region) && !region.is_deferred);
        }
        (Ok(()), _) => {}
        (Err(error), events) => {
            expect_busy(error, events, |oracle| oracle.regions.iter().any(|it| is_over(it) && it.is_of_pool()));
        }
    }
}
