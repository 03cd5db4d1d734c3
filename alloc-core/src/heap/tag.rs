//! What the address map says of a small span: the address of its owner's bin for its class.

use super::bin::Bin;
use super::block::Block;
use super::classes::{CLASS_COUNT, CLASSES};
use super::inbox::Inbox;
use super::thread_heap::{Bins, ThreadHeap};
use crate::os::tls::Word;
use crate::span::{Strays, map};
use core::num::NonZeroUsize;
use core::ptr;

/// A heap lies at a multiple of this, with its bins first.
const HEAP_ALIGNMENT: usize = align_of::<ThreadHeap>();
const _: () = assert!(size_of::<Bins>() <= HEAP_ALIGNMENT);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Tag(NonZeroUsize);

impl Tag {
    /// `None` unless the address is in a small span.
    #[inline]
    pub fn at(address: usize) -> Option<Tag> {
        Self::from_raw(map::tag(address))
    }

    /// The same for an entry of the map.
    #[inline]
    pub fn from_raw(raw: usize) -> Option<Tag> {
        NonZeroUsize::new(raw & !map::FLAGS).filter(|_| map::PoolTag::of(raw).is_none()).map(Tag)
    }

    /// # Safety
    /// The bin is a heap's.
    #[inline(always)]
    pub unsafe fn of(bin: &Bin) -> Tag {
        Tag(ptr::NonNull::from(bin).addr())
    }

    /// The tag in a block's entry of the map, which is no pool's. `None` if the block may be held, or is a stray.
    #[inline(always)]
    pub fn of_plain_block(raw: usize, address: usize) -> Option<Tag> {
        let is_no_stray = || raw & map::HAS_HOLDS == 0 && Strays::at(address).is_some_and(|all| !all.has(address));
        NonZeroUsize::new(raw & !map::FLAGS).filter(|_| raw & map::FLAGS == 0 || is_no_stray()).map(Tag)
    }

    /// Whether an entry of the map names a bin that the fast path of `free` may use: it is this thread's, and has no flag.
    #[inline(always)]
    pub fn is_fast(raw: usize) -> bool {
        raw ^ Word::HeapForFree.get() < HEAP_ALIGNMENT
    }

    /// The one such entry that there can be for a class.
    #[inline(always)]
    pub fn fast_for(class: usize) -> usize {
        Word::HeapForFree.get() + class * size_of::<Bin>()
    }

    pub fn raw(self) -> usize {
        self.0.get()
    }

    #[inline]
    pub fn class(self) -> usize {
        let class = self.0.get() % HEAP_ALIGNMENT / size_of::<Bin>();
        // SAFETY: a tag is the address of a bin.
        unsafe { core::hint::assert_unchecked(class < CLASS_COUNT) };
        class
    }

    #[inline]
    pub fn owner(self) -> &'static ThreadHeap {
        // SAFETY: a tag is the address of a bin in a heap, and heaps live for good.
        unsafe { &*ptr::with_exposed_provenance(self.0.get() & !(HEAP_ALIGNMENT - 1)) }
    }

    #[inline]
    pub fn inbox(self) -> &'static Inbox {
        self.owner().backing.inbox(self.class())
    }

    /// Differs among one heap's classes, and mostly among heaps.
    #[inline]
    pub fn hash(self) -> usize {
        self.class() + (self.0.get() / HEAP_ALIGNMENT).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(7) % 128
    }

    /// Sends a chain of blocks home. If their owner is not collecting them, this thread returns them to their spans
    /// itself. No lock may be held.
    #[inline(never)]
    pub fn deliver(self, first: Block, last: Block, count: usize) {
        if self.inbox().push(first, last, count) > 4 * usize::from(CLASSES[self.class()].spare_blocks) {
            self.owner().backing.empty_inbox(self);
        }
    }
}
