//! Finds the chunk at an address, and those over a range.
//!
//! Each slice that a chunk touches has its record as a tag in the address map, whether or not the chunk is the heap's.
//! That is all that `free` reads. A tree under the registry's lock answers for ranges, and for the slices that chunks
//! in adopted memory share.
//!
//! A chunk with a mapping of its own is *leaving* from its end until it is unmapped, which waits for the regions over
//! it. Meanwhile it is in the tree, and has no tags.

use super::{Block, Chunk, Pool};
use crate::os::{Extent, Isolated, SLICE, pages, placed};
use crate::register::index::{Adapter, IntervalTree, Query};
use crate::register::state::{self, Locked, Registry, Selection};
use crate::register::types::Kinds;
use crate::span::map::{self, PoolTag};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

struct ByAddress;

// SAFETY: that is the field's offset, and only the tree below uses it.
unsafe impl Adapter for ByAddress {
    type Member = Chunk;
    const OFFSET: usize = core::mem::offset_of!(Chunk, by_address);
}

struct Index {
    tree: Locked<IntervalTree<ByAddress>>,
    leaving: Locked<Option<&'static Chunk>>,
    /// Whether that list has a chunk. Relaxed: it changes under the registry's lock, which whoever has ended a region
    /// has had since.
    is_any_leaving: AtomicBool,
}

static INDEX: Isolated<Index> = Isolated(Index {
    tree: Locked::new(IntervalTree::EMPTY),
    leaving: Locked::new(None),
    is_any_leaving: AtomicBool::new(false),
});

fn overlapping(registry: &Registry, range: Extent) -> impl Iterator<Item = &'static Chunk> {
    INDEX.tree.get(registry).search(Query::overlapping(0, range))
}

/// For a range that is not empty.
pub fn any_over(registry: &Registry, range: Extent) -> bool {
    overlapping(registry, range).next().is_some()
}

/// Steps through the chunks that overlap a range, but for those that this process has inherited.
pub(super) fn chunks_over(range: Extent) -> impl FnMut(&Registry) -> Option<&'static Chunk> {
    let mut query = (!range.is_empty()).then(|| Query::overlapping(0, range));
    move |registry| {
        core::iter::from_fn(|| INDEX.tree.get(registry).next(query.as_mut()?))
            .find(|chunk| !chunk.pool().is_inherited())
    }
}

/// The block in use at an address. No lock may be held.
pub fn block_in_use(address: usize) -> Option<Extent> {
    Chunk::at(address)?.block_in_use(address).map(Block::extent)
}

impl Pool {
    /// The first part of its file, this long, that no chunk maps. The caller holds the growth mutex.
    pub(in crate::register) fn vacancy_in_file(&self, length: usize) -> usize {
        let registry = state::lock();
        let in_file = |chunk: &Chunk| Extent::at(chunk.file_offset(), chunk.extent().len()).round_out(SLICE);
        let taken = || overlapping(&registry, Extent::ALL).filter(|chunk| ptr::eq(chunk.pool(), self)).map(in_file);
        let mut start = 0;
        while let Some(other) = taken().find(|other| other.overlaps(Extent::at(start, length))) {
            start = other.end;
        }
        start
    }
}

