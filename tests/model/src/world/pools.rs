//! Pools. Their blocks share the slots of malloc's, so every other operation meets them.

use super::domains::{self, Opened};
use super::{blocks, is_orderly, unique_number};
use crate::oracle::call::{Call, Events, Request};
use crate::oracle::{self, Oracle, Region, Reusable, forbid};
use crate::script::{BLOCKS, DOMAINS, POOLS};
use rdmalloc_core::os::{Error, Extent};
use rdmalloc_core::register::{Access, Pool, PoolMemory, PoolOptions};
use std::collections::HashSet;
use std::sync::{RwLock, RwLockReadGuard};

#[derive(Clone, Copy)]
pub struct OpenPool {
    pub pool: &'static Pool,
    /// By the domain's slot: its device, and the pool's rights there.
    members: [Option<(usize, Access)>; DOMAINS],
    /// The slot of the domain that it was opened on.
    home: usize,
    number: u64,
    max_bytes: usize,
}

pub static SLOTS: [RwLock<Option<OpenPool>>; POOLS] = [const { RwLock::new(None) }; _];

type Borrowed = (Opened, RwLockReadGuard<'static, Option<Opened>>);

fn call(name: &'static str, members: [Option<(usize, Access)>; DOMAINS], number: u64) -> Call {
    let request = Request { range: Extent::default(), bounds: Extent::ALL, reusable: Reusable::InPool(number) };
    Call { request: Some(request), names: members.map(|member| Some(member?.0)), ..Call::busy(name) }
}

fn check_failure(error: Error, events: Events, domains: &[Borrowed], max_bytes: usize) {
    let is_limited = |(opened, _): &Borrowed| opened.device.spec.options.max_region_length != 0 || opened.has_budget();
    let is_full = error.limit().is_some() && (max_bytes != 0 || events.refusals > 0 || domains.iter().any(is_limited));
    // A new chunk may be cut from free memory that a leased region still covers.
    let has_lease_in_the_way = |(opened, _): &Borrowed| {
        opened.device.spec.options.flags.no_overlap && oracle::lock().is_in_the_way(opened.device.number, Extent::ALL)
    };
    let is_blocked = error.errno() == libc::EBUSY && domains.iter().any(has_lease_in_the_way);
    assert!(is_full || is_blocked || events.faults > 0, "a pool failed for no reason: {error}");
}

impl OpenPool {
    pub fn serves(&self, device: usize) -> bool {
        self.members.iter().flatten().any(|member| member.0 == device)
    }

    fn call(&self, name: &'static str) -> Call {
        call(name, self.members, self.number)
    }

    fn run<T>(&self, name: &'static str, work: impl FnOnce() -> T) -> (T, Events) {
        let outcome = self.call(name).run(work);
        self.take_back_delayed(&mut oracle::lock());
        outcome
    }

    /// A region that was "not yet" serves again if another domain has kept its chunk in the pool.
    fn take_back_delayed(&self, oracle: &mut Oracle) {
        for index in 0..oracle.regions.len() {
            let region = oracle.regions[index];
            let is_twin = |other: &Region| (other.key.device, other.extent) == (region.key.device, region.extent);
            let is_own = region.reusable == Reusable::InPool(self.number) && self.serves(region.key.device);
            let is_chunk = self.regions(oracle).any(|chunk| chunk.extent == region.extent);
            if is_own && region.is_delayed && is_chunk && !self.regions(oracle).any(is_twin) {
                oracle.regions[index] = Region { is_spent: false, is_delayed: false, ..region };
            }
        }
    }

    /// Keeps the limits of its domains as they are.
    fn borrow_domains(&self) -> Option<Vec<Borrowed>> {
        (0..DOMAINS).filter(|&slot| self.members[slot].is_some()).map(domains::borrow).collect()
    }

    fn regions<'a>(&self, oracle: &'a Oracle) -> impl Iterator<Item = &'a Region> + use<'a> {
        let own = Reusable::InPool(self.number);
        oracle.regions.iter().filter(move |region| region.reusable == own && region.is_of_pool())
    }

    fn bytes(&self) -> usize {
        let chunks: HashSet<_> = self.regions(&oracle::lock()).map(|it| (it.extent.start, it.extent.len())).collect();
        chunks.iter().map(|(_, length)| length).sum()
    }

    fn free_blocks(&self) {
        (0..BLOCKS).for_each(|block| blocks::free_if(block, false, |block| block.pool == Some(self.number)));
    }

    /// Whether something may keep the chunk under one of its regions from going.
    fn is_in_use(&self, oracle: &Oracle, chunk: &Region) -> bool {
        let is_obstacle = |other: &Region| other.is_deferred || other.is_stranded || other.is_delayed;
        let mut others = oracle.regions.iter().filter(|other| !other.is_of_pool() && is_obstacle(other));
        oracle.blocks.iter().any(|block| block.extent.overlaps(chunk.extent))
            || oracle.leases.iter().any(|lease| lease.range.overlaps(chunk.extent))
            || others.any(|other| other.extent.overlaps(chunk.extent))
    }

    fn has_a_delayed_guest(&self, oracle: &Oracle) -> bool {
        let mut delayed = oracle.regions.iter().filter(|other| other.is_delayed && !self.serves(other.key.device));
        delayed.any(|other| self.regions(oracle).any(|chunk| chunk.extent.overlaps(other.extent)))
    }

    fn check_key(&self, slot: usize, lkey: u32, block: Extent) {
        let (mut oracle, (device, rights)) = (oracle::lock(), self.members[slot].expect("it is a member"));
        self.take_back_delayed(&mut oracle);
        let own = || self.regions(&oracle).filter(|region| region.key.device == device);
        let region = own().find(|region| region.key.lkey == lkey).expect("a pool's key is registered");
        assert!(region.extent.contains(block), "{region:x?} lacks {block:x?}");
        assert!(region.access.is_none_or(|access| access == rights | Access::LOCAL_WRITE), "{region:x?}");
        let total: usize = own().map(|region| region.extent.len()).sum();
        // While another thread removes a chunk, one domain may have said "not yet" and the next not have been asked.
        // `take_back_delayed` then takes the first one's region for the pool's again.
        let may_count_others = oracle.setup.concurrent && self.members.iter().flatten().count() > 1;
        let is_capped = self.max_bytes != 0 && !may_count_others;
        assert!(!is_capped || total <= self.max_bytes, "a pool of {} has {total} bytes", self.max_bytes);
    }
}

