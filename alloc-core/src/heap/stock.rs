//! The small spans that a thread heap owns, and the free blocks in them.

use super::block::{Block, Chain};
use super::classes::{CLASS_COUNT, CLASSES, Class, MAX_SPAN_SLICES};
use crate::os::{KIB, MIB, SLICE, clock, text};
use crate::span::{Span, SpanQueue, State, store};
use core::cell::{Cell, UnsafeCell};

/// Empty spans are kept up to this, so that a heap that breathes does not go to the store each time.
const MAX_EMPTY_BYTES: usize = MIB;
/// A bin is filled with about this much, so that only pages that will be used are touched.
const REFILL_BYTES: u32 = 4 * KIB as u32;

/// A queue that only the heap's owner uses. All zeros is an empty one.
struct Queue(UnsafeCell<SpanQueue>);

impl Queue {
    #[inline(always)]
    fn with<T>(&self, operation: impl FnOnce(&mut SpanQueue) -> T) -> T {
        // SAFETY: only the owner comes here, and no operation comes here again.
        operation(unsafe { &mut *self.0.get() })
    }
}

/// All zeros is a stock with no spans.
pub struct Stock {
    /// For each class, the spans that have a free or uncarved block. A full span is in no queue.
    partial: [Queue; CLASS_COUNT],
    /// Spans with no block in use, by their number of slices.
    empty: [Queue; MAX_SPAN_SLICES],
    empty_bytes: Cell<usize>,
    /// Full and partial spans.
    span_count: Cell<usize>,
}

impl Stock {
    pub fn span_count(&self) -> usize {
        self.span_count.get()
    }

    /// Takes a chain of blocks from the first span that has any.
    #[inline]
    pub fn take_blocks(&self, class: usize) -> Option<Block> {
        let span = self.partial[class].with(|queue| queue.front().clone_pointer())?;
        let layout = &CLASSES[class];
        let mut head = None;
        let chain = Chain::new(&mut head);
        let taken = if span.vacancies.is_empty() { carve(span, layout, chain) } else { gather(span, layout, chain) };
        span.used.set(span.used.get() + taken);
        if span.used.get() == layout.capacity {
            self.partial[class].with(SpanQueue::pop_front);
        }
        head
    }

    /// Takes back the blocks at the start of a chain that lie in `span`, and returns the rest.
    #[inline(always)]
    pub fn return_blocks(&self, class: usize, span: &'static Span, first: Block) -> Option<Block> {
        let Class { size, shift, capacity, .. } = CLASSES[class];
        let (start, was_full) = (span.start(), span.used.get() == capacity);
        let (mut block, mut used) = (first, span.used.get());
        let rest = loop {
            let next = block.next();
            if !span.vacancies.insert((block.address() - start) >> shift) {
                text::misuse(block.address(), "double free");
            }
            used -= size;
            match next {
                Some(next) if next.address().wrapping_sub(start) < capacity as usize => block = next,
                _ => break next,
            }
        };
        span.used.set(used);
        if was_full || used == 0 {
            self.requeue(class, span);
        }
        rest
    }

    /// For a span that is no longer full, or is now empty.
    #[inline(never)]
    fn requeue(&self, class: usize, span: &'static Span) {
        match (span.used.get(), span.is_queued()) {
            (1.., true) => {}
            (1.., false) => self.partial[class].with(|queue| queue.push_back(span)),
            (0, is_queued) => {
                if is_queued {
                    // SAFETY: a small span is in no queue but this one.
                    self.partial[class].with(|queue| unsafe { queue.cursor_mut_from_ptr(span) }.remove());
                }
                self.retire(span);
            }
        }
    }

    fn retire(&self, span: &'static Span) {
        self.span_count.set(self.span_count.get() - 1);
        // Only the store takes a watch off.
        if span.watch().is_some() || self.empty_bytes.get() + span.len() > MAX_EMPTY_BYTES {
            let now = clock::coarse();
            store::lock().give(span, State::Dirty, now);
        } else {
            self.empty_bytes.set(self.empty_bytes.get() + span.len());
            self.empty[span.len() / SLICE - 1].with(|queue| queue.push_front(span));
        }
    }

    pub fn take_empty(&self, length: usize) -> Option<&'static Span> {
        let span = self.empty[length / SLICE - 1].with(SpanQueue::pop_front)?;
        self.empty_bytes.set(self.empty_bytes.get() - length);
        Some(span)
    }

    pub fn give_back_empty(&self) {
        if self.empty_bytes.replace(0) > 0 {
            let (now, mut store) = (clock::coarse(), store::lock());
            for queue in &self.empty {
                while let Some(span) = queue.with(SpanQueue::pop_front) {
                    store.give(span, State::Dirty, now);
                }
            }
        }
    }

    pub fn add_new(&self, class: usize, span: &'static Span) {
        span.set_block_size(CLASSES[class].size as usize);
        span.vacancies.clear();
        span.used.set(0);
        span.carved.set(0);
        self.add_used(class, span);
    }

    pub fn add_used(&self, class: usize, span: &'static Span) {
        self.span_count.set(self.span_count.get() + 1);
        self.partial[class].with(|queue| queue.push_back(span));
    }

    /// Gives up a span that has room, for another heap.
    pub fn surrender(&self, class: usize) -> Option<&'static Span> {
        self.partial[class].with(SpanQueue::pop_front).inspect(|_| self.span_count.set(self.span_count.get() - 1))
    }
}

/// Chains the lowest vacant blocks of a span, and returns their bytes.
#[inline(always)]
fn gather(span: &Span, layout: &Class, mut chain: Chain<'_>) -> u32 {
    let mut bytes = 0;
    while bytes < REFILL_BYTES
        && let Some((first_place, mut places)) = span.vacancies.take_word()
    {
        let base = span.start() + (first_place << layout.shift);
        while places != 0 {
            // SAFETY: the place was vacant, so it is that of a free block.
            chain.append(unsafe { Block::at(base + ((places.trailing_zeros() as usize) << layout.shift)) });
            places &= places - 1;
            bytes += layout.size;
        }
    }
    bytes
}

/// Chains the next blocks of a span that were never used, and returns their bytes.
#[inline(always)]
fn carve(span: &Span, layout: &Class, mut chain: Chain<'_>) -> u32 {
    let (start, from) = (span.start(), span.carved.get());
    debug_assert!(from < layout.capacity);
    let enough = layout.capacity.min(from + REFILL_BYTES);
    let mut offset = from;
    while offset < enough {
        // SAFETY: the offset is that of a block that has not been handed out.
        chain.append(unsafe { Block::at(start + offset as usize) });
        offset += layout.size;
    }
    span.carved.set(offset);
    offset - from
}
