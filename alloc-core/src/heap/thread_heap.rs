//! One thread's bins, and how they are filled and emptied.

use super::allowance::Allowance;
use super::backing::{Backing, Eviction};
use super::bin::Bin;
use super::block::Block;
use super::classes::{CLASS_COUNT, CLASSES, SHORT_CLASSES};
use super::lookout::{self, Lookout};
use super::outbox::Outbox;
use super::span_lists::Refill;
use super::tag::Tag;
use super::{heap_pool, lending, reclaim, stagger};
use crate::os::numa::Node;
use crate::os::tls::{NO_HEAP, NoHeap, Word};
use crate::os::{SLICE, clock, meta, pages};
use crate::span::policy::{self, Policy};
use crate::span::store::Taken;
use crate::span::{Placement, Purpose, Request, decay, release, take};
use core::cell::Cell;
use core::ptr;
use core::sync::atomic::AtomicIsize;
use core::sync::atomic::Ordering::Relaxed;

#[repr(C)]
pub struct Bins {
    by_class: [Bin; CLASS_COUNT],
}

const _: () = assert!(size_of::<Bins>() <= size_of::<NoHeap>() && align_of::<Bins>() <= align_of::<NoHeap>());

impl Bins {
    /// In a thread that has no heap these are all empty, so `malloc` falls through without a test of its
    /// own, and without a write.
    #[inline(always)]
    pub fn current() -> &'static Bins {
        // SAFETY: the word is the address of a heap, which lives for good, or of zeros, which are empty bins.
        unsafe { &*ptr::with_exposed_provenance(Word::Heap.get()) }
    }

    #[inline(always)]
    pub fn for_class(&self, class: usize) -> &Bin {
        &self.by_class[class]
    }
}

/// All zeros is a new heap. One thread owns it at a time; others use only its backing, its links and its atomics.
#[repr(C, align(16384))]
pub struct ThreadHeap {
    bins: Bins,
    allowance: Allowance,
    pub(super) lookout: Lookout,
    swept_at: Cell<u64>,
    /// The bytes of large blocks, and of other heaps' small ones, that the thread has allocated less those that it has
    /// freed. Plain loads and stores, which only statistics read.
    pub(super) large_balance: AtomicIsize,
    remote_balance: AtomicIsize,
    pub(super) growth: reclaim::Growth,
    pub(super) links: heap_pool::Links,
    pub(super) backing: Backing,
    outbox: Outbox,
}

// SAFETY: see above; the pool passes a heap from owner to owner under its lock.
unsafe impl Sync for ThreadHeap {}