/// For regions that a pool has parted with, and that a backend has kept.
fn leave_behind(number: u64, is_among: impl Fn(&Region) -> bool) {
    let (is_orderly, mut oracle) = (is_orderly(), oracle::lock());
    for region in oracle.regions.iter_mut().filter(|it| it.reusable == Reusable::InPool(number) && is_among(it)) {
        assert!(region.is_stranded || region.is_delayed || !is_orderly, "a pool's failure left {region:x?}");
        region.is_spent = true;
    }
}

pub fn open(slot: usize, domain: usize, options: PoolOptions, memory: PoolMemory) {
    let Some(mut place) = SLOTS[slot].try_write().ok().filter(|place| place.is_none()) else { return };
    let Some(borrowed) = &domains::borrow(domain) else { return };
    let opened = borrowed.0;
    let (mut members, number, max_bytes) = ([None; DOMAINS], unique_number(), options.max_bytes);
    members[domain] = Some((opened.device.number, options.access));
    if memory != PoolMemory::default() {
        oracle::lock().pools_off_heap.push(number);
    }
    match call("pool_open", members, number).run(|| Pool::open_in(opened.domain, &options, &memory)) {
        (Ok(pool), _) => *place = Some(OpenPool { pool, members, home: domain, number, max_bytes }),
        (Err(error), events) => {
            check_failure(error, events, std::slice::from_ref(borrowed), max_bytes);
            leave_behind(number, |_| true);
        }
    }
}

pub fn attach(slot: usize, domain: usize, access: Access) {
    let Ok(mut place) = SLOTS[slot].try_write() else { return };
    let Some((before, (opened, _open))) = place.zip(domains::borrow(domain)) else { return };
    let (mut after, device) = (before, opened.device.number);
    after.members[domain] = Some((device, access));
    let Some(borrowed) = after.borrow_domains() else { return };
    let outcome = after.call("pool_attach").run(|| before.pool.attach(opened.domain, access));
    before.take_back_delayed(&mut oracle::lock());
    match outcome {
        (outcome, _) if before.serves(device) => assert_eq!(outcome.map_err(|error| error.errno()), Err(libc::EEXIST)),
        (Ok(()), _) => {
            let oracle = oracle::lock();
            let is_there =
                |chunk: &Region| after.regions(&oracle).any(|it| it.key.device == device && it.extent == chunk.extent);
            forbid(after.regions(&oracle).filter(|chunk| !is_there(chunk)), "an attached domain lacks a chunk", slot);
            *place = Some(after);
        }
        (Err(error), events) => {
            leave_behind(before.number, |region| region.key.device == device);
            // A loose lease may keep an empty chunk that is too long, and a region may be in a chunk's way.
            let options = opened.device.spec.options;
            if error.errno() != libc::EBUSY || !(options.max_region_length != 0 || options.flags.no_overlap) {
                check_failure(error, events, &borrowed, 0);
            }
        }
    }
}

