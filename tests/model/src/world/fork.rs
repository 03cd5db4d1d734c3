//! Forks while the other threads go on, and has the child use its heap hard.

use super::{domains, foreign, leases, pools};
use crate::oracle::call::Call;
use crate::oracle::{self, Oracle, forbid, whole_pages};
use crate::outside::system::unwatched;
use crate::script::DOMAINS;
use rdmalloc_core::heap;
use rdmalloc_core::os::{Extent, KIB};
use rdmalloc_core::register::{self, Access, Device, Domain, Keys, Options};
use std::ffi::{c_int, c_uint, c_void};

pub fn fork(hides_pinned: bool) {
    // While this is held, no listed region can go, and no listed block be freed.
    let oracle = oracle::lock();
    let pinned = oracle
        .regions
        .iter()
        .filter(|region| !region.is_on_demand)
        .map(|region| region.extent)
        .chain(oracle.foreign.iter().map(|it| it.extent));
    let absent: Vec<_> = pinned.filter(|_| hides_pinned).map(whole_pages).collect();
    // SAFETY: this advice changes no contents.
    let advise =
        |advice| absent.iter().all(|range| unsafe { libc::madvise(range.as_ptr().cast(), range.len(), advice) } == 0);
    let child = unwatched(|| {
        assert!(advise(libc::MADV_DONTFORK));
        // SAFETY: the child waits for no lock of the test's.
        let child = unsafe { libc::fork() };
        if child == 0 {
            Call::quiet("a forked child").run(|| in_child(&oracle, &absent));
            // SAFETY: no preconditions.
            unsafe { libc::_exit(0) };
        }
        assert!(child > 0 && advise(libc::MADV_DOFORK));
        child
    });
    drop(oracle);
    let mut status = 0;
    // SAFETY: the status is writable.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0, "the forked child failed");
}

fn in_child(oracle: &Oracle, absent: &[Extent]) {
    // SAFETY: it only sets the signal that ends a child that hangs, once its parent is stopped for it.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    assert_eq!((register::stats().regions, register::stats().foreign_regions), (0, 0), "the child has regions");
    let mut in_use: Vec<_> = oracle.blocks.iter().map(|block| block.extent).collect();
    let own = allocate_all_sizes(oracle, absent, &mut in_use);
    for (opened, _) in (0..DOMAINS).filter_map(domains::borrow) {
        let (domain, block) = (opened.domain, oracle.blocks.first().map_or(own[0], |block| block.extent));
        let acquired = domain.acquire(block.as_ptr(), block.len(), Access::LOCAL_WRITE).map(drop);
        let refusals = [acquired, domain.flush(), domain.progress(), domain.close()];
        assert!(refusals.iter().all(Result::is_err), "an inherited domain took a call: {refusals:?}");
    }
    for open in pools::SLOTS.iter().filter_map(|slot| *slot.try_read().ok()?) {
        assert!(open.pool.allocate(1, 0).is_err() && open.pool.close().is_err(), "an inherited pool took a call");
    }
    for block in &oracle.blocks {
        let is_here = |address: usize| !absent.iter().any(|range| range.contains(Extent::at(address, 8)));
        block
            .seals()
            .iter()
            .filter(|seal| is_here(seal.address))
            .for_each(|seal| seal.check("a child's block changed"));
        // SAFETY: the child has its copy of the block.
        unsafe { heap::free(block.extent.as_ptr()) };
    }
    leases::SLOTS.iter().filter_map(|slot| slot.try_lock().ok()?.take()).for_each(|held| held.lease.release());
    foreign::SLOTS.iter().for_each(|slot| drop(slot.try_lock().map(|mut place| place.take())));
    if absent.is_empty() && !oracle.setup.concurrent {
        assert_eq!(register::stats().waiting_bytes, 0, "memory waits for the parent's regions");
    }
    let mut in_use = own.clone();
    allocate_all_sizes(oracle, absent, &mut in_use);
    use_a_new_domain(own[0]);
    // SAFETY: these blocks were allocated above.
    in_use.iter().for_each(|block| unsafe { heap::free(block.as_ptr()) });
    register::trim();
    allocate_all_sizes(oracle, absent, &mut Vec::new());
}

/// The parent's sizes come first, as their spans are those that lack pages.
fn allocate_all_sizes(oracle: &Oracle, absent: &[Extent], in_use: &mut Vec<Extent>) -> Vec<Extent> {
    let sizes = oracle.blocks.iter().map(|block| block.extent.len()).take(24);
    let allocate = |size| {
        let block = Extent::at(heap::allocate(size).expose_provenance(), size);
        assert_ne!(block.start, 0, "malloc failed in the child");
        forbid(absent.iter().filter(|range| range.overlaps(block)), "the child was given absent pages", block);
        forbid(in_use.iter().filter(|other| other.overlaps(block)), "the child was given memory twice", block);
        // SAFETY: the block has that byte.
        unsafe { block.as_ptr().add(size - 1).write_volatile(1) };
        in_use.push(block);
        block
    };
    sizes.chain([16, 48, 4 * KIB, 64 * KIB, 128 * KIB, 300 * KIB]).map(allocate).collect()
}

fn use_a_new_domain(block: Extent) {
    extern "C" fn reg(_: *mut c_void, _: *mut c_void, _: usize, _: c_uint, _: *mut Keys) -> c_int {
        0
    }
    extern "C" fn dereg(_: *mut c_void, _: *const Keys) -> c_int {
        0
    }
    rdmalloc_core::set("RDMALLOC_BACKGROUND", "off").unwrap();
    // SAFETY: the functions do nothing.
    let domain = unsafe { Domain::open(Device::new(reg, dereg, std::ptr::null_mut()), &Options::default()) }.unwrap();
    domain.acquire(block.as_ptr(), 1, Access::REMOTE_READ).unwrap().release();
    domain.close().unwrap();
}
