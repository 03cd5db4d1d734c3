//! Memory for rdmalloc's own records. It lies in mappings of its own, so it is never registered.
//!
//! It is never unmapped, and a record never changes its type. A stale pointer therefore still leads
//! to a valid record, which lets lock-free readers look first and check afterwards.

use super::order::{Rank, Ranked};
use super::pages::HUGE_PAGE;
use super::settings::HUGE_PAGES;
use super::{Extent, Isolated, KIB, Lock, MIB, SLICE, fork, pages};
use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

/// Mappings from which records are cut.
#[derive(Clone, Copy)]
struct Supply {
    unused: Extent,
    mapped: usize,
}

struct Arena {
    /// For records that are used all over, and for those of which little is touched.
    supplies: [Supply; 2],
}

impl Ranked for Arena {
    const RANK: Rank = Rank::Metadata;
}

/// Also guards every [`Slab`]. No other lock is taken under it.
static ARENA: Isolated<Lock<Arena>> =
    Isolated(Lock::new(Arena { supplies: [Supply { unused: Extent::at(0, 0), mapped: 0 }; 2] }));

pub(super) fn across_fork(phase: fork::Phase) {
    ARENA.across_fork(phase);
}

pub fn mapped_bytes() -> usize {
    ARENA.lock().supplies.iter().map(|supply| supply.mapped).sum()
}

/// Zeroed memory, for good. It may map, so no lock may be held.
pub fn zeroed(layout: Layout) -> Option<NonNull<u8>> {
    cut(0, layout, map_dense)
}

/// As [`zeroed`], for a record or table of which little will be touched.
pub fn sparse(layout: Layout) -> Option<NonNull<u8>> {
    cut(1, layout, map_sparse)
}

fn cut(index: usize, layout: Layout, map: fn(usize) -> Option<Extent>) -> Option<NonNull<u8>> {
    let mut arena = ARENA.lock();
    if let Some(record) = arena.supplies[index].cut(layout) {
        return Some(record);
    }
    let step = (arena.supplies[index].mapped / 2).clamp(4 * SLICE, 16 * MIB).max(layout.size() + layout.align());
    drop(arena);
    let fresh = map(step)?;
    let mut arena = ARENA.lock();
    let supply = &mut arena.supplies[index];
    // Threads that start together all find the supply empty, and only the first one's mapping is needed.
    if let Some(record) = supply.cut(layout) {
        drop(arena);
        // SAFETY: the mapping is new.
        unsafe { pages::unmap_unused(fresh) };
        return Some(record);
    }
    let old = core::mem::replace(supply, Supply { unused: fresh, mapped: supply.mapped + fresh.len() });
    let record = supply.cut(layout);
    if old.unused.len() > supply.unused.len() {
        supply.unused = old.unused;
    }
    record
}

impl Supply {
    fn cut(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let wanted = Extent::at(self.unused.start.next_multiple_of(layout.align()), layout.size());
        self.unused.contains(wanted).then(|| self.unused.start = wanted.end)?;
        NonNull::new(wanted.as_ptr())
    }
}

/// Many records are many TLB misses, unless they lie on huge pages.
fn map_dense(length: usize) -> Option<Extent> {
    if length < HUGE_PAGE || HUGE_PAGES.is("off") {
        return pages::map(length.next_multiple_of(SLICE));
    }
    pages::map_aligned(length.next_multiple_of(HUGE_PAGE), HUGE_PAGE)
        .inspect(|&fresh| _ = pages::advise_huge(fresh, true))
}

fn map_sparse(length: usize) -> Option<Extent> {
    // Even short mappings merge into one that could take a huge page.
    pages::map(length.next_multiple_of(SLICE)).inspect(|&fresh| _ = pages::advise_huge(fresh, false))
}

/// Moves a value into metadata, for good.
pub fn leak<T>(value: T) -> Option<&'static T> {
    let place = zeroed(Layout::new::<T>())?.cast::<T>();
    // SAFETY: the memory fits a `T`, is ours alone, and is never freed.
    unsafe {
        place.write(value);
        Some(place.as_ref())
    }
}

/// A record made of zeros, whose pages stay untouched until they are used.
///
/// # Safety
/// All zeros must be a valid `T`.
pub unsafe fn leak_zeroed<T>() -> Option<&'static T> {
    let memory = if size_of::<T>() >= 16 * KIB { sparse } else { zeroed };
    // SAFETY: the memory fits a `T`, which is valid by the caller's promise.
    memory(Layout::new::<T>()).map(|place| unsafe { place.cast().as_ref() })
}

#[repr(C, align(64))]
struct Entry<T: 'static> {
    value: T,
    /// Under the arena's lock.
    next: Cell<Option<&'static Entry<T>>>,
}

/// Recycles records of one type. A record comes back as its last user left it.
pub struct Slab<T: 'static> {
    /// Under the arena's lock.
    spare: Cell<Option<&'static Entry<T>>>,
}

// SAFETY: the list is used only under the arena's lock, and it shares only `&T`.
unsafe impl<T: Sync> Sync for Slab<T> {}

impl<T: Default> Slab<T> {
    #[expect(clippy::new_without_default, reason = "slabs are statics")]
    pub const fn new() -> Self {
        Self { spare: Cell::new(None) }
    }

    /// It may map, so no lock may be held.
    pub fn take(&self) -> Option<&'static T> {
        let arena = ARENA.lock();
        let spare = self.spare.get().inspect(|entry| self.spare.set(entry.next.get()));
        drop(arena);
        let entry = spare.or_else(|| leak(Entry { value: T::default(), next: Cell::new(None) }))?;
        core::ptr::from_ref(entry).expose_provenance();
        Some(&entry.value)
    }

    /// May be called under any lock.
    ///
    /// # Safety
    /// The record came from [`take`](Self::take), and has not been put back since.
    pub unsafe fn put(&self, record: &'static T) {
        // SAFETY: the record is the first field of an entry, whose provenance `take` exposed.
        let entry = unsafe { &*core::ptr::with_exposed_provenance::<Entry<T>>(core::ptr::from_ref(record).addr()) };
        let _arena = ARENA.lock();
        entry.next.set(self.spare.replace(Some(entry)));
    }
}