impl Chunk {
    #[inline(always)]
    pub fn of(tag: PoolTag) -> &'static Self {
        // SAFETY: only `set_tags` makes such a tag, of a record, which lives for good and whose provenance is exposed.
        unsafe { NonNull::with_exposed_provenance(tag.record()).as_ref() }
    }

    /// No lock may be held.
    #[inline]
    pub fn at(address: usize) -> Option<&'static Self> {
        let (tagged, byte) = (Self::of(map::pool_tag(address)?), Extent::at(address, 1));
        if tagged.extent().contains(byte) {
            return Some(tagged);
        }
        tagged.is_adopted().then(|| overlapping(&state::lock(), byte).next())?
    }

    /// The first place within some bounds where a new chunk would overlap no other.
    pub fn vacancy_within(bounds: Extent, length: usize, alignment: usize) -> Option<Extent> {
        let (registry, mut start) = (state::lock(), bounds.start);
        loop {
            let wanted = Extent::checked(start.checked_next_multiple_of(alignment)?, length)?;
            match overlapping(&registry, wanted).next() {
                _ if !bounds.contains(wanted) => return None,
                Some(other) => start = other.extent().end,
                None => return Some(wanted),
            }
        }
    }

    /// A chunk that has no region yet. It may map, so no lock may be held.
    pub fn begin(pool: &'static Pool, extent: Extent, file_offset: usize, is_adopted: bool) -> Option<&'static Self> {
        let chunk = map::cover(extent).then(|| Self::take_record(extent))??;
        chunk.set_pool(pool);
        chunk.file_offset.store(file_offset, Relaxed);
        chunk.is_adopted.store(is_adopted, Relaxed);
        let mut registry = state::lock();
        chunk.refusal.set(&mut registry, None);
        INDEX.tree.get_mut(&mut registry).insert(chunk, 0, extent);
        chunk.set_tags(extent);
        Some(chunk)
    }

    fn set_tags(&'static self, range: Extent) {
        map::set_pool_tags(range, Some(NonNull::from(self).addr()));
    }

    /// For one whose memory is the heap's or its owner's again.
    pub fn end(&'static self, registry: &mut Registry) {
        let extent = self.extent();
        INDEX.tree.get_mut(registry).remove(self);
        map::set_pool_tags(extent, None);
        for slice in [extent.start, extent.end - 1].map(|address| Extent::at(address, 1).round_out(SLICE)) {
            overlapping(registry, slice).next().inspect(|neighbour| neighbour.set_tags(slice));
        }
        self.put_record(registry);
    }

    /// For one that has a mapping of its own, which [`unmap_leaving`] will end.
    pub fn leave(&'static self, registry: &mut Registry, punches_hole: bool) {
        map::set_pool_tags(self.extent(), None);
        self.punches_hole.set(registry, punches_hole);
        let next = INDEX.leaving.get_mut(registry).replace(self);
        self.next.set(registry, next);
        INDEX.is_any_leaving.store(true, Relaxed);
    }
}

/// Unmaps the leaving chunks that nothing pins or leases any more. No lock may be held.
#[inline]
pub fn unmap_leaving() {
    if INDEX.is_any_leaving.load(Relaxed) && !pages::is_called_back() {
        while unmap_one() {}
    }
}

#[cold]
fn unmap_one() -> bool {
    let mut registry = state::lock();
    let mut link = &INDEX.leaving;
    let chunk = loop {
        let Some(chunk) = *link.get(&registry) else { return false };
        let is_pinned = registry.regions().lowest(Selection::any(Kinds::PINNING), chunk.extent()).is_some();
        if !is_pinned && !registry.is_leased(chunk.extent()) {
            break chunk;
        }
        link = &chunk.next;
    };
    let (mapping, next) = (chunk.extent().round_out(SLICE), *chunk.next.get(&registry));
    link.set(&mut registry, next);
    INDEX.is_any_leaving.store(INDEX.leaving.get(&registry).is_some(), Relaxed);
    if *chunk.punches_hole.get(&registry) {
        drop(registry);
        // SAFETY: it has no block, and keeps its part of the file while it is in the tree.
        unsafe { placed::punch_hole(mapping) };
        registry = state::lock();
    }
    chunk.end(&mut registry);
    drop(registry);
    // SAFETY: nothing refers to it. A failure only leaves the mapping behind.
    let _ = unsafe { pages::unmap(mapping) };
    true
}

/// In a forked child. The chunks stay, so that their blocks can be freed, and the parent's files are left alone.
pub(super) fn after_fork(registry: &mut Registry) {
    INDEX.leaving.set(registry, None);
    INDEX.is_any_leaving.store(false, Relaxed);
    // Where a backend has hidden a chunk from the child, the heap must not come to lie under its tags.
    let own = overlapping(registry, Extent::ALL).filter(|chunk| !chunk.is_adopted());
    own.for_each(|chunk| pages::plug_holes(chunk.extent().round_out(SLICE)));
}