pub fn allocate(slot: usize, block: usize, size: usize, alignment: usize) {
    let Ok(place) = SLOTS[slot].try_read() else { return };
    let Some((open, borrowed)) = place.and_then(|open| Some((open, open.borrow_domains()?))) else { return };
    blocks::fill(block, size, alignment, Some(open.number), || {
        let (result, events) = open.run("pool_alloc", || open.pool.allocate(size, alignment));
        let (pointer, keys) =
            result.inspect_err(|&error| check_failure(error, events, &borrowed, open.max_bytes)).ok()?;
        let (extent, middle) = (Extent::at(pointer.addr().get(), size), pointer.as_ptr().wrapping_add(size / 2));
        assert_eq!(Call::quiet("pool_keys").run(|| open.pool.keys(middle)).0, Ok(keys));
        open.check_key(open.home, keys.lkey, extent);
        for (slot, (opened, _)) in (0..DOMAINS).filter(|&slot| open.members[slot].is_some()).zip(&borrowed) {
            // Only a deregistration that failed leaves a chunk without a region, which is then made here.
            let may_register = oracle::lock().has_kept_a_chunk;
            let call = if may_register { open.call("pool_keys_in") } else { Call::quiet("pool_keys_in") };
            match call.run(|| open.pool.keys_in(opened.domain, middle)) {
                (Ok(keys), _) => open.check_key(slot, keys.lkey, extent),
                (Err(error), _) if error.errno() == libc::EBUSY && opened.device.spec.options.flags.no_overlap => {}
                (Err(error), events) => check_failure(error, events, &borrowed, 0),
            }
        }
        Some(pointer.as_ptr())
    });
}

pub fn trim(slot: usize, frees_first: bool) {
    let Ok(place) = SLOTS[slot].try_read() else { return };
    let Some((open, _borrowed)) = place.and_then(|open| Some((open, open.borrow_domains()?))) else { return };
    if frees_first {
        open.free_blocks();
    }
    let before = open.bytes();
    let ((bytes, outcome), events) = open.run("pool_trim", || open.pool.trim());
    if let Err(error) = outcome {
        domains::expect_busy(error, events, |oracle| open.regions(oracle).any(|chunk| open.is_in_use(oracle, chunk)));
    }
    if is_orderly() {
        assert_eq!(bytes, before - open.bytes(), "a trim misstates what it gave back");
        let oracle = oracle::lock();
        let empty = open.regions(&oracle).filter(|chunk| events.faults == 0 && !open.is_in_use(&oracle, chunk));
        forbid(empty, "a trim left an empty chunk", slot);
    }
}

pub fn close(slot: usize, frees_first: bool) {
    let Ok(mut place) = SLOTS[slot].try_write() else { return };
    let Some((open, _borrowed)) = place.and_then(|open| Some((open, open.borrow_domains()?))) else { return };
    if frees_first {
        open.free_blocks();
    }
    match open.call("pool_close").run(|| open.pool.close()) {
        (Ok(()), _) => {
            let oracle = oracle::lock();
            forbid(open.regions(&oracle), "a closed pool left a region", slot);
            forbid(oracle.blocks.iter().filter(|block| block.pool == Some(open.number)), "a pool closed in use", slot);
            *place = None;
        }
        // Another domain's region over a freed block is not asked again, so this call meets no fault of its own.
        (Err(error), _) if error.errno() == libc::EAGAIN && open.has_a_delayed_guest(&oracle::lock()) => {}
        (Err(error), events) => domains::expect_busy(error, events, |oracle| {
            open.regions(oracle).any(|chunk| open.is_in_use(oracle, chunk))
        }),
    }
}
