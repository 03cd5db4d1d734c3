//! What is known about one span. Descriptors lie out of line, where no key reaches.

use super::Watch;
use super::vacancies::Vacancies;
use crate::os::Extent;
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
    /// Free, and under a hold that allows only large blocks there.
    Held,
    Small,
    Large,
    /// Its blocks are the holder's to hand out.
    Pool,
    /// A large block that was freed, and that the holder has not let go.
    Waiting,
    /// One thread is mapping, moving or releasing its pages.
    InTransit,
    /// Some of its pages did not come along in a `fork`. It is never used again.
    Lost,
}

impl State {
    pub const fn is_free(self) -> bool {
        matches!(self, State::Clean | State::Dirty | State::Held)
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
    /// It was due, and the holder refused.
    Blocked,
}

/// The atomics change under the store's lock, or in the one thread that has the span. They are
/// relaxed: whoever reads without the lock has a block in the span, which orders the accesses.
#[derive(Default)]
#[repr(C)]
pub struct Span {
    /// In a queue of its thread heap while small; under the store's lock while free.
    queue: LinkedListLink,
    start: AtomicUsize,
    end: AtomicUsize,
    /// Zero unless the span holds small blocks.
    block_size: AtomicU32,
    state: AtomicU8,
    /// Whether the holder must hear of this large block's `free`.
    held: AtomicBool,
    /// Acquire and release publish the table.
    watch: AtomicPtr<Watch>,
    /// These three belong to the thread heap that owns a small span: the bytes that have been cut
    /// into blocks, how many of those are not vacant, and which are.
    pub carved: Cell<u32>,
    pub used: Cell<u32>,
    pub vacancies: Vacancies,
    /// The holder's own record of a pool span.
    pub pool: AtomicPtr<()>,
    /// These three are under the store's lock.
    by_size: RBTreeLink,
    pub(super) freed_at: Cell<u64>,
    pub(super) fate: Cell<Fate>,
}

// SAFETY: each field that is not atomic has one owner at a time, named beside it.
unsafe impl Sync for Span {}

intrusive_adapter!(pub QueueAdapter = &'static Span: Span { queue => LinkedListLink });
intrusive_adapter!(pub SizeAdapter = &'static Span: Span { by_size => RBTreeLink });

pub type SpanQueue = LinkedList<QueueAdapter>;

impl KeyAdapter<'_> for SizeAdapter {
    type Key = (usize, usize);

    /// Best fit, and the lowest address among equals.
    fn get_key(&self, span: &Span) -> Self::Key {
        (span.len(), span.start())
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
    pub fn state(&self) -> State {
        // SAFETY: only `set_state` writes the byte, and zero is a state.
        unsafe { core::mem::transmute::<u8, State>(self.state.load(Relaxed)) }
    }

    pub fn set_state(&self, state: State) {
        self.state.store(state as u8, Relaxed);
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
        (address.wrapping_sub(self.start()) as u32).checked_div(self.block_size() as u32).unwrap_or(0) as usize
    }

    #[inline]
    pub fn block(&self, index: usize) -> Extent {
        Extent::at(self.start() + index * self.block_size(), self.block_size())
    }

    /// The block at an address in the span; `None` in the slack after the last small block.
    #[inline]
    pub fn block_at(&self, address: usize) -> Option<Extent> {
        let block = if self.block_size() == 0 { self.extent() } else { self.block(self.block_index(address)) };
        Some(block).filter(|&block| self.extent().contains(block))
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
    pub fn watch(&self) -> Option<&'static Watch> {
        // SAFETY: null, or a table in metadata.
        unsafe { self.watch.load(Acquire).as_ref() }
    }

    /// Under the store's lock.
    pub(super) fn set_watch(&self, watch: Option<&'static Watch>) {
        self.watch.store(watch.map_or(ptr::null_mut(), |watch| ptr::from_ref(watch).cast_mut()), Release);
    }
}
