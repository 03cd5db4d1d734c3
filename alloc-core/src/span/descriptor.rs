//! What is known about one span. Descriptors lie out of line, where no key reaches.

use super::free_bitmap::FreeBitmap;
use super::{HoldTable, Strays};
use crate::os::Extent;
use crate::os::numa::Node;
use core::cell::Cell;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize};
use intrusive_collections::{KeyAdapter, LinkedList, LinkedListLink, RBTreeLink, intrusive_adapter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum State {
    /// Free, and all zeros.
    Clean,
    /// Free, and perhaps resident.
    Dirty,
    /// Free, and still under a region with a remote key, which may open only large blocks.
    LargeOnly,
    Small,
    Large,
    /// Its blocks are the holder's to hand out.
    Pool,
    /// A large block that was freed, and that the holder has not let go.
    Waiting,
    /// One thread is mapping, moving or releasing its pages, or keeps it in a cache.
    InTransit,
    /// Some of its pages did not come along in a `fork`. It is never used again.
    Lost,
}

impl State {
    pub const fn is_free(self) -> bool {
        matches!(self, State::Clean | State::Dirty | State::LargeOnly)
    }

    /// The node under which a free span is filed. Clean pages lie nowhere, and a warm registration outweighs a node.
    pub(super) fn index_node(self, node: Node) -> Node {
        if self == State::Dirty { node } else { Node::HOME }
    }
}

/// When a free span's pages are to go back to the system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    /// Once it is old, or too much is kept.
    #[default]
    Kept,
    /// At the next chance.
    Due,
    /// It was due, and something pins it. It merges only with its like, so that the memory around it can go.
    Blocked,
}

/// What the owner of a huge block may have set on some of a span's pages, and is to be undone before their next use.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Leftovers {
    #[default]
    None,
    /// A registration needed it when the block was freed.
    ForkAdvice,
    /// The block was expected to be unmapped.
    Anything,
}

/// What is known of the pages of a span that is in use. It belongs to whoever has the span.
#[derive(Clone, Copy, Default)]
pub struct History {
    /// Some were new when the span was taken, so the program has decided where they lie and whether they exist.
    pub was_fresh: bool,
    /// They were all zeros when the span was taken for small blocks.
    pub was_all_zeros: bool,
    /// The block came from `calloc`, which did not find it full of old data.
    pub may_be_sparse: bool,
    /// The block is, or was part of, one of [`HUGE`](super::HUGE) bytes or more.
    pub was_huge: bool,
    /// `realloc` has moved the block here, or has made its span longer.
    pub has_grown: bool,
    /// See [`canaries`](super::canaries).
    pub has_canaries: bool,
    /// They are not worth keeping once the block is free and unregistered.
    pub goes_back: bool,
}

/// The atomics change under the store's lock, or in the one thread that has the span. They are
/// relaxed: whoever reads without the lock has a block in the span, which orders the accesses. But a small span with no
/// hold table may change its layout under that block, as [`Strays`] explains. Without its heap's lock, only
/// [`block_at`](Self::block_at) is right then.
#[derive(Default)]
#[repr(C)]
pub struct Span {
    /// Under its thread heap's lock while small or cached; under the store's lock while free or waiting.
    queue: LinkedListLink,
    start: AtomicUsize,
    end: AtomicUsize,
    /// Where the first block starts, which staggering moves away from `start`.
    base: AtomicUsize,
    /// Zero unless the span holds small blocks.
    block_size: AtomicU32,
    state: AtomicU8,
    /// Whether the holder must hear of the `free` of this large block, or of any that is cut from this memory later.
    held: AtomicBool,
    /// Where the pages are thought to lie. It belongs to whoever has the span, or is under the store's lock.
    pub node: Cell<Node>,
    /// Under its thread heap's lock: another thread has seen it lie in that heap's cache.
    pub was_seen_cached: Cell<bool>,
    /// It belongs to whoever has the span, or is under the store's lock.
    pub(super) leftovers: Cell<Leftovers>,
    /// Acquire and release publish the table.
    holds: AtomicPtr<HoldTable>,
    /// Where the last block ends. The rest of the span is never touched.
    block_end: AtomicUsize,
    /// Under its thread heap's lock while cached; under the store's lock while free or waiting.
    pub freed_at: Cell<u64>,
    pub history: Cell<History>,
    /// These, and the bitmap, are under the lock of the thread heap that owns a small span: how many blocks it holds, how many have
    /// ever been cut from it, how many of those are out of it now, and which are back.
    pub capacity: Cell<u16>,
    pub carved: Cell<u16>,
    pub used: Cell<u16>,
    /// Under the same lock: no block has come back since its free pages were discarded.
    pub is_purged: Cell<bool>,
    pub free_blocks: FreeBitmap,
    /// The rest is under the store's lock.
    by_size: RBTreeLink,
    pub(super) fate: Cell<Fate>,
    /// For a dirty span: its pages are those of a huge block, which glibc would have unmapped.
    pub(super) is_from_huge: Cell<bool>,
    /// For a span in use: the bytes of such pages that it was given.
    pub(super) inherited: Cell<usize>,
    /// For a waiting block: the bytes that it has shed, and the most that it may have to shed now.
    pub shed: Cell<usize>,
    pub(super) sheddable: Cell<usize>,
}

// SAFETY: each field that is not atomic has one owner at a time, named beside it.
unsafe impl Sync for Span {}

