//! Hits and releases, which take no lock, against whatever takes their region away.

use crate::execution::spawn;
use crate::frees::free;
use crate::heap;
use crate::os::KIB;
use crate::register::{self, Access, Device, Domain, DropHook, Keys, Lease, Options, Reuse};
use crate::witness::Witness;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub const SMALL: usize = 100;
pub const LARGE: usize = 128 * KIB;

#[derive(Default)]
struct Backend {
    keys: [Witness; 4],
    /// Not loom's, so that it orders nothing.
    registrations: AtomicU32,
    /// Each call writes it, so calls that overlap are a race.
    in_call: loom::cell::UnsafeCell<()>,
    open: Witness,
}

// SAFETY: loom stops the test at any race on the cell.
unsafe impl Sync for Backend {}

unsafe fn called<'a>(context: *mut c_void) -> &'a Backend {
    // SAFETY: the context is the backend.
    let backend = unsafe { &*context.cast::<Backend>() };
    backend.in_call.with_mut(|_| backend.open.used());
    backend
}

unsafe extern "C" fn reg(context: *mut c_void, _: *mut c_void, _: usize, _: c_uint, keys: *mut Keys) -> c_int {
    // SAFETY: the core passes the context, and valid keys.
    unsafe { (*keys).lkey = called(context).registrations.fetch_add(1, Relaxed) };
    0
}

unsafe extern "C" fn dereg(context: *mut c_void, keys: *const Keys) -> c_int {
    // SAFETY: as in `reg`.
    unsafe { called(context).keys[(*keys).lkey as usize].end() };
    0
}

unsafe extern "C" fn close(context: *mut c_void) -> c_int {
    // SAFETY: as in `reg`.
    unsafe { called(context).open.end() };
    0
}

/// A domain and a block.
#[derive(Clone)]
struct Stage {
    backend: Arc<Backend>,
    domain: &'static Domain,
    block: usize,
    size: usize,
}

impl Stage {
    fn new(reuse: Reuse, size: usize) -> Self {
        let backend = Arc::new(Backend::default());
        let device = Device { close: Some(close), ..Device::new(reg, dereg, Arc::as_ptr(&backend).cast_mut().cast()) };
        // SAFETY: the functions expect this context, which every thread keeps alive.
        let domain = unsafe { Domain::open(device, &Options { reuse: Some(reuse), ..Options::default() }) }.unwrap();
        Self { backend, domain, block: heap::allocate(size).expose_provenance(), size }
    }

    fn acquire(&self) -> Option<Lease> {
        self.domain.acquire(std::ptr::with_exposed_provenance(self.block), self.size, Access::LOCAL_WRITE).ok()
    }

    fn finish(&self, lease: Lease) {
        self.backend.keys[lease.keys.lkey as usize].used();
        lease.release();
    }

    fn transfer(&self) {
        self.finish(self.acquire().unwrap());
    }

    /// No wake-up was lost: whatever waited for a release has had its turn.
    fn nothing_waits(&self) {
        assert_eq!((register::total_stats().waiting_bytes, register::stats().waiting_bytes), (0, 0));
    }
}

/// With `is_known`, the thread has hit before, and so takes the shortest way.
pub fn hit_against_eviction(size: usize, is_known: bool) {
    let stage = Stage::new(Reuse::Revoke, size);
    (0..=usize::from(is_known)).for_each(|_| stage.transfer());
    let other = stage.clone();
    let evicting = spawn(move || other.domain.flush().unwrap());
    stage.transfer();
    evicting.join().unwrap();
    stage.nothing_waits();
}

pub fn release_against_free(reuse: Reuse) {
    let (stage, contents) = (Stage::new(reuse, LARGE), Arc::new(Witness::default()));
    stage.transfer();
    let (lease, other, reused) = (stage.acquire().unwrap(), stage.clone(), contents.clone());
    let freeing = spawn(move || {
        free(other.block);
        if heap::allocate(LARGE).addr() == other.block {
            reused.end();
            assert_eq!(register::stats().regions, usize::from(reuse == Reuse::Keep));
        }
    });
    contents.used();
    stage.finish(lease);
    freeing.join().unwrap();
    stage.nothing_waits();
}

pub fn close_against_acquire(is_hit: bool) {
    let stage = Stage::new(Reuse::Revoke, LARGE);
    (0..2 * usize::from(is_hit)).for_each(|_| stage.transfer());
    let other = stage.clone();
    let closing = spawn(move || other.domain.close());
    stage.acquire().into_iter().for_each(|lease| stage.finish(lease));
    if let Err(error) = closing.join().unwrap() {
        assert_eq!(error.errno(), libc::EBUSY);
        stage.domain.close().unwrap();
    }
    assert_eq!(register::stats().regions, 0);
}

/// A `free` that finds the backend mutex locked leaves its deregistration to the thread that has it.
pub fn free_against_miss() {
    let stage = Stage::new(Reuse::Revoke, LARGE);
    stage.transfer();
    let other = Stage { block: heap::allocate(LARGE).expose_provenance(), ..stage.clone() };
    let missing = spawn(move || other.acquire().unwrap());
    free(stage.block);
    let lease = missing.join().unwrap();
    stage.nothing_waits();
    stage.finish(lease);
}

/// Whichever comes last closes the domain, though the other may be in the middle of its call.
pub fn release_against_abandon(is_hit: bool) {
    unsafe extern "C" fn ignore(_: usize) {}
    let stage = Stage::new(Reuse::Revoke, LARGE);
    (0..usize::from(is_hit)).for_each(|_| stage.transfer());
    let (lease, other) = (stage.acquire().unwrap(), stage.clone());
    // SAFETY: the hook does nothing, and only the lease is used afterwards.
    let abandoning = spawn(move || unsafe { other.domain.abandon(DropHook { run: ignore, context: 0 }) });
    stage.finish(lease);
    abandoning.join().unwrap();
    assert_eq!(register::stats().domains, 0);
}
