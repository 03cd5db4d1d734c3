//! The small spans that a thread heap owns, and their free lists.

use super::bin::refuse_repeat;
use super::block::Block;
use super::classes::{CLASS_COUNT, CLASSES, MAX_SPAN_SLICES};
use crate::os::{KIB, MIB, SLICE, clock};
use crate::span::{Span, SpanQueue, State, store};
use core::cell::{Cell, UnsafeCell};

/// Empty spans are kept up to this, so that a heap that breathes does not go to the store each time.
const MAX_EMPTY_BYTES: usize = MIB;
/// A new span is cut into blocks this much at a time, so that only pages in use are touched.
const CARVE_BYTES: usize = 4 * KIB;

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
        let (size, capacity) = (CLASSES[class].size, CLASSES[class].capacity);
        // SAFETY: a span's list holds only its free blocks.
        let chain = span.free.take().map_or_else(|| carve(span, size, capacity), |head| unsafe { Block::new(head) });
        span.used.set(span.carved.get());
        if span.carved.get() == capacity {
            self.partial[class].with(SpanQueue::pop_front);
        }
        Some(chain)
    }

    #[inline]
    pub fn return_block(&self, class: usize, span: &'static Span, block: Block) {
        // SAFETY: a span's list holds only its free blocks.
        let head = span.free.replace(Some(block.into_pointer())).map(|head| unsafe { Block::new(head) });
        refuse_repeat(head, block);
        block.set_next(head);
        span.used.set(span.used.get() - CLASSES[class].size);
        if head.is_none() || span.used.get() == 0 {
            self.requeue(class, span);
        }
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
        span.free.set(None);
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

/// Chains the next few blocks of a span that were never used, in address order.
#[inline]
fn carve(span: &Span, size: u32, capacity: u32) -> Block {
    debug_assert!(span.carved.get() < capacity);
    let enough = capacity.min(span.carved.get() + CARVE_BYTES as u32);
    // SAFETY: the offset is that of a block in the span that has not been handed out.
    let block_at = |offset: u32| unsafe { Block::at(span.start() + offset as usize) };
    let first = block_at(span.carved.get());
    let mut last = first;
    let mut end = span.carved.get() + size;
    while end < enough {
        // SAFETY: as above.
        let next = unsafe { Block::at(last.address() + size as usize) };
        last.set_next(Some(next));
        (last, end) = (next, end + size);
    }
    last.set_next(None);
    span.carved.set(end);
    first
}
