//! One registered piece of a pool, and the tables that say what lies where in it.
//!
//! Each block has a mark, at its first line. The mark alone says that the block exists, so a look-up
//! needs no lock: the other tables only lead it to a mark, and may be out of date.

use super::Pool;
use super::members::MAX_MEMBERS;
use super::shape::{self, LINE, UNIT};
use super::units::FreeUnits;
use crate::os::{Error, Extent, meta};
use crate::register::index::Interval;
use crate::register::state::{Domain, Locked, Region};
use crate::register::types::Keys;
use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};
use intrusive_collections::LinkedListLink;

/// The state of the block that starts at a line; zero if the program has none there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mark(u8);

impl Mark {
    pub const NONE: Self = Self(0);
    pub(super) const COUNT: usize = 1 << u8::BITS;
    /// The low bits are this for a large block, and otherwise the class plus one.
    const LARGE: u8 = 63;
    /// A lease or a region of its own may lie over it.
    const HELD: u8 = 64;
    /// It is freed, and held back.
    const WAITING: u8 = 128;

    #[inline(always)]
    pub fn in_use(class: Option<usize>) -> Self {
        Self(class.map_or(Self::LARGE, |class| class as u8 + 1))
    }

    pub fn waiting(self) -> Self {
        Self(self.0 | Self::WAITING)
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub fn class(self) -> Option<usize> {
        Some(usize::from(self.0 & Self::LARGE).wrapping_sub(1)).filter(|&class| class < super::classes::CLASS_COUNT)
    }

    #[inline]
    pub fn is_in_use(self) -> bool {
        self != Self::NONE && !self.is_waiting()
    }

    pub fn is_held(self) -> bool {
        self.0 & Self::HELD != 0
    }

    #[inline]
    pub fn is_waiting(self) -> bool {
        self.0 & Self::WAITING != 0
    }
}

/// A place for a mark. Relaxed: it belongs to whoever has the block.
pub struct MarkCell(AtomicU8);

impl MarkCell {
    #[inline(always)]
    pub fn get(&self) -> Mark {
        Mark(self.0.load(Relaxed))
    }

    #[inline(always)]
    pub fn set(&self, mark: Mark) {
        self.0.store(mark.0, Relaxed);
    }
}

/// What is known of a run, at its first unit. The cells and the link are under the pool's lock.
pub struct Run {
    /// Both are zero until the unit first starts a run.
    pub(super) block_length: AtomicUsize,
    pub(super) length: AtomicUsize,
    pub(super) chunk: Cell<Option<&'static Chunk>>,
    pub(super) offset: Cell<usize>,
    /// A bit for each of its blocks that is in the stock.
    pub(super) vacant: Cell<u64>,
    pub(super) link: LinkedListLink,
}

// SAFETY: the fields that are not atomic are under the pool's lock.
unsafe impl Sync for Run {}

/// Records and their tables are never freed, and serve later chunks. The atomics are relaxed: each is
/// written before a block that it describes is handed out, and a mark belongs to its block's owner.
#[repr(C, align(64))]
pub struct Chunk {
    /// By the low bits of an address. They number a power of two, and are enough for all the slices that it touches.
    marks: &'static [MarkCell],
    /// Their number less one.
    mark_mask: usize,
    pool: AtomicPtr<Pool>,
    /// By [`Member::index`](super::Member::index), under the pool's growth mutex. Release and acquire publish the keys
    /// of one that is made while the chunk is in use. With the first, the fast paths have all they need in one line.
    regions: [AtomicPtr<Region>; MAX_MEMBERS],
    /// Its extent, and its place in the index of chunks, which is under the registry's lock.
    pub(super) by_address: Interval,
    /// Where it starts in its pool's file, if that has one.
    pub(super) file_offset: AtomicUsize,
    pub(super) is_adopted: AtomicBool,
    /// For each unit, the first one of the run that it was last in.
    pub(super) run_starts: &'static [AtomicU32],
    pub(super) runs: &'static [Run],
    /// These two are under the pool's lock.
    pub(super) free_units: FreeUnits,
    pub(super) link: LinkedListLink,
    /// In the list of spare records, or of chunks that are leaving.
    pub(super) next: Locked<Option<&'static Chunk>>,
    /// For one that is leaving: whether its pages are to be taken out of the file.
    pub(super) punches_hole: Locked<bool>,
    /// The latest failure to make a region that it lacks, with the member's index, for threads that cannot try.
    pub(in crate::register) refusal: Locked<Option<(usize, Error)>>,
}

// SAFETY: the fields that are not `Sync` are under the pool's lock.
unsafe impl Sync for Chunk {}

/// # Safety
/// All zeros is a valid `T`.
unsafe fn table<T>(length: usize) -> Option<&'static [T]> {
    let layout = Layout::array::<T>(length).ok()?.align_to(LINE).ok()?.pad_to_align();
    // SAFETY: the memory is ours for good, and valid by the caller's promise.
    Some(unsafe { core::slice::from_raw_parts(meta::sparse(layout)?.cast().as_ptr(), length) })
}

