//! One thread's bins, and the small spans behind them.

use super::bin::Bin;
use super::block::Block;
use super::classes::{CLASS_COUNT, CLASSES, class_of};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::stock::Stock;
use super::{free, roster};
use crate::os::tls::{NO_HEAP, NoHeap, Word};
use crate::os::{MIB, SLICE, meta, text};
use crate::span::{Purpose, map, store};
use core::cell::Cell;
use core::num::NonZeroUsize;
use core::ptr;
use core::sync::atomic::AtomicIsize;
use core::sync::atomic::Ordering::Relaxed;

/// A heap lies at a multiple of this, with its bins first.
const ALIGNMENT: usize = 1024;

#[repr(C, align(1024))]
pub struct Bins([Bin; CLASS_COUNT]);

const _: () = assert!(size_of::<Bins>() == ALIGNMENT && size_of::<NoHeap>() == ALIGNMENT);

impl Bins {
    /// In a thread that has no heap these are all empty, and no tag names them, so both fast paths
    /// fall through without a test of their own, and without a write.
    #[inline(always)]
    pub fn current() -> &'static Bins {
        // SAFETY: the word is the address of a heap, which lives for good, or of zeros, which are empty bins.
        unsafe { &*ptr::with_exposed_provenance(Word::Heap.get()) }
    }

    #[inline(always)]
    pub fn for_size(&self, size: usize) -> &Bin {
        &self.0[class_of(size)]
    }

    /// Whether a raw tag names one of these bins, and its span is not watched.
    #[inline(always)]
    pub fn are_named_by(&self, tag: usize) -> bool {
        tag ^ ptr::from_ref(self).addr() < ALIGNMENT
    }
}

/// What the address map says of a small span: the address of its owner's bin for its class.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tag(NonZeroUsize);

impl Tag {
    /// `None` unless the address is in a small span.
    #[inline]
    pub fn at(address: usize) -> Option<Tag> {
        NonZeroUsize::new(map::tag(address) & !map::WATCHED).map(Tag)
    }

    /// # Safety
    /// The bin is a heap's.
    #[inline(always)]
    pub unsafe fn of(bin: &Bin) -> Tag {
        Tag(ptr::NonNull::from(bin).addr())
    }

    /// `None` unless the map's entry is that of a small span with no watch.
    #[inline]
    pub fn unwatched(raw: usize) -> Option<Tag> {
        NonZeroUsize::new(raw).filter(|raw| raw.get() & map::WATCHED == 0).map(Tag)
    }

    #[inline]
    pub fn class(self) -> usize {
        let class = self.0.get() % ALIGNMENT / size_of::<Bin>();
        // SAFETY: a tag is the address of a bin.
        unsafe { core::hint::assert_unchecked(class < CLASS_COUNT) };
        class
    }

    #[inline]
    pub fn owner(self) -> &'static ThreadHeap {
        // SAFETY: a tag is the address of a bin in a heap, and heaps live for good.
        unsafe { &*ptr::with_exposed_provenance(self.0.get() & !(ALIGNMENT - 1)) }
    }

    #[inline]
    pub fn inbox(self) -> &'static Inbox {
        &self.owner().inboxes.0[self.class()]
    }

    /// Differs among one heap's classes, and mostly among heaps.
    #[inline]
    pub fn hash(self) -> usize {
        self.class() + (self.0.get() / ALIGNMENT).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(7) % 128
    }
}

#[repr(align(128))]
struct Inboxes([Inbox; CLASS_COUNT]);

/// All zeros is a new heap. One thread owns a heap at a time; others use only its inboxes and atomics.
#[repr(C)]
pub struct ThreadHeap {
    bins: Bins,
    /// For each class, what to add to its bin's room to get the blocks that this heap has allocated
    /// less those that it has freed. Written like the room, and relaxed for the same reason.
    balance: [AtomicIsize; CLASS_COUNT],
    stock: Stock,
    /// The bytes of new spans since the last [`sweep`](Self::sweep).
    growth: Cell<usize>,
    /// Each bin's room at the last sweep.
    swept_room: [Cell<i32>; CLASS_COUNT],
    pub(super) links: roster::Links,
    inboxes: Inboxes,
    outbox: Outbox,
}

// SAFETY: see above; the roster passes a heap from owner to owner under its lock.
unsafe impl Sync for ThreadHeap {}

