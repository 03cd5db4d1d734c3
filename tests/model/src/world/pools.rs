//! Pools. Their blocks share the slots of malloc's, so every other operation meets them.

use super::domains::{self, Opened};
use super::{blocks, unique_number};
use crate::oracle::call::{Call, Events, Request};
use crate::oracle::{self, Reusable, forbid};
use crate::script::{BLOCKS, POOLS};
use rdmalloc_core::os::{Error, Extent};
use rdmalloc_core::register::{Access, Pool, PoolOptions};
use std::sync::RwLock;

#[derive(Clone, Copy)]
pub struct OpenPool {
    pub pool: &'static Pool,
    pub device: usize,
    domain: usize,
    number: u64,
    options: PoolOptions,
}

pub static SLOTS: [RwLock<Option<OpenPool>>; POOLS] = [const { RwLock::new(None) }; _];

fn call(name: &'static str, device: usize, number: u64) -> Call {
    let request = Request { range: Extent::default(), bounds: Extent::ALL, reusable: Reusable::InPool(number) };
    Call { request: Some(request), ..Call::naming(name, device) }
}

fn check_failure(error: Error, events: Events, opened: Opened, options: PoolOptions) {
    let may_be_full = options.max_bytes != 0 || opened.device.spec.options.max_region_length != 0;
    let is_full = error.limit().is_some() && (may_be_full || events.refusals > 0 || opened.has_budget());
    assert!(is_full || events.faults > 0, "a pool failed for no reason: {error}");
}

pub fn open(slot: usize, domain: usize, options: PoolOptions) {
    let Some(mut place) = SLOTS[slot].try_write().ok().filter(|place| place.is_none()) else { return };
    let Some((opened, _open)) = domains::borrow(domain) else { return };
    let (device, number) = (opened.device.number, unique_number());
    match call("pool_open", device, number).run(|| Pool::open(opened.domain, &options)) {
        (Ok(pool), _) => *place = Some(OpenPool { pool, device, domain, number, options }),
        (Err(error), events) => {
            check_failure(error, events, opened, options);
            let mut oracle = oracle::lock();
            let left = oracle.regions.iter_mut().filter(|region| region.reusable == Reusable::InPool(number));
            left.for_each(|region| (region.reusable, region.is_spent) = (Reusable::Never, true));
        }
    }
}

pub fn allocate(slot: usize, block: usize, size: usize, alignment: usize) {
    let Ok(place) = SLOTS[slot].try_read() else { return };
    let Some(OpenPool { pool, device, domain, number, options }) = *place else { return };
    let Some((opened, _open)) = domains::borrow(domain) else { return };
    blocks::fill(block, size, alignment, Some(number), || {
        let (result, events) = call("pool_alloc", device, number).run(|| pool.allocate(size, alignment));
        let (pointer, keys) = result.inspect_err(|&error| check_failure(error, events, opened, options)).ok()?;
        assert_eq!(pool.keys(pointer.as_ptr().wrapping_add(size / 2)), Ok(keys));
        let oracle = oracle::lock();
        let own = || oracle.regions.iter().filter(|region| region.reusable == Reusable::InPool(number));
        let region = own().find(|region| region.key.lkey == keys.lkey).expect("a pool's key is registered");
        assert!(region.extent.contains(Extent::at(pointer.addr().get(), size)), "{region:x?} lacks {pointer:?}");
        assert!(region.access.is_none_or(|access| access == options.access | Access::LOCAL_WRITE), "{region:x?}");
        let total: usize = own().map(|region| region.extent.len()).sum();
        assert!(options.max_bytes == 0 || total <= options.max_bytes, "a pool of {options:?} has {total} bytes");
        Some(pointer.as_ptr())
    });
}

pub fn close(slot: usize, frees_first: bool) {
    let Ok(mut place) = SLOTS[slot].try_write() else { return };
    let Some(OpenPool { pool, device, number, .. }) = *place else { return };
    if frees_first {
        (0..BLOCKS).for_each(|block| blocks::free_if(block, false, |block| block.pool == Some(number)));
    }
    let is_own = |region: &&oracle::Region| region.reusable == Reusable::InPool(number);
    match Call::naming("pool_close", device).run(|| pool.close()) {
        (Ok(()), _) => {
            let oracle = oracle::lock();
            forbid(oracle.regions.iter().filter(is_own), "a closed pool left a region", slot);
            forbid(oracle.blocks.iter().filter(|block| block.pool == Some(number)), "a pool closed in use", slot);
            *place = None;
        }
        (Err(error), events) => domains::expect_busy(error, events, |oracle| {
            oracle.regions.iter().filter(is_own).any(|chunk| {
                let is_obstacle = |other: &oracle::Region| other.is_deferred || other.is_stranded || other.is_delayed;
                let mut others = oracle.regions.iter().filter(|other| !is_own(other) && is_obstacle(other));
                oracle.blocks.iter().any(|block| block.extent.overlaps(chunk.extent))
                    || oracle.leases.iter().any(|lease| lease.range.overlaps(chunk.extent))
                    || others.any(|other| other.extent.overlaps(chunk.extent))
            })
        }),
    }
}