impl Chunk {
    /// A record for chunks within this many bytes of whole slices, a power of two. It may map, so no lock may be held.
    pub(super) fn new(capacity: usize) -> Option<&'static Self> {
        let (units, words) = (capacity / UNIT, capacity.div_ceil(64 * UNIT));
        // SAFETY: these are integers, options of references, and links, which `Stock` resets before use.
        let (marks, run_starts, runs, words, tree) =
            unsafe { (table(capacity / LINE)?, table(units)?, table(units)?, table(words)?, table(2 * words)?) };
        let chunk = meta::leak(Self {
            marks,
            mark_mask: marks.len() - 1,
            pool: AtomicPtr::default(),
            regions: [const { AtomicPtr::new(ptr::null_mut()) }; _],
            by_address: Interval::default(),
            file_offset: AtomicUsize::new(0),
            is_adopted: AtomicBool::new(false),
            run_starts,
            runs,
            free_units: FreeUnits::new(words, tree),
            link: LinkedListLink::new(),
            next: Locked::new(None),
            punches_hole: Locked::new(false),
            refusal: Locked::new(None),
        });
        chunk.inspect(|&chunk| _ = ptr::from_ref(chunk).expose_provenance())
    }

    pub(super) fn capacity(&self) -> usize {
        self.runs.len() * UNIT
    }

    pub(super) fn set_pool(&self, pool: &'static Pool) {
        self.pool.store(ptr::from_ref(pool).cast_mut(), Relaxed);
    }

    pub fn file_offset(&self) -> usize {
        self.file_offset.load(Relaxed)
    }

    #[inline]
    pub fn is_adopted(&self) -> bool {
        self.is_adopted.load(Relaxed)
    }

    #[inline(always)]
    pub fn extent(&self) -> Extent {
        self.by_address.extent()
    }

    #[inline(always)]
    pub fn pool(&self) -> &'static Pool {
        // SAFETY: a record is reached only once it has a pool, and pools live for good.
        unsafe { &*self.pool.load(Relaxed) }
    }

    #[inline(always)]
    pub fn region(&self, index: usize) -> Option<&'static Region> {
        // SAFETY: null or a region's record, which lives for good.
        unsafe { self.regions[index].load(Acquire).as_ref() }
    }

    #[inline]
    pub fn region_in(&self, domain: &Domain) -> Option<&'static Region> {
        self.region(self.pool().members.index_of(domain)?)
    }

    pub fn set_region(&self, index: usize, region: Option<&'static Region>) {
        self.regions[index].store(region.map_or(ptr::null_mut(), |region| ptr::from_ref(region).cast_mut()), Release);
    }

    /// The place at which a block may start, if this is one. The address lies in a slice that the chunk touches.
    #[inline(always)]
    pub fn block_starting_at(&'static self, address: usize) -> Option<Block> {
        address.is_multiple_of(LINE).then_some(Block { chunk: self, address })
    }

    /// The block around an address, if it has a mark.
    #[inline]
    fn marked_block(&'static self, address: usize) -> Option<Block> {
        let offset = address.wrapping_sub(self.extent().start);
        let first_unit = self.run_starts.get(offset / UNIT)?.load(Relaxed) as usize;
        let into_run = offset - first_unit * UNIT;
        let into_block = into_run.checked_rem(self.runs[first_unit].block_length.load(Relaxed))?;
        let block = self.block_starting_at(address - into_block)?;
        (block.mark() != Mark::NONE && into_block < block.len()).then_some(block)
    }

    #[inline]
    pub fn block_in_use(&'static self, address: usize) -> Option<Block> {
        self.marked_block(address).filter(|block| block.mark().is_in_use())
    }

    /// The blocks that overlap a range, and are in use or waiting.
    pub(super) fn blocks_in(&'static self, range: Extent) -> impl Iterator<Item = Block> {
        let mut rest = range.clip(self.extent());
        let mut first = self.marked_block(rest.start).filter(|_| !rest.is_empty());
        core::iter::from_fn(move || {
            let starts = (rest.start.next_multiple_of(LINE)..rest.end).step_by(LINE);
            let mut later = starts.filter_map(|start| self.block_starting_at(start));
            let block = first.take().or_else(|| later.find(|block| block.mark() != Mark::NONE))?;
            rest.start = block.extent().end.max(block.address + LINE);
            Some(block)
        })
    }
}