impl ThreadHeap {
    pub fn new() -> Option<&'static Self> {
        // SAFETY: every field is valid as zeros.
        unsafe { meta::leak_zeroed::<Self>() }.inspect(|&heap| _ = ptr::from_ref(heap).expose_provenance())
    }

    #[inline]
    pub fn current() -> Option<&'static Self> {
        let address = Word::Heap.get();
        // SAFETY: any other value is the address of a heap.
        (address != ptr::from_ref(&NO_HEAP).addr()).then(|| unsafe { &*ptr::with_exposed_provenance(address) })
    }

    pub fn set_current(heap: Option<&'static Self>) {
        Word::Heap.set(heap.map_or(ptr::from_ref(&NO_HEAP).expose_provenance(), |heap| ptr::from_ref(heap).addr()));
    }

    fn tag(&self, class: usize) -> usize {
        ptr::from_ref(&self.bins.0[class]).addr()
    }

    #[inline]
    fn add_to_balance(&self, class: usize, blocks: isize) {
        self.balance[class].store(self.balance[class].load(Relaxed) + blocks, Relaxed);
    }

    /// The bytes that this heap has allocated less those that it has freed. Any thread may ask.
    pub fn net_bytes(&self) -> isize {
        let blocks = |class: usize| self.balance[class].load(Relaxed) + self.bins.0[class].room();
        (0..CLASS_COUNT).map(|class| blocks(class) * CLASSES[class].size as isize).sum()
    }

    #[inline]
    fn replace_bin(&self, class: usize, chain: Option<Block>) -> Option<Block> {
        let (bin, room) = (&self.bins.0[class], CLASSES[class].bin_limit as isize);
        self.add_to_balance(class, bin.room() - room);
        bin.replace(chain, room)
    }

    /// Allocates a block, whether or not its bin has one.
    #[inline]
    pub fn refill_and_pop(&self, class: usize) -> Option<Block> {
        let bin = &self.bins.0[class];
        bin.pop().or_else(|| {
            let chain = self.inboxes.0[class].take().or_else(|| self.stock.take_blocks(class));
            self.replace_bin(class, Some(chain.or_else(|| self.grow(class))?));
            bin.pop()
        })
    }

    /// Finds blocks when none of this heap's spans has any.
    #[inline(never)]
    fn grow(&self, class: usize) -> Option<Block> {
        let length = CLASSES[class].span_length as usize;
        self.note_growth(length);
        if let Some(chain) =
            self.stock.take_blocks(class).or_else(|| roster::visit_idle(|idle| self.inherit(idle, class))?)
        {
            return Some(chain);
        }
        let span = self.stock.take_empty(length).or_else(|| {
            let take = || store::take(length, SLICE, Purpose::Small);
            take().or_else(|| (super::flush(), take()).1).map(|taken| taken.span)
        })?;
        map::set_tag(span, self.tag(class));
        self.stock.add_new(class, span);
        self.stock.take_blocks(class)
    }

    /// Takes over the blocks and spans of one class from a heap whose thread has exited.
    fn inherit(&self, idle: &ThreadHeap, class: usize) -> Option<Block> {
        const SPANS_AT_ONCE: usize = 8;
        idle.flush();
        for span in core::iter::from_fn(|| idle.stock.surrender(class)).take(SPANS_AT_ONCE) {
            map::set_tag(span, self.tag(class));
            self.stock.add_used(class, span);
        }
        self.stock.take_blocks(class)
    }

    /// Sweeps now and then while the heap grows, so that no free block is left idle for long.
    #[inline]
    pub fn note_growth(&self, bytes: usize) {
        const SWEEP_EVERY: usize = 2 * MIB;
        self.growth.set(self.growth.get().saturating_add(bytes));
        if self.growth.get() >= SWEEP_EVERY {
            self.growth.set(0);
            self.sweep();
        }
    }

    /// Returns to their spans the blocks of every class that has not been used since the last sweep.
    #[cold]
    fn sweep(&self) {
        for class in 0..CLASS_COUNT {
            let room = self.bins.0[class].room() as i32;
            if self.swept_room[class].replace(room) == room {
                self.flush_class(class);
            }
        }
        self.outbox.send_all();
    }

    fn flush_class(&self, class: usize) {
        self.send_home(class, self.replace_bin(class, None));
        self.send_home(class, self.inboxes.0[class].take());
    }

    /// Keeps nothing but spans that have a block in use.
    pub fn flush(&self) {
        (0..CLASS_COUNT).for_each(|class| self.flush_class(class));
        self.outbox.send_all();
        self.stock.give_back_empty();
    }

    pub fn has_spans(&self) -> bool {
        self.stock.span_count() > 0
    }

    /// Frees a block for which its bin has no room. The whole bin goes back to its spans: that costs
    /// less for each block, and what is allocated next comes in address order again.
    #[inline]
    pub fn overflow(&self, block: Block, class: usize) {
        let bin = &self.bins.0[class];
        bin.refuse_repeat(block);
        self.send_home(class, self.replace_bin(class, None));
        let has_room = bin.push(block);
        debug_assert!(has_room);
    }

    /// Frees any block that nothing holds.
    #[inline]
    pub fn free(&self, block: Block, tag: Tag) {
        let bin = &self.bins.0[tag.class()];
        if !ptr::eq(tag.owner(), self) {
            self.add_to_balance(tag.class(), -1);
            self.outbox.add(block, tag);
        } else if !bin.push(block) {
            free::overflow(block, bin);
        }
    }

    /// Treats the blocks in a class's inbox as if this thread had just freed them.
    pub fn free_inbox(&self, class: usize) {
        let (bin, mut chain) = (&self.bins.0[class], self.inboxes.0[class].take());
        while let Some(block) = chain {
            chain = block.next();
            // They were counted as freed when they were sent.
            self.add_to_balance(class, 1);
            if !bin.push(block) {
                self.overflow(block, class);
            }
        }
    }

    /// Returns each block of a chain to its span, or to the heap that has taken that span over.
    #[inline]
    fn send_home(&self, class: usize, mut chain: Option<Block>) {
        while let Some(block) = chain {
            let tag = Tag::at(block.address())
                .unwrap_or_else(|| text::misuse(block.address(), "a free list leads here: a freed block was written"));
            if tag.0.get() == self.tag(class) {
                let span = map::span_at(block.address()).expect("a slice has its span before its tag");
                chain = self.stock.return_blocks(class, span, block);
            } else {
                chain = block.next();
                self.outbox.add(block, tag);
            }
        }
    }
}