impl ThreadHeap {
    pub fn new(allowance: usize) -> Option<&'static Self> {
        // SAFETY: every field is valid as zeros.
        let heap = unsafe { meta::leak_zeroed::<Self>() }?;
        ptr::from_ref(heap).expose_provenance();
        heap.allowance.add(allowance);
        Some(heap)
    }

    #[inline]
    pub fn current() -> Option<&'static Self> {
        let address = Word::Heap.get();
        // SAFETY: any other value is the address of a heap.
        (address != ptr::from_ref(&NO_HEAP).addr()).then(|| unsafe { &*ptr::with_exposed_provenance(address) })
    }

    pub fn of(backing: &Backing) -> &'static Self {
        let address = ptr::from_ref(backing).addr() - core::mem::offset_of!(Self, backing);
        // SAFETY: a backing exists only as that field of a heap, which lives for good.
        unsafe { &*ptr::with_exposed_provenance(address) }
    }

    pub fn set_current(heap: Option<&'static Self>) {
        Word::Heap.set(heap.map_or(ptr::from_ref(&NO_HEAP).expose_provenance(), |heap| ptr::from_ref(heap).addr()));
        lookout::close_fast_path();
    }

    #[inline]
    pub fn tag(&self, class: usize) -> Tag {
        // SAFETY: the bin is this heap's.
        unsafe { Tag::of(&self.bins.by_class[class]) }
    }

    /// The node whose memory the heap has.
    #[inline]
    pub fn node(&self) -> Node {
        self.links.node()
    }

    /// The bytes of small blocks that this heap has allocated less those that it has freed. Any thread may ask.
    pub fn net_small_bytes(&self) -> isize {
        let bytes = |class: usize| self.bins.by_class[class].net_blocks() * CLASSES[class].size as isize;
        self.backing.classes_in_use().map(bytes).sum::<isize>() + self.remote_balance.load(Relaxed)
    }

    /// Allocates a block, whether or not its bin has one.
    #[inline]
    pub fn refill_and_pop(&self, class: usize) -> Option<Refill> {
        let bin = &self.bins.by_class[class];
        if let Some(first) = bin.pop() {
            return Some(Refill { first, is_zeroed: false });
        }
        if self.raise_limit(class) {
            self.fit_limit(class);
        }
        if class >= SHORT_CLASSES
            && bin.limit.get() == 0
            && let Some(first) = lending::from_bins(&self.bins, class)
        {
            return Some(Refill { first, is_zeroed: false });
        }
        self.refill(class)
    }

    /// The same for an empty bin.
    #[inline]
    fn refill(&self, class: usize) -> Option<Refill> {
        let (bin, tag) = (&self.bins.by_class[class], self.tag(class));
        bin.was_refilled.set(true);
        let wanted = usize::from((bin.limit.get() / 2).max(CLASSES[class].blocks_in_page));
        let longest_chain = if class < SHORT_CLASSES { 8 * wanted } else { 4 * usize::from(bin.limit.get()) };
        let refill = match self.backing.inbox(class).take() {
            // The bin takes the chain without a walk, unless that would put too much out of other threads' reach.
            Some((first, count)) if count <= longest_chain => Refill { first, is_zeroed: false },
            mail => match self.backing.take_blocks(tag, wanted, mail.map(|(first, _)| first)) {
                Some(refill) => refill,
                None => return self.grow_and_pop(class),
            },
        };
        self.fill_and_pop(class, refill)
    }

    #[inline]
    fn fill_and_pop(&self, class: usize, refill: Refill) -> Option<Refill> {
        let bin = &self.bins.by_class[class];
        if class >= SHORT_CLASSES && bin.limit.get() == 0 {
            // A pop would leave room for one block in the bin, whose limit is zero, so the block bypasses it.
            debug_assert!(refill.first.next().is_none());
            bin.replace(None);
            bin.add_to_balance(1);
            return Some(refill);
        }
        bin.replace(Some(refill.first));
        bin.pop().map(|_| refill)
    }

    /// Says whether the limit has risen.
    #[inline]
    fn raise_limit(&self, class: usize) -> bool {
        let (bin, before) = (&self.bins.by_class[class], self.bins.by_class[class].limit.get());
        self.allowance.raise_limit(bin, class, &self.links);
        bin.limit.get() > before
    }

    /// For an empty bin whose limit has risen, or whose class has gained or lost spans.
    #[inline]
    fn fit_limit(&self, class: usize) {
        let bin = &self.bins.by_class[class];
        if class >= SHORT_CLASSES && bin.limit.get() > 0 {
            self.allowance.fit_limit(bin, class, self.backing.stock(class), self.links.has_core());
        }
    }

    fn lower_limit(&self, class: usize, limit: u16) {
        self.allowance.lower_limit(&self.bins.by_class[class], class, limit);
    }

    /// Allocates a block when none of this heap's spans of its class has any. The cheapest source comes first.
    #[inline(never)]
    fn grow_and_pop(&self, class: usize) -> Option<Refill> {
        let (bin, tag) = (&self.bins.by_class[class], self.tag(class));
        let pop_from_new_span = |refill| {
            self.fit_limit(class);
            self.fill_and_pop(class, refill)
        };
        if class >= SHORT_CLASSES
            && let Some(borrowed) = self.borrow(class)
        {
            return Some(borrowed);
        }
        let spans_begun = bin.spans_begun.replace(bin.spans_begun.get().saturating_add(1));
        // A thread often uses only one page of its first spans of a class. They are cut from untouched memory, so that
        // the other pages cost nothing. Not so under `keep`: a window would pin the untouched memory behind the span,
        // and the next thread would have to grow the heap again.
        let is_new_to_class = class < SHORT_CLASSES && spans_begun < 2 && !self.links.is_early();
        let wants_untouched = is_new_to_class && !policy::is_free_memory_pinned();
        let cached = if wants_untouched { Err(SLICE) } else { self.backing.begin_cached_span(tag) };
        let length = match cached {
            Ok(refill) => return pop_from_new_span(refill),
            Err(length) => length,
        };
        let placement = if wants_untouched { Placement::Unplaced } else { Placement::Local };
        let slack = if is_new_to_class { length } else { length % CLASSES[class].size as usize };
        let request =
            Request { length, alignment: SLICE, room: 0, purpose: Purpose::Small, node: self.node(), placement, slack };
        if let Some(taken) = (!wants_untouched).then(|| take::take_resident(&request)).flatten() {
            return pop_from_new_span(self.begin_span(taken, class));
        }
        let refill = (class < SHORT_CLASSES)
            .then(|| self.backing.reclass(tag))
            .flatten()
            .or_else(|| reclaim::before_growth(self, &request, Some(tag)))
            .or_else(|| self.backing.take_blocks(tag, 1, None))
            .or_else(|| Some(self.begin_span(reclaim::take_any(Some(self), &request)?, class)))?;
        pop_from_new_span(refill)
    }

    /// Allocates an array of a larger class that has some to spare.
    fn borrow(&self, class: usize) -> Option<Refill> {
        let bin = &self.bins.by_class[class];
        let lender = self.backing.find_lender(class, bin.limit.get() > u16::from(self.links.is_early()))?;
        self.bins.by_class[lender].pop().map(|first| Refill { first, is_zeroed: false }).or_else(|| self.refill(lender))
    }

    fn begin_span(&self, taken: Taken, class: usize) -> Refill {
        /// A class that has filled this many spans is taken to fill the next one too.
        const SPANS_OF_A_BUSY_CLASS: usize = 8;
        let is_fresh = taken.dirty.is_empty();
        taken.span.update_history(|history| history.was_all_zeros = is_fresh);
        // Carving short blocks writes a link to every page.
        if is_fresh && class < SHORT_CLASSES && self.backing.stock(class).spans() >= SPANS_OF_A_BUSY_CLASS {
            pages::populate(taken.span.extent());
        }
        self.backing.begin_span(taken.span, self.tag(class))
    }

    /// The rest of a `free` of this heap's own block: its bin is full, or the clock is to be read.
    #[inline]
    pub fn free_own_slowly(&self, block: Block, class: usize) {
        let bin = &self.bins.by_class[class];
        if !bin.push(block) {
            self.overflow(block, class);
        }
        if bin.rewind(lookout::LONGEST_COUNTDOWN) || !self.lookout.count_down() {
            self.look_at_clock();
        }
    }

    /// Frees a block for which its bin has no room. The whole bin goes back to its spans: that costs
    /// less for each block, and what is allocated next comes in address order again.
    #[inline]
    fn overflow(&self, block: Block, class: usize) {
        /// Each block in a bin keeps its whole span from being reused.
        const LIMIT_WHILE_DRAINING: u16 = 16;
        let (bin, tag) = (&self.bins.by_class[class], self.tag(class));
        bin.refuse_repeat(block);
        let spans = self.backing.take_back(tag, bin.replace(None));
        let is_draining_scattered_blocks = !bin.was_refilled.replace(false) && spans > usize::from(bin.limit.get() / 2);
        if is_draining_scattered_blocks {
            self.lower_limit(class, LIMIT_WHILE_DRAINING);
        } else {
            self.raise_limit(class);
        }
        self.fit_limit(class);
        bin.replace(None);
        if !bin.push(block) {
            bin.add_to_balance(-1);
            block.set_next(None);
            self.backing.take_back(tag, Some(block));
        }
    }

    /// Frees any block that nothing holds. The usual cases call nothing, and so save no register.
    #[inline(always)]
    pub fn free(&self, block: Block, tag: Tag) {
        if !ptr::eq(tag.owner(), self) {
            self.remote_balance.store(self.remote_balance.load(Relaxed) - CLASSES[tag.class()].size as isize, Relaxed);
            if !(self.lookout.count_down() && self.outbox.try_add(block, tag)) {
                self.free_remote_slowly(block, tag);
            }
        } else if !(self.lookout.count_down() && self.bins.by_class[tag.class()].push(block)) {
            super::free::free_own_slowly(block, &self.bins.by_class[tag.class()]);
        }
    }

    /// The C ABI says that it cannot unwind, which lets its caller jump to it.
    #[inline(never)]
    extern "C" fn free_remote_slowly(&self, block: Block, tag: Tag) {
        self.outbox.add(block, tag);
        if !self.lookout.count_down() {
            self.look_at_clock();
        }
    }

    /// Makes a round of decay if one is due. Hooks may run here and may give the thread another heap, so this is the last
    /// thing that a `free` does.
    #[cold]
    #[inline(never)]
    fn look_at_clock(&self) {
        let now = clock::coarse();
        if self.lookout.note_look(now)
            && decay::is_running()
            && now.saturating_sub(self.swept_at.get()) >= decay::period()
        {
            self.swept_at.set(now);
            // The bins that are busy now win their limits back.
            self.backing
                .classes_in_use()
                .for_each(|class| self.lower_limit(class, self.bins.by_class[class].limit.get() / 2));
            self.sweep();
        }
        if decay::is_due(now) {
            release::tidy_in_small_free();
        }
    }

    /// Treats the blocks in a class's inbox as if this thread had just freed them.
    pub fn free_inbox(&self, class: usize) {
        let (bin, mut chain) = (&self.bins.by_class[class], self.backing.inbox(class).take().map(|(first, _)| first));
        while let Some(block) = chain {
            chain = block.next();
            // They were counted as freed when they were sent.
            bin.add_to_balance(1);
            if !bin.push(block) {
                self.overflow(block, class);
            }
        }
    }

    /// Returns to their spans the blocks of every bin that has not been used since the last sweep.
    #[cold]
    pub fn sweep(&self) {
        self.empty_bins(|class| self.bins.by_class[class].seems_unused() || stagger::is_shunned(class));
    }

    fn empty_bins(&self, is_meant: impl Fn(usize) -> bool) {
        for class in self.backing.classes_in_use().filter(|&class| is_meant(class)) {
            if stagger::is_shunned(class) {
                self.lower_limit(class, 0);
            }
            self.backing.take_back(self.tag(class), self.bins.by_class[class].replace(None));
        }
        self.outbox.send_all();
    }

    /// Sends home what the thread has freed for others.
    pub fn send_mail(&self) {
        self.outbox.send_all();
    }

    /// Keeps nothing but spans that have a block in use.
    pub fn flush(&self) {
        self.empty_bins(|_| true);
        // The heap's next thread may be as light a user as its first.
        self.bins.by_class[..SHORT_CLASSES].iter().for_each(|bin| bin.spans_begun.set(0));
        self.visit(Eviction::All, &Policy::current());
    }

    /// Takes back what has been freed for this heap, and says whether its cache has shrunk. Any thread may do that, with
    /// no lock held.
    pub fn visit(&self, eviction: Eviction, policy: &Policy) -> bool {
        self.backing.visit(eviction, policy, |class| self.tag(class))
    }
}