/// A place in a chunk at which a block starts, or may.
#[derive(Clone, Copy)]
pub struct Block {
    pub chunk: &'static Chunk,
    pub(super) address: usize,
}

impl Block {
    #[inline(always)]
    pub(super) fn mark_cell(self) -> &'static MarkCell {
        // SAFETY: the mask is less than the number of marks.
        unsafe { self.chunk.marks.get_unchecked((self.address / LINE) & self.chunk.mark_mask) }
    }

    #[inline(always)]
    pub fn mark(self) -> Mark {
        self.mark_cell().get()
    }

    #[inline(always)]
    pub(super) fn set_mark(self, mark: Mark) {
        self.mark_cell().set(mark);
    }

    /// For a block that has a mark.
    #[inline]
    fn len(self) -> usize {
        let run = || self.chunk.runs.get(self.address.wrapping_sub(self.chunk.extent().start) / UNIT);
        let of_run = || run().map_or(0, |run| run.length.load(Relaxed));
        self.mark().class().map_or_else(of_run, shape::block_length)
    }

    #[inline]
    pub fn extent(self) -> Extent {
        Extent::at(self.address, self.len())
    }

    /// Has its `free` look for leases and regions. It does nothing to a block that is not in use.
    #[inline]
    pub fn hold(self) {
        let held = |mark: u8| (Mark(mark).is_in_use() && !Mark(mark).is_held()).then_some(mark | Mark::HELD);
        let _ = self.mark_cell().0.fetch_update(Relaxed, Relaxed, held);
    }

    /// For a block in use: its keys in the pool's domain with this index, if its chunk is registered there.
    #[inline(always)]
    pub fn keys(self, index: usize) -> Option<Keys> {
        // SAFETY: they were written before the chunk got the region, which stays while it has a block.
        self.chunk.region(index).map(|region| unsafe { region.keys_unlocked() })
    }

    #[inline(always)]
    pub fn pool(self) -> &'static Pool {
        self.chunk.pool()
    }

    #[inline(always)]
    pub fn pointer(self) -> NonNull<u8> {
        // SAFETY: no chunk is at zero.
        unsafe { NonNull::new_unchecked(Extent::at(self.address, 0).as_ptr()) }
    }

    /// Gives the program a block that is out of the stock.
    #[inline(always)]
    pub(in crate::register) fn hand_out(self, class: Option<usize>) -> Self {
        debug_assert!(self.mark() == Mark::NONE);
        self.set_mark(Mark::in_use(class));
        self
    }
}
