//! What lies behind a thread's bins: its inboxes, its small spans and its cache of empty spans.
//!
//! Any thread may work on these, so that memory which is freed for a sleeping, busy or exited thread is not stuck with
//! it. The spans are under the heap's own lock, which comes before the store's. Its thread is nearly always the only one
//! to take it, and never does on a fast path.

mod purging;
mod reclassing;

use super::block::Block;
use super::classes::{CLASS_COUNT, CLASSES};
use super::inbox::Inbox;
use super::shelf::Shelf;
use super::span_cache::{self, SpanCache};
use super::span_lists::{Refill, SpanLists, Stock};
use super::tag::Tag;
use super::thread_heap::ThreadHeap;
use super::{lending, reclaim};
use crate::os::order::{Rank, Ranked};
use crate::os::{Guard, Lock, clock, fork, set_bits_in, text};
use crate::span::policy::{self, Policy};
use crate::span::{FreeBitmap, Span, State, Strays, map, store};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

#[repr(C)]
struct Spans {
    /// How often a thread that is not the heap's own has taken the lock.
    visits: u64,
    /// Where the next search for a class with spans to spare begins, and how many of those it may reject.
    first_donor: usize,
    looks: usize,
    lists: SpanLists,
    cache: SpanCache,
}

impl Ranked for Spans {
    const RANK: Rank = Rank::ThreadHeap;
}

#[repr(C, align(128))]
struct Inboxes {
    strays: Inbox,
    by_class: [Inbox; CLASS_COUNT],
}

/// All zeros is the backing of a new heap. The atomics are relaxed: each only spares a look under the lock.
#[repr(C)]
pub struct Backing {
    /// A bit for each class of which the heap has ever had a span.
    classes_in_use: [AtomicU64; CLASS_COUNT.div_ceil(64)],
    /// A bit for each class that had many free blocks, of no use to others, while the heap grew.
    stale_classes: [AtomicU64; CLASS_COUNT.div_ceil(64)],
    has_grant: AtomicBool,
    /// In a forked child that lacks some of the parent's pages: no list of this heap's may be followed again.
    is_lost: AtomicBool,
    /// How many cached spans the thread has reused.
    hits: AtomicUsize,
    shelf: Shelf,
    spans: Lock<Spans>,
    inboxes: Inboxes,
}

/// Which cached spans a visit takes back.
#[derive(Clone, Copy)]
pub enum Eviction {
    /// Those that the last such visit saw too, so that a thread keeps the spans that it is using.
    Unused,
    /// For another thread's sake: the same unless they are in demand, and any that has not been used recently.
    Spare,
    Old,
    All,
}

impl Backing {
    #[inline]
    pub fn inbox(&self, class: usize) -> &Inbox {
        &self.inboxes.by_class[class]
    }

    pub fn classes_in_use(&self) -> impl Iterator<Item = usize> {
        set_bits_in(self.classes_in_use.iter().map(|word| word.load(Relaxed)))
    }

    fn uses(&self, class: usize) -> bool {
        self.classes_in_use[class / 64].load(Relaxed) >> (class % 64) & 1 != 0
    }

    fn note_use(&self, class: usize) {
        if !self.uses(class) {
            self.classes_in_use[class / 64].fetch_or(1 << (class % 64), Relaxed);
        }
    }

    pub fn across_fork(&self, phase: fork::Phase) {
        self.spans.across_fork(phase);
    }

