//! Acquiring, using and releasing leases.

use super::blocks::{self, Borrowed};
use super::domains::{self, Opened};
use super::{audit, is_orderly, unique_number};
use crate::oracle::call::{Call, Events, Request};
use crate::oracle::{self, Key, Reusable, Witness, forbid, whole_pages};
use crate::outside::{device::Device, hooks};
use crate::script::{Ask, LEASES, Target};
use rdmalloc_core::os::{Error, Extent, errno};
use rdmalloc_core::register::{AT_RELEASE, Access, Keys, Lease, Mode, Reuse};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub struct Held {
    pub lease: Lease,
    pub device: &'static Device,
    pub range: Extent,
    number: u64,
    is_loose: bool,
}

pub static SLOTS: [Mutex<Option<Held>>; LEASES] = [const { Mutex::new(None) }; _];
pub static TRANSFERS: AtomicU64 = AtomicU64::new(0);

fn is_stable(target: Target) -> bool {
    matches!(target, Target::Block(_) | Target::Static | Target::Adopted(_))
}

/// Guarantees 2, 4 and 5, as bounds on the region that an acquire may make.
fn request(device: &Device, memory: &Borrowed, ask: Ask) -> Request {
    let (range, block) = (memory.range, memory.blocks[0]);
    let flags = device.spec.options.flags;
    let keeps = device.spec.options.reuse == Some(Reuse::Keep) && block.pool.is_none();
    let (bounds, reusable) = match (ask.target, ask.access.is_remote()) {
        (Target::Adopted(_), _) if !ask.mode.exact => (block.extent, Reusable::Never),
        (_, false) if (flags.on_demand || flags.no_overlap) && !ask.mode.exact => (Extent::ALL, Reusable::Freely),
        _ if ask.mode.exact || !is_stable(ask.target) => (range, Reusable::Never),
        (Target::Static, true) => (range, Reusable::Never),
        (Target::Block(_), false) if keeps => (Extent::ALL, Reusable::Freely),
        (Target::Block(_), true) if keeps && block.is_large => (Extent::ALL, Reusable::AsLargeBlocks),
        _ => (block.extent, Reusable::Never),
    };
    Request { range, bounds, reusable }
}

pub fn acquire(slot: usize, domain: usize, ask: Ask) {
    release(slot);
    let Some(mut place) = SLOTS[slot].try_lock().ok().filter(|place| place.is_none()) else { return };
    let Some((opened, _open)) = domains::borrow(domain) else { return };
    let Some(memory) = blocks::borrow(ask.target, ask.part) else { return };
    let (first, events) = take(opened, &memory, ask);
    *place = first;
    if place.is_some() && ask.twice {
        let (second, again) = take(opened, &memory, ask);
        let is_cached = is_stable(ask.target) && !ask.mode.exact && opened.domain.limits().idle_ns != AT_RELEASE;
        if is_cached && is_orderly() && events.faults + again.faults == 0 {
            assert!(second.is_some() && again.registrations == 0, "{ask:?} missed just after it was served");
        }
        second.into_iter().for_each(end);
    }
}

fn take(opened @ Opened { domain, device }: Opened, memory: &Borrowed, ask: Ask) -> (Option<Held>, Events) {
    let (range, Ask { access, mode, .. }) = (memory.range, ask);
    let call = match mode.hit_only {
        true => Call::quiet("a try at acquiring"),
        false => Call { request: Some(request(device, memory, ask)), ..Call::naming("acquire", device.number) },
    };
    let (result, events) =
        call.run(|| match mode == Mode::default() && Access::from_bits(access.bits()) == Ok(access) {
            true => domain.acquire(range.as_ptr(), range.len(), access),
            false => domain.acquire_with(range.as_ptr(), range.len(), access, mode),
        });
    let lease = match result {
        Ok(lease) if range.is_empty() => {
            assert_eq!(lease.keys, Keys::ZERO, "guarantee 5: no bytes have keys");
            return (Call::quiet("release of no bytes").run(|| lease.release()), (None, events)).1;
        }
        Ok(lease) => lease,
        Err(error) => return (check_failure(error, events, opened, range, ask), (None, events)).1,
    };
    let probe = Witness::in_block(&memory.blocks[1], range.end - 1).write();
    let entry = oracle::Lease {
        number: unique_number(),
        key: Key { device: device.number, lkey: lease.keys.lkey },
        range,
        // A loose lease holds only its region.
        guarded: if mode.loose { Extent::default() } else { range },
        owners: memory.blocks.map(|block| if mode.loose { 0 } else { block.tag }),
        witnesses: [probe].into_iter().filter(|_| !mode.loose).collect(),
        is_exact: mode.exact,
        is_cloned: false,
    };
    let held = Held { lease, device, range, number: entry.number, is_loose: mode.loose };
    // Where regions must not overlap, local access takes whatever region is there.
    let access = if device.spec.options.flags.no_overlap && !access.is_remote() { access.or_more() } else { access };
    oracle::lock().begin_lease(entry, &held.lease.keys, access, mode, is_stable(ask.target));
    read_through_key(&held);
    (Some(held), events)
}

