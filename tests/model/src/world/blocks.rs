//! The malloc family, and the memory that ranges are taken from.

use super::adopted::{self, Adopted};
use super::{audit, is_orderly, unique_number};
use crate::oracle::call::Call;
use crate::oracle::{self, Block, Witness};
use crate::script::{BLOCKS, Part, Target};
use rdmalloc_core::heap;
use rdmalloc_core::os::{Extent, KIB, errno};
use rdmalloc_core::register::{self, SpanState};
use std::sync::atomic::AtomicU64;
use std::sync::{LazyLock, RwLock, RwLockReadGuard};

pub struct Allocation {
    pub block: Block,
    size: usize,
    alignment: usize,
}

static SLOTS: [RwLock<Option<Allocation>>; BLOCKS] = [const { RwLock::new(None) }; _];

fn describe(pointer: *mut u8, size: usize, alignment: usize, slot: usize, pool: Option<u64>) -> Allocation {
    let extent = Extent::at(pointer.expose_provenance(), heap::usable_size(pointer));
    let is_fit = extent.len() >= size.max(8) && extent.start.is_multiple_of(alignment.max(16));
    assert!(is_fit, "{extent:x?} is no block of {size} bytes at a multiple of {alignment}");
    // The guarantees leave it to rdmalloc whether a shorter block is large.
    let is_large = extent.len() > if pool.is_some() { heap::classes::MAX_SMALL } else { 128 * KIB - 1 }
        || pool.is_none() && register::query(pointer).unwrap().state == SpanState::Large;
    Allocation { block: Block { extent, is_large, tag: unique_number(), slot, pool }, size, alignment }
}

fn check_seals(block: &Block) {
    block.seals().iter().for_each(|seal| seal.check("a block in use changed"));
}

/// Frees what a slot has, and fills it with a block from `source`.
pub fn fill(slot: usize, size: usize, alignment: usize, pool: Option<u64>, source: impl FnOnce() -> Option<*mut u8>) {
    free(slot, false);
    let Some(mut place) = SLOTS[slot].try_write().ok().filter(|place| place.is_none()) else { return };
    let Some(pointer) = source() else { return };
    let new = describe(pointer, size, alignment, slot, pool);
    let mut oracle = oracle::lock();
    oracle.hand_out(new.block, new.block.extent);
    new.block.seal();
    *place = Some(new);
}

pub fn allocate(slot: usize, size: usize, alignment: usize, zeroed: bool) {
    let allocate = if zeroed { heap::allocate_zeroed } else { heap::allocate_aligned };
    fill(slot, size, alignment, None, || {
        let (pointer, events) = Call::quiet("malloc").run(|| allocate(size, alignment));
        assert!(!pointer.is_null() || events.faults > 0, "guarantee 6: malloc of {size} bytes failed");
        if zeroed && !pointer.is_null() {
            // SAFETY: the block has that many bytes, and is aligned.
            let words = unsafe { std::slice::from_raw_parts(pointer.cast::<u64>(), size.min(512 * KIB) / 8) };
            assert_eq!(words.iter().fold(0, |bits, word| bits | word), 0, "calloc gave {pointer:?} with old data");
        }
        Some(pointer).filter(|pointer| !pointer.is_null())
    });
}

/// Strikes a block out, and says what the call that ends it may do.
fn give_up(block: &Block, name: &'static str, is_freed: bool) -> Call {
    check_seals(block);
    let mut oracle = oracle::lock();
    let is_registered = oracle.take_back(block);
    if is_freed {
        oracle.guard(block, block.extent);
    }
    // Another thread's window may come over the block at any time.
    let may_call_backends = block.is_large && (is_registered || oracle.setup.concurrent);
    let is_nothing_registered = oracle.regions.is_empty() && oracle.foreign.is_empty();
    let may_release_pages = block.is_large || is_nothing_registered || oracle.setup.concurrent;
    Call { may_call_backends, may_release_pages, ..Call::quiet(name) }
}

pub fn free(slot: usize, sized: bool) {
    free_if(slot, sized, |_| true);
}

