//! Deregisters retired regions, on the threads and at the times that guarantee 7 allows.

use super::region::{Region, Stage};
use super::registry::{self, Lock, Registry};
use super::{Domain, in_backend_call};
use crate::os::{Error, TurnGuard, barrier, clock};
use crate::span::release;
use core::ptr;
use core::sync::atomic::Ordering::SeqCst;

/// Whose backends the running call may call.
#[derive(Clone, Copy)]
pub enum Permit {
    Nobody,
    /// The call names this domain.
    Only(&'static Domain),
    /// The call is on a lease of this domain, which is not enough for one that defers.
    Through(&'static Domain),
    /// Every domain that does not defer.
    Everyone,
    /// Those that rdmalloc's own thread may call.
    Background,
}

impl Permit {
    pub(super) fn covers(self, registry: &Registry, domain: &Domain) -> bool {
        let flags = domain.setup.get(registry).flags;
        domain.check_open(registry).is_ok()
            && match self {
                Permit::Nobody => false,
                Permit::Only(named) => ptr::eq(named, domain),
                Permit::Through(own) => ptr::eq(own, domain) && !flags.defer,
                Permit::Everyone => !flags.defer,
                Permit::Background => flags.background && !flags.defer,
            }
    }
}

/// Drains the permitted domains. It never waits: a thread that has a domain's turn drains it before
/// it leaves. True if it drained any.
pub fn settle(permit: Permit) -> bool {
    let domains = registry::lock().domains().filter(|_| !in_backend_call());
    let mut drained = false;
    for domain in domains.filter(|domain| domain.has_queued.load(SeqCst) && permit.covers(&registry::lock(), domain)) {
        drained |= domain.turn.try_take().is_some_and(|turn| drain_if_permitted(domain, turn, permit));
    }
    drained
}

/// As [`settle`], but nothing that it may deregister is left when it returns. The caller has no turn.
pub fn settle_fully(permit: Permit) -> bool {
    if in_backend_call() {
        return false;
    }
    let domains = registry::lock().domains();
    // Another thread may be in the middle of a deregistration, with nothing left in the queue.
    let is_retiring = |domain: &&Domain| {
        let mut registry = registry::lock();
        let book = domain.book.as_mut(&mut registry);
        book.stats.regions > book.active_regions && permit.covers(&registry, domain)
    };
    let before = registry::lock().totals.deregistrations;
    for domain in domains.filter(is_retiring) {
        if let Some(turn) = domain.turn.take() {
            drain_if_permitted(domain, turn, permit);
        }
    }
    registry::lock().totals.deregistrations != before
}

fn drain_if_permitted(domain: &'static Domain, turn: TurnGuard<'static>, permit: Permit) -> bool {
    // Until the turn was taken, the record could have become another domain.
    let is_permitted = permit.covers(&registry::lock(), domain);
    if is_permitted {
        end_turn(domain, turn);
    }
    is_permitted
}

/// Gives back the memory that is surplus, with the regions that stand in its way.
pub fn tidy(permit: Permit) {
    settle(permit);
    release::tidy();
    while settle(permit) {
        release::tidy();
    }
}

/// Gives a turn up, after doing the work that others left because it was taken.
pub fn end_turn<'a>(domain: &'a Domain, mut turn: TurnGuard<'a>) {
    let generation = domain.generation.load(SeqCst);
    loop {
        // A failure is counted, and is the business of flush and close.
        let _ = drain(domain, &turn);
        drop(turn);
        match domain.has_queued.load(SeqCst).then(|| domain.turn.try_take()).flatten() {
            Some(again) if domain.generation.load(SeqCst) == generation => turn = again,
            _ => return,
        }
    }
}

/// Deregisters every queued region that has no lease, and returns the first failure.
pub fn drain(domain: &Domain, _: &TurnGuard<'_>) -> Result<(), Error> {
    let mut outcome = Ok(());
    // A heavy barrier has followed the retirements up to this one.
    let mut fenced = 0;
    while domain.has_queued.load(SeqCst) {
        let mut registry = registry::lock();
        let Some(region) = domain.book.as_mut(&mut registry).queued.front().clone_pointer() else {
            domain.has_queued.store(false, SeqCst);
            break;
        };
        let is_leased = registry.slot_leases(region) > 0;
        // Unfenced, a lease may be on its way into view, or its release may not see the closed gate.
        if (is_leased || !registry.is_only_caller(region.gate.users())) && region.stamp.get(&registry) > fenced {
            fenced = registry.retirements;
            drop(registry);
            barrier::heavy();
        } else if is_leased {
            registry.move_to(region, Stage::Parked);
        } else {
            let (mut registry, result) = deregister(registry, domain, region);
            match result {
                Ok(()) => registry.forget(region),
                Err(_) => registry.move_to(region, Stage::Stranded),
            }
            outcome = outcome.and(result);
        }
    }
    outcome
}

/// Calls the backend without the lock, and leaves the region's next stage to the caller, who has the turn.
pub fn deregister(mut registry: Lock, domain: &Domain, region: &'static Region) -> (Lock, Result<(), Error>) {
    registry.move_to(region, Stage::Deregistering);
    let (device, keys) = (domain.setup.get(&registry).device, region.keys.get(&registry));
    drop(registry);
    let began = clock::precise();
    let result = device.call_deregister(&keys);
    let took = clock::since(began);
    let mut registry = registry::lock();
    registry.count(domain, |stats| {
        stats.backend_ns += took;
        *if result.is_ok() { &mut stats.deregistrations } else { &mut stats.failed_deregistrations } += 1;
    });
    (
        registry,
        result.map_err(|errno| {
            Error::reported(errno, "deregistration failed with errno {}, so the region's pages are kept")
        }),
    )
}
