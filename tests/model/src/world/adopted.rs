//! An owner of memory: it has ranges adopted and disowned, and replaces their pages whenever it may.

use super::{domains, leases, unique_number};
use crate::oracle::call::Call;
use crate::oracle::{self, Block, forbid, whole_pages};
use crate::outside::system::unwatched;
use crate::script::{ADOPTED, LEASES};
use rdmalloc_core::os::{Extent, MIB};
use rdmalloc_core::register::{self, AdoptOptions, Identity};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, RwLock, RwLockReadGuard};

pub struct Adopted {
    block: Block,
    has_identity: bool,
}

static SLOTS: [RwLock<Option<Adopted>>; ADOPTED] = [const { RwLock::new(None) }; _];
/// Zero while the range is not adopted.
static IDENTITIES: [AtomicU64; ADOPTED] = [const { AtomicU64::new(0) }; _];

/// New pages, at this place unless it is zero.
fn map(place: Extent) -> usize {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | if place.start == 0 { 0 } else { libc::MAP_FIXED };
    // SAFETY: a fixed place lies in this module's own mapping.
    let map =
        || unsafe { libc::mmap(place.as_ptr().cast(), place.len(), libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    let start = unwatched(map);
    assert_ne!(start, libc::MAP_FAILED);
    start.expose_provenance()
}

/// Neighbours share a page, and the last is long enough for windows.
fn extent_of(slot: usize) -> Extent {
    const BOUNDS: [usize; ADOPTED + 1] = [8, 1000, 200_000, 3 * MIB - 8];
    static START: LazyLock<usize> = LazyLock::new(|| map(Extent::at(0, 3 * MIB)));
    Extent { start: *START + BOUNDS[slot], end: *START + BOUNDS[slot + 1] }
}

/// Replaces the pages that are the range's alone. The new tag gives it other contents than the old pages have.
fn renew(slot: usize) -> Block {
    let extent = extent_of(slot);
    let [first, last] = [extent.start, extent.end - 1].map(|address| whole_pages(Extent::at(address, 1)));
    Some(Extent { start: first.end, end: last.start }).filter(|own| !own.is_empty()).map(map);
    Block { extent, is_large: false, tag: unique_number(), slot, pool: None }
}

unsafe extern "C" fn identify(slot: *mut c_void, address: *const c_void, identity: *mut u64) -> c_int {
    assert!(extent_of(slot.addr()).contains(Extent::at(address.addr(), 1)), "{address:?} is not this owner's");
    let number = IDENTITIES[slot.addr()].load(Relaxed);
    assert_ne!(number, 0, "the identity of a disowned range was asked");
    // SAFETY: rdmalloc gives a place to write.
    unsafe { *identity = number };
    0
}

/// A range that nobody can disown or change while the guard lives.
pub fn borrow(slot: usize) -> Option<(Block, RwLockReadGuard<'static, Option<Adopted>>)> {
    let place = SLOTS[slot].try_read().ok()?;
    Some((place.as_ref()?.block, place))
}

pub fn adopt(slot: usize, has_identity: bool) {
    let Ok(mut place) = SLOTS[slot].try_write() else { return };
    let extent = extent_of(slot);
    let identity = has_identity.then_some(Identity { identify, context: ptr::without_provenance_mut(slot) });
    let options = AdoptOptions { identity, ..AdoptOptions::default() };
    // SAFETY: its pages change only after it is disowned, or with its identity.
    match Call::quiet("adopt").run(|| unsafe { register::adopt(extent.as_ptr(), extent.len(), &options) }) {
        (Ok(()), _) => {
            assert!(place.replace(Adopted { block: renew(slot), has_identity }).is_none(), "a range was adopted twice");
            IDENTITIES[slot].store(unique_number(), Relaxed);
        }
        (Err(error), events) => {
            assert!(events.faults > 0 || place.is_some() && error.errno() == libc::EEXIST, "adopting failed: {error}");
        }
    }
}

pub fn disown(slot: usize, releases_first: bool) {
    let Some(mut place) = SLOTS[slot].try_write().ok().filter(|place| place.is_some()) else { return };
    let extent = extent_of(slot);
    if releases_first {
        (0..LEASES).for_each(|lease| leases::release_if(lease, |held| extent.contains(held.range)));
    }
    match Call::busy("disown").run(|| register::disown(extent.as_ptr())) {
        (Ok(()), _) => {
            let oracle = oracle::lock();
            let left =
                oracle.regions.iter().filter(|region| region.extent != Extent::ALL && region.extent.overlaps(extent));
            forbid(left, "a disowned range is still registered", extent);
            IDENTITIES[slot].store(0, Relaxed);
            *place = None;
        }
        (Err(error), events) => domains::expect_busy(error, events, |oracle| {
            let mut over_it = oracle.regions.iter().filter(|region| extent.contains(region.extent));
            over_it.any(|region| region.is_deferred || oracle.leases_on(region.key).next().is_some())
        }),
    }
}

/// Frees and allocates behind rdmalloc's back. Where a transfer may be under way, only the identity changes.
pub fn replace_allocation(slot: usize) {
    let Ok(mut place) = SLOTS[slot].try_write() else { return };
    let Some(adopted) = place.as_mut().filter(|adopted| adopted.has_identity) else { return };
    let (extent, mut oracle) = (adopted.block.extent, oracle::lock());
    IDENTITIES[slot].store(unique_number(), Relaxed);
    oracle.regions.iter_mut().filter(|region| extent.contains(region.extent)).for_each(|region| region.is_stale = true);
    if !oracle.setup.concurrent && !oracle.leases.iter().any(|lease| lease.range.overlaps(extent)) {
        adopted.block = renew(slot);
    }
}