intrusive_adapter!(pub QueueAdapter = &'static Span: Span { queue => LinkedListLink });
intrusive_adapter!(pub SizeAdapter = &'static Span: Span { by_size => RBTreeLink });

pub type SpanQueue = LinkedList<QueueAdapter>;

impl KeyAdapter<'_> for SizeAdapter {
    type Key = (Node, usize, usize);

    /// Best fit on a node, and the lowest address among equals.
    fn get_key(&self, span: &Span) -> Self::Key {
        (span.state().index_node(span.node.get()), span.len(), span.start())
    }
}

impl Span {
    #[inline]
    pub fn start(&self) -> usize {
        self.start.load(Relaxed)
    }

    #[inline]
    pub fn extent(&self) -> Extent {
        Extent { start: self.start(), end: self.end.load(Relaxed) }
    }

    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "no span is empty")]
    pub fn len(&self) -> usize {
        // A reader with no lock may see the ends of two different ranges.
        self.end.load(Relaxed).saturating_sub(self.start())
    }

    pub(super) fn set_extent(&self, extent: Extent) {
        debug_assert!(!extent.is_empty() && extent.round_out(crate::os::SLICE) == extent);
        debug_assert!(!self.by_size.is_linked());
        self.start.store(extent.start, Relaxed);
        self.end.store(extent.end, Relaxed);
    }

    #[inline]
    pub fn base(&self) -> usize {
        self.base.load(Relaxed)
    }

    /// The part of the span that its blocks fill.
    #[inline]
    pub fn payload(&self) -> Extent {
        Extent { start: self.base(), end: self.block_end.load(Relaxed) }
    }

    #[inline]
    pub fn set_payload(&self, payload: Extent) {
        debug_assert!(self.extent().contains(payload));
        self.base.store(payload.start, Relaxed);
        self.block_end.store(payload.end, Relaxed);
    }

    pub fn update_history(&self, change: impl FnOnce(&mut History)) {
        let mut history = self.history.get();
        change(&mut history);
        self.history.set(history);
    }

    #[inline]
    pub fn state(&self) -> State {
        // SAFETY: only `set_state` writes the byte, and zero is a state.
        unsafe { core::mem::transmute::<u8, State>(self.state.load(Relaxed)) }
    }

    pub fn set_state(&self, state: State) {
        self.state.store(state as u8, Relaxed);
    }

    /// Under the store's lock, as is the next.
    pub(super) fn is_blocked(&self) -> bool {
        matches!(self.state(), State::Dirty | State::LargeOnly) && self.fate.get() == Fate::Blocked
    }

    /// Whether it would merge with such a free span beside it.
    pub(super) fn merges_with(&self, state: State, node: Node, fate: Fate) -> bool {
        self.state() == state
            && state.index_node(self.node.get()) == state.index_node(node)
            && self.is_blocked() == (fate == Fate::Blocked && state != State::Clean)
    }

    #[inline]
    pub fn is_queued(&self) -> bool {
        self.queue.is_linked()
    }

    #[inline]
    pub fn block_size(&self) -> usize {
        self.block_size.load(Relaxed) as usize
    }

    pub fn set_block_size(&self, size: usize) {
        self.block_size.store(size as u32, Relaxed);
    }

    /// The number of the small block at an address in the span.
    #[inline]
    pub fn block_index(&self, address: usize) -> usize {
        (address.wrapping_sub(self.base()) as u32).checked_div(self.block_size() as u32).unwrap_or(0) as usize
    }

    #[inline]
    pub fn block(&self, index: usize) -> Extent {
        Extent::at(self.base() + index * self.block_size(), self.block_size())
    }

    /// The numbers of the small blocks that overlap a range.
    pub fn blocks_in(&self, range: Extent) -> core::ops::Range<usize> {
        match range.clip(self.payload()) {
            part if part.is_empty() => 0..0,
            part => self.block_index(part.start)..self.block_index(part.end - 1) + 1,
        }
    }

    /// The block at an address in the span; `None` in the unused slack around small blocks. A large block's slack
    /// counts as its.
    #[inline]
    pub fn block_at(&self, address: usize) -> Option<Extent> {
        if self.block_size() == 0 {
            return Some(self.payload());
        }
        let block = Some(self.block(self.block_index(address))).filter(|&block| self.payload().contains(block));
        Strays::block_at(address).or(block)
    }

    /// The one block that has a whole range. A large block is widened to it if need be, as no other block is in its
    /// span, and some callers round their buffers out to pages.
    #[inline]
    pub fn block_around(&self, range: Extent) -> Option<Extent> {
        let block = self.block_at(range.start)?;
        let bounds = if self.block_size() == 0 { self.extent() } else { block };
        bounds.contains(range).then(|| block.hull(range))
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.held.load(Relaxed)
    }

    pub fn set_held(&self, held: bool) {
        self.held.store(held, Relaxed);
    }

    /// Which small blocks the holder must hear of.
    #[inline]
    pub fn holds(&self) -> Option<&'static HoldTable> {
        // SAFETY: null, or a table in metadata.
        unsafe { self.holds.load(Acquire).as_ref() }
    }

    /// Under the store's lock.
    pub(super) fn set_holds(&self, holds: Option<&'static HoldTable>) {
        self.holds.store(holds.map_or(ptr::null_mut(), |holds| ptr::from_ref(holds).cast_mut()), Release);
    }
}