pub fn free_if(slot: usize, sized: bool, is_meant: impl FnOnce(&Block) -> bool) {
    let taken = SLOTS[slot].try_write().ok().and_then(|mut place| place.take_if(|had| is_meant(&had.block)));
    let Some(Allocation { block, size, .. }) = taken else { return };
    let pointer = block.extent.as_ptr();
    let (errno_after, _) = give_up(&block, "free", true).run(|| {
        errno::set(libc::EDOM);
        // SAFETY: the slot had the block.
        unsafe { if sized { heap::free_sized(pointer, size) } else { heap::free(pointer) } };
        errno::get()
    });
    assert_eq!(errno_after, libc::EDOM, "free changed errno");
    if block.is_large && is_orderly() {
        audit::nothing_lingers(|region| !region.is_deferred && region.extent.overlaps(block.extent));
    }
}

pub fn reallocate(slot: usize, size: usize) {
    let Ok(mut place) = SLOTS[slot].try_write() else { return };
    let Some(Allocation { block: old, alignment, .. }) = *place else { return };
    let last_kept = old.extent.start + size.min(old.extent.len()).saturating_sub(8);
    let kept = [old.extent.start, last_kept].map(|address| Witness::in_block(&old, address).write());
    // SAFETY: the slot has the block.
    let reallocate = || unsafe { heap::reallocate(old.extent.as_ptr(), size, alignment) };
    let (pointer, events) = give_up(&old, "realloc", false).run(reallocate);
    if pointer.is_null() {
        assert!(events.faults > 0, "guarantee 6: realloc to {size} bytes failed");
        check_seals(&old);
        return oracle::lock().hand_out(old, Extent::default());
    }
    let mut new = describe(pointer, size, alignment, slot, old.pool.filter(|_| pointer == old.extent.as_ptr()));
    let extent = new.block.extent;
    for witness in kept.into_iter().filter(|_| size >= 8) {
        Witness { address: witness.address - old.extent.start + extent.start, ..witness }.check("realloc lost data");
    }
    let (freed, fresh) = if extent.start == old.extent.start {
        new.block.tag = old.tag;
        (Extent { start: extent.end, ..old.extent }, Extent { start: old.extent.end, ..extent })
    } else {
        (old.extent, extent)
    };
    let mut oracle = oracle::lock();
    if !freed.is_empty() {
        oracle.guard(&old, freed);
    }
    oracle.hand_out(new.block, fresh);
    new.block.seal();
    *place = Some(new);
}

/// A range, whose blocks nobody can free meanwhile.
pub struct Borrowed {
    pub range: Extent,
    /// The blocks of its first and its last byte. Memory outside the heap counts as a block too.
    pub blocks: [Block; 2],
    _locks: [Option<RwLockReadGuard<'static, Option<Allocation>>>; 2],
    _adoption: Option<RwLockReadGuard<'static, Option<Adopted>>>,
}

/// Whole pages of any size, so that no other data is registered with them.
#[repr(align(65536))]
struct Pages([AtomicU64; 16 * KIB]);

static STATIC_DATA: Pages = Pages([const { AtomicU64::new(0) }; _]);
static MAPPING: LazyLock<Box<Pages>> = LazyLock::new(|| Box::new(Pages([const { AtomicU64::new(0) }; _])));

pub fn borrow(target: Target, Part(from, share): Part) -> Option<Borrowed> {
    let lock = |slot: usize| SLOTS[slot].try_read().ok().and_then(|place| Some((place.as_ref()?.block, Some(place))));
    let outside = |pages: &Pages| {
        let extent = Extent::at(pages.0.as_ptr().expose_provenance(), size_of::<Pages>());
        (Block { extent, is_large: false, tag: 0, slot: 0, pool: None }, None)
    };
    let mut _adoption = None;
    let (first, first_lock) = match target {
        Target::Block(slot) | Target::Across(slot) => lock(slot)?,
        Target::Static => outside(&STATIC_DATA),
        Target::Mapping => outside(&MAPPING),
        Target::Adopted(slot) => adopted::borrow(slot).map(|(block, lock)| {
            _adoption = Some(lock);
            (block, None)
        })?,
    };
    let start = first.extent.start + ((first.extent.len() * from) >> 16);
    let (last, last_lock) = match target {
        Target::Across(_) => {
            let behind = |block: &Block| block.extent.start == first.extent.end;
            let slot = oracle::lock().blocks.iter().copied().find(behind)?.slot;
            lock(slot).filter(|(block, _)| behind(block))?
        }
        _ => (first, None),
    };
    let rest = Extent { start: start.max(last.extent.start), ..last.extent };
    let end = rest.start + (rest.len() * share.max(usize::from(last_lock.is_some()))).div_ceil(1 << 16);
    Some(Borrowed { range: Extent { start, end }, blocks: [first, last], _locks: [first_lock, last_lock], _adoption })
}