    pub fn mark_lost(&self) {
        self.is_lost.store(true, Relaxed);
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    /// At most `most` free blocks from the heap's own spans, after taking back a chain of others.
    #[inline]
    pub fn take_blocks(&self, tag: Tag, most: usize, returned: Option<Block>) -> Option<Refill> {
        let mut spans = self.spans.lock();
        spans.take_back(tag, returned);
        let refill = spans.lists.take_blocks(tag.class(), most);
        self.unlock(spans);
        refill
    }

    /// Begins a span for a class with one from the cache. Else the result is the length of the span that it needs.
    pub fn begin_cached_span(&self, tag: Tag) -> Result<Refill, usize> {
        let mut spans = self.spans.lock();
        let length = spans.lists.next_span_length(tag.class());
        let span = spans.cache.take_small(length).ok_or(length)?;
        self.count_hit();
        span.history.set(Default::default());
        Ok(self.begin(spans, span, tag))
    }

    pub fn begin_span(&self, span: &'static Span, tag: Tag) -> Refill {
        self.begin(self.spans.lock(), span, tag)
    }

    fn begin(&self, mut spans: Guard<'_, Spans>, span: &'static Span, tag: Tag) -> Refill {
        self.note_use(tag.class());
        spans.earn_looks();
        spans.lists.add_empty(span, tag);
        spans.lists.take_blocks(tag.class(), 1).expect("the class has an empty span")
    }

    pub fn stock(&self, class: usize) -> Stock {
        self.spans.lock().lists.stock(class)
    }

    pub fn find_lender(&self, class: usize, is_busy: bool) -> Option<usize> {
        lending::find_lender(&self.spans.lock().lists, class, is_busy)
    }

    /// Takes over some of another heap's spans that have room, and takes blocks from them.
    pub fn take_over(&self, donor: &Backing, has_thread: bool, tag: Tag) -> Option<Refill> {
        if !donor.uses(tag.class()) || donor.is_lost() {
            return None;
        }
        let mut spans = self.spans.lock();
        // Two heaps may be robbing each other, so neither waits.
        let mut others = donor.spans.try_lock()?;
        others.visits += 1;
        spans.lists.take_over(&mut others.lists, tag, has_thread).then(|| self.note_use(tag.class()))?;
        drop(others);
        spans.lists.take_blocks(tag.class(), 1)
    }

    /// Returns a chain of blocks to their spans, and says how often it went from one span to another. No lock may be held.
    #[inline]
    pub fn take_back(&self, tag: Tag, chain: Option<Block>) -> usize {
        if chain.is_none() {
            return 0;
        }
        let mut spans = self.spans.lock();
        let runs = spans.take_back(tag, chain);
        self.unlock(spans);
        runs
    }

    /// For a thread that has found an inbox too full. No lock may be held.
    #[cold]
    pub fn empty_inbox(&self, tag: Tag) {
        if !self.is_lost() {
            let mut spans = self.spans.lock();
            spans.visits += 1;
            spans.take_back(tag, self.inbox(tag.class()).take().map(|(first, _)| first));
            self.unlock(spans);
        }
    }

    #[inline(always)]
    pub fn take_large(&self, length: usize) -> Option<&'static Span> {
        let from_cache = || self.take_large_slowly(length);
        self.shelf.take(length, span_cache::longest_for(length)).or_else(from_cache).inspect(|_| self.count_hit())
    }