/// Guarantees 5 and 6: a failure has a cause, and names it.
fn check_failure(error: Error, events: Events, opened: Opened, range: Extent, ask: Ask) {
    let (device, has_limit, is_orderly) = (opened.device, opened.has_budget(), is_orderly());
    let limits = *device.limits.lock().unwrap();
    let oracle = oracle::lock();
    let byte_budgets = [limits.max_bytes, oracle.setup.total_bytes].into_iter().filter(|&budget| budget != 0);
    let is_explained = match error.errno() {
        _ if events.faults > 0 => return,
        libc::EAGAIN => ask.mode.hit_only,
        libc::EBUSY => device.spec.options.flags.no_overlap && oracle.is_in_the_way(device.number, range),
        libc::ENOENT => ask.mode.loose && !is_stable(ask.target),
        libc::EMSGSIZE => (1..range.len()).contains(&device.spec.options.max_region_length) && error.limit().is_some(),
        libc::ENOMEM => (has_limit || events.refusals > 0) && error.limit().is_some(),
        _ => false,
    };
    assert!(is_explained, "guarantee 5: {ask:?} of {range:x?} failed: {error}");
    let could_fit = byte_budgets.min().is_none_or(|budget| whole_pages(range).len() <= budget);
    if error.errno() == libc::ENOMEM && is_orderly && could_fit {
        let idle = oracle.regions_of(device.number).filter(|region| oracle.is_idle(region));
        forbid(idle, "an acquire failed for lack of room, and left a region that it could have evicted", error);
    }
}

/// The device must see what the processor sees.
fn read_through_key(held: &Held) {
    let data = if held.device.has_hooks.load(Relaxed) { hooks::data_for(&held.lease.keys) } else { ptr::null_mut() };
    assert_eq!(held.lease.data(), data, "a lease has another region's data");
    let oracle = oracle::lock();
    let lease = oracle.lease(held.number);
    let Some(&probe) = lease.witnesses.first() else { return };
    let part = Extent::at(probe.address, 8).clip(lease.range);
    drop(oracle);
    if let Some(bytes) = held.device.read(held.lease.keys.lkey, part) {
        let expected = &probe.value.to_ne_bytes()[part.start - probe.address..][..part.len()];
        assert_eq!(bytes, expected, "guarantee 1: the device reads other pages at {part:x?}");
        TRANSFERS.fetch_add(1, Relaxed);
    }
}

pub fn transfer(slot: usize) {
    SLOTS[slot].try_lock().iter().flat_map(|place| place.as_ref()).for_each(read_through_key);
}

pub fn clone(slot: usize, into: usize) {
    if into != slot {
        release(into);
    }
    let (Ok(original), Ok(mut place)) = (SLOTS[slot].try_lock(), SLOTS[into].try_lock()) else { return };
    // A loose lease is the interposer's, which makes no clones.
    let Some(original) = original.as_ref().filter(|held| !held.is_loose && place.is_none()) else { return };
    match Call::quiet("lease_clone").run(|| original.lease.try_clone()) {
        (Ok(lease), _) => {
            assert_eq!(lease.keys, original.lease.keys, "a clone has other keys");
            let clone = place.insert(Held { lease, number: unique_number(), ..*original });
            oracle::lock().clone_lease(original.number, clone.number);
            read_through_key(clone);
        }
        (Err(error), events) => assert!(events.faults > 0, "cloning failed: {error}"),
    }
}

fn end(held: Held) {
    read_through_key(&held);
    let key = oracle::lock().end_lease(held.number).key;
    let (errno_after, _) = Call { may_release_pages: !held.is_loose, ..Call::busy("release") }.run(|| {
        errno::set(libc::EDOM);
        held.lease.release();
        errno::get()
    });
    assert_eq!(errno_after, libc::EDOM, "release changed errno");
    if is_orderly() {
        audit::nothing_lingers(|region| region.key == key && !region.is_deferred);
    }
}

pub fn release(slot: usize) {
    release_if(slot, |_| true);
}

pub fn release_if(slot: usize, is_meant: impl FnOnce(&mut Held) -> bool) {
    SLOTS[slot].try_lock().ok().and_then(|mut place| place.take_if(is_meant)).into_iter().for_each(end);
}

pub fn revoke(slot: usize) {
    let Ok(mut place) = SLOTS[slot].try_lock() else { return };
    let Some(held) = place.as_ref() else { return };
    // The memory may be anyone's from the moment that the call succeeds, but only then.
    let entry = oracle::lock().end_lease(held.number);
    // SAFETY: after a success the slot is emptied.
    let revoke = || unsafe { held.lease.revoke_in_place() };
    let (result, events) = Call::naming("release_revoke", held.device.number).run(revoke);
    let mut oracle = oracle::lock();
    // Among threads, a ring's slot may have a new region already, and any lease may just have ended.
    let is_certain = !oracle.setup.concurrent;
    match result {
        Ok(()) => {
            let alive = oracle.regions.iter().filter(|region| region.key == entry.key);
            forbid(alive.filter(|_| is_certain || !held.device.spec.io_uring), "a revoked key lives", &entry);
            *place = None;
        }
        Err(error) => {
            let is_of_pool = oracle.regions.iter().any(|region| region.key == entry.key && region.is_of_pool());
            let may_be_shared = (!entry.is_exact || entry.is_cloned)
                && (!is_certain || is_of_pool || oracle.leases_on(entry.key).next().is_some());
            assert!(events.faults > 0 || may_be_shared && error.errno() == libc::EBUSY, "revoking failed: {error}");
            oracle.resume_lease(entry);
        }
    }
}