    #[inline(never)]
    fn take_large_slowly(&self, length: usize) -> Option<&'static Span> {
        let mut spans = self.spans.lock();
        spans.cache.take_large(length).or_else(|| {
            spans.cache.make_way_for(length, &self.shelf, |span| {
                let policy = Policy::current();
                store::lock().give_cached(span, &policy);
            });
            None
        })
    }

    #[inline]
    fn count_hit(&self) {
        self.hits.store(self.hits.load(Relaxed) + 1, Relaxed);
    }

    /// Keeps the span of a freed large block. `None` if the store had no part in that; else whether it granted all that
    /// was asked. No lock may be held.
    #[inline]
    pub fn put_large(&self, span: &'static Span, now: u64) -> Option<bool> {
        span.set_state(State::InTransit);
        span_cache::stamp(span, now);
        if self.shelf.put(span) { None } else { self.put_large_slowly(span) }
    }

    #[inline(never)]
    fn put_large_slowly(&self, span: &'static Span) -> Option<bool> {
        let mut spans = self.spans.lock();
        if !(spans.cache.reserve(&self.shelf, span.len()) && self.shelf.put(span)) {
            spans.cache.put(span);
        }
        self.unlock(spans)
    }

    /// Locks the heap that owns a span with blocks in use. The span changes hands, or class, only under that lock.
    fn lock_owner(span: &Span) -> (Tag, Guard<'static, Spans>) {
        loop {
            let tag = Tag::at(span.start()).expect("the span has blocks in use");
            let spans = tag.owner().backing.spans.lock();
            if Tag::at(span.start()) == Some(tag) {
                return (tag, spans);
            }
        }
    }

    /// Does what could not be done under the lock.
    #[inline]
    fn unlock(&self, spans: Guard<'_, Spans>) -> Option<bool> {
        let is_granted = self.unlock_within_grant(spans);
        self.return_strays();
        is_granted
    }

    #[inline]
    fn unlock_within_grant(&self, spans: Guard<'_, Spans>) -> Option<bool> {
        let bytes = spans.cache.is_over_grant().then(|| spans.cache.bytes());
        drop(spans);
        bytes.map(|bytes| self.fit_to_grant(bytes))
    }

    #[cold]
    fn fit_to_grant(&self, bytes: usize) -> bool {
        policy::expect_to_keep(bytes + { store::lock().granted_bytes() });
        let (policy, mut spans) = (Policy::current(), self.spans.lock());
        spans.cache.absorb(&self.shelf);
        let is_granted = spans.cache.fit_to_grant(&mut store::lock(), &policy);
        if !self.has_grant.swap(spans.cache.has_grant(), Relaxed) && self.has_grant() {
            reclaim::note_new_cache(ThreadHeap::of(self));
        }
        is_granted
    }

    /// Empties the inboxes, and gives cached spans to the store. True if the cache has shrunk. `tag` names the heap's bin
    /// for a class. No lock may be held.
    pub fn visit(&self, eviction: Eviction, policy: &Policy, tag: impl Fn(usize) -> Tag) -> bool {
        self.return_strays();
        let has_mail = || self.classes_in_use().any(|class| !self.inbox(class).is_empty());
        if self.is_lost() || !(self.has_grant() || has_mail() || !self.shelf.is_empty()) {
            return false;
        }
        let mut spans = self.spans.lock();
        spans.visits += 1;
        spans.cache.absorb(&self.shelf);
        let kept_before = spans.cache.bytes();
        let is_thorough = matches!(eviction, Eviction::Old | Eviction::All);
        for class in self.classes_in_use().filter(|&class| !self.inbox(class).is_empty()) {
            // Each block costs a cache miss, and a few among many that are in use are unlikely to empty a span.
            let mail_bytes = self.inbox(class).len() * CLASSES[class].size as usize;
            if is_thorough || mail_bytes >= spans.lists.stock(class).used_bytes(class) / 4 {
                spans.take_back(tag(class), self.inbox(class).take().map(|(first, _)| first));
            }
        }
        // Spans that have come empty only now were never the thread's working memory.
        let eviction = if kept_before == 0 { Eviction::All } else { eviction };
        let hits = self.hits.load(Relaxed);
        let is_in_demand = spans.cache.is_in_demand(hits);
        let is_unwanted = |span: &Span| match eviction {
            Eviction::Unused => span.was_seen_cached.get(),
            Eviction::Spare => {
                (span.was_seen_cached.get() && !is_in_demand) || !span_cache::is_recent(span.freed_at.get(), policy.now)
            }
            Eviction::Old => policy.is_old(span.freed_at.get()),
            Eviction::All => true,
        };
        let (cache, is_selective) = (&mut spans.cache, matches!(eviction, Eviction::Unused | Eviction::Spare));
        if !is_selective || cache.is_over_grant() || cache.spans().any(is_unwanted) {
            cache.shrink(&mut store::lock(), policy, is_unwanted);
            self.has_grant.store(cache.has_grant(), Relaxed);
        }
        let has_shrunk = cache.bytes() < kept_before;
        if has_shrunk && matches!(eviction, Eviction::Spare) {
            cache.note_loss(hits, policy.now);
        }
        if is_selective {
            cache.note_visit(hits);
        }
        self.unlock(spans);
        has_shrunk
    }

    pub fn has_grant(&self) -> bool {
        self.has_grant.load(Relaxed)
    }

    pub fn forget_loss(&self) {
        self.spans.lock().cache.forget_loss();
    }

    pub fn was_just_robbed(&self, now: u64) -> bool {
        self.spans.lock().cache.was_just_robbed(now)
    }

    pub fn cached_bytes(&self) -> usize {
        if self.has_grant() && !self.is_lost() { self.spans.lock().cache.bytes() + self.shelf.bytes() } else { 0 }
    }

    pub fn visits(&self) -> u64 {
        self.spans.lock().visits
    }

    pub fn validate(&self, tag: impl Fn(usize) -> Tag) {
        if !self.is_lost() {
            let spans = self.spans.lock();
            self.classes_in_use().for_each(|class| spans.lists.validate(tag(class)));
            spans.cache.validate();
        }
    }
}

impl Spans {
    /// Returns each block of a chain to its span, or to the heap that has taken that span over. Returns the number of
    /// runs of blocks that were in one span.
    #[inline]
    fn take_back(&mut self, tag: Tag, mut chain: Option<Block>) -> usize {
        let mut runs = 0;
        while let Some(block) = chain {
            // A span changes hands only under its old owner's lock, so a tag that names this heap stays.
            let owner = Tag::at(block.address())
                .unwrap_or_else(|| text::misuse(block.address(), "a free list leads here: a freed block was written"));
            let strays = Strays::at(block.address());
            let is_stray = |block: Block| strays.is_some_and(|strays| strays.has(block.address()));
            if is_stray(block) {
                chain = block.next();
                tag.owner().backing.stray_inbox().push(block, block, 1);
            } else if owner == tag {
                let span = map::span_at(block.address()).expect("a slice has its span before its tag");
                chain = self.lists.return_blocks(tag.class(), span, block, is_stray);
                if span.used.get() == 0 {
                    self.retire(span);
                }
            } else {
                chain = block.next();
                owner.inbox().push(block, block, 1);
            }
            runs += 1;
        }
        runs
    }

    fn return_unwritten(&mut self, class: usize, span: &'static Span, blocks: &FreeBitmap) {
        self.lists.return_unwritten(class, span, blocks);
        if span.used.get() == 0 {
            self.retire(span);
        }
    }

    #[inline(never)]
    fn retire(&mut self, span: &'static Span) {
        Strays::drop_table(span);
        if span.holds().is_none() {
            span_cache::stamp(span, clock::coarse());
            return self.cache.put(span);
        }
        // Only the store takes a hold table off.
        let (policy, mut store) = (Policy::current(), store::lock());
        store.give(span, State::Dirty, policy.now);
        store.report_surplus(&policy);
    }
}
