//! The small spans that a thread heap owns, and the free blocks in them. All of it is under that heap's lock.

use super::block::{Block, Chain};
use super::classes::{CLASS_COUNT, CLASSES, Class};
use super::tag::Tag;
use crate::os::{Extent, SLICE, text};
use crate::span::{FreeBitmap, Span, SpanQueue, map};

/// All zeros is empty.
pub struct SpanLists {
    /// For each class, the spans that have a free or uncarved block. A full span is in no list.
    with_room: [SpanQueue; CLASS_COUNT],
    stocks: [Stock; CLASS_COUNT],
}

/// All the spans that the heap has of one class, full ones included.
#[derive(Clone, Copy)]
pub struct Stock {
    spans: u32,
    slices: u32,
    /// Uncarved ones count too.
    free_blocks: u32,
    /// The bytes of the blocks of every span that has been begun, round and round. It staggers the next span.
    bytes_begun: u32,
}

impl Stock {
    pub fn spans(self) -> usize {
        self.spans as usize
    }

    pub fn bytes(self) -> usize {
        self.slices as usize * SLICE
    }

    pub fn free_bytes(self, class: usize) -> usize {
        self.free_blocks as usize * CLASSES[class].size as usize
    }

    pub fn used_bytes(self, class: usize) -> usize {
        self.bytes() - self.free_bytes(class)
    }

    fn add(&mut self, span: &Span) {
        self.spans += 1;
        self.slices += (span.len() / SLICE) as u32;
        self.free_blocks += room_in(span);
    }

    fn remove(&mut self, span: &Span) {
        self.spans -= 1;
        self.slices -= (span.len() / SLICE) as u32;
        self.free_blocks -= room_in(span);
    }
}

fn room_in(span: &Span) -> u32 {
    (span.capacity.get() - span.used.get()).into()
}

/// A chain of blocks for a bin.
#[derive(Clone, Copy)]
pub struct Refill {
    pub first: Block,
    /// Whether they are all zeros, but for their links.
    pub is_zeroed: bool,
}

impl SpanLists {
    /// Takes at most `most` blocks from the first span that has any.
    #[inline]
    pub fn take_blocks(&mut self, class: usize, most: usize) -> Option<Refill> {
        let span = self.with_room[class].front().clone_pointer()?;
        let (layout, is_carved) = (&CLASSES[class], span.free_blocks.is_empty());
        let mut first = None;
        let chain = Chain::new(&mut first);
        let taken = if is_carved { carve(span, layout, chain) } else { gather(span, layout, most, chain) };
        span.used.set(span.used.get() + taken as u16);
        self.stocks[class].free_blocks -= taken as u32;
        if span.used.get() == span.capacity.get() {
            self.with_room[class].pop_front();
        }
        Some(Refill { first: first?, is_zeroed: is_carved && span.history.get().was_all_zeros })
    }

    /// Takes back the blocks at the start of a chain that lie in `span` and are no strays, and returns the rest. If that
    /// leaves the span with no block in use, it is in no list any more.
    #[inline(always)]
    pub fn return_blocks(
        &mut self,
        class: usize,
        span: &'static Span,
        first: Block,
        is_stray: impl Fn(Block) -> bool,
    ) -> Option<Block> {
        let (layout, payload) = (CLASSES[class], span.payload());
        let (mut block, mut used) = (first, span.used.get());
        let rest = loop {
            let next = block.next();
            if !span.free_blocks.insert(layout.number_at(block.address().wrapping_sub(payload.start))) {
                text::misuse(block.address(), "double free");
            }
            used -= 1;
            match next {
                Some(next) if next.address().wrapping_sub(payload.start) < payload.len() && !is_stray(next) => {
                    block = next
                }
                _ => break next,
            }
        };
        span.is_purged.set(false);
        self.lower_use(class, span, used);
        rest
    }

    #[inline(always)]
    fn lower_use(&mut self, class: usize, span: &'static Span, used: u16) {
        let was_full = span.used.get() == span.capacity.get();
        self.stocks[class].free_blocks += u32::from(span.used.replace(used) - used);
        if used == 0 {
            self.stocks[class].remove(span);
        }
        match (was_full, used == 0) {
            (true, false) => self.with_room[class].push_back(span),
            // SAFETY: a small span that is neither full nor empty is in this list.
            (false, true) => _ = unsafe { self.with_room[class].cursor_mut_from_ptr(span) }.remove(),
            _ => {}
        }
    }

    /// Judged by the span that will be used last.
    pub fn may_gain_by_purge(&self, class: usize) -> bool {
        self.last_with_room(class).is_some_and(|span| !span.is_purged.get())
    }

    /// Takes all the free blocks out of the first span that a purge may gain by, with no write to any of them. Each span
    /// that is passed over goes to the back, and counts against `looks`.
    pub fn take_to_purge(&mut self, class: usize, looks: &mut usize) -> Option<(&'static Span, FreeBitmap)> {
        let span = loop {
            *looks = looks.checked_sub(1)?;
            let span = self.with_room[class].pop_front()?;
            if span.holds().is_none() && !span.is_purged.replace(true) {
                break span;
            }
            self.with_room[class].push_back(span);
        };
        let (blocks, capacity) = (FreeBitmap::default(), span.capacity.get());
        blocks.absorb(&span.free_blocks);
        (span.carved.replace(capacity)..capacity).for_each(|number| _ = blocks.insert(number.into()));
        self.stocks[class].free_blocks -= u32::from(capacity - span.used.replace(capacity));
        Some((span, blocks))
    }

    /// As [`return_blocks`](Self::return_blocks), for blocks that are not to be written.
    pub fn return_unwritten(&mut self, class: usize, span: &'static Span, blocks: &FreeBitmap) {
        let count = blocks.count();
        if count > 0 {
            span.free_blocks.absorb(blocks);
            self.lower_use(class, span, span.used.get() - count as u16);
        }
    }

    pub fn next_span_length(&self, class: usize) -> usize {
        CLASSES[class].span_length(self.stocks[class].bytes())
    }

    /// Adds a span that has no block in use.
    pub fn add_empty(&mut self, span: &'static Span, tag: Tag) {
        self.lay_out(span, tag.class());
        span.free_blocks.clear();
        span.used.set(0);
        span.carved.set(0);
        // It is to be used first, even if another thread has just given an older one room.
        self.claim(span, tag).push_front(span);
    }

    pub fn last_with_room(&self, class: usize) -> Option<&'static Span> {
        self.with_room[class].back().clone_pointer()
    }

    /// Makes that one the first.
    pub fn rotate(&mut self, class: usize) {
        self.with_room[class].pop_back().inspect(|&span| self.with_room[class].push_front(span));
    }

    /// Gives the last span of `donor` to the class that `tag` names. All of its new blocks are free, but for `covered`.
    pub fn reclass_last(&mut self, donor: usize, tag: Tag, covered: &FreeBitmap) {
        let span = self.with_room[donor].pop_back().expect("the caller has looked at it");
        self.stocks[donor].remove(span);
        self.lay_out(span, tag.class());
        span.free_blocks.set_to_others(covered, span.capacity.get().into());
        span.used.set(covered.count() as u16);
        span.carved.set(span.capacity.get());
        self.claim(span, tag).push_front(span);
    }

    fn lay_out(&mut self, span: &Span, class: usize) {
        let (layout, begun) = (&CLASSES[class], &mut self.stocks[class].bytes_begun);
        let (size, offset) = (layout.size as usize, layout.first_offset(span.len(), *begun as usize));
        *begun = begun.wrapping_add((span.len() / size * size) as u32);
        span.capacity.set((span.len() / size) as u16);
        span.set_payload(Extent::at(span.start() + offset, span.len() / size * size));
        span.set_block_size(size);
        span.is_purged.set(false);
    }

    /// Makes a span this heap's, and returns the list for it.
    fn claim(&mut self, span: &'static Span, tag: Tag) -> &mut SpanQueue {
        map::set_tag(span, tag.raw());
        self.stocks[tag.class()].add(span);
        &mut self.with_room[tag.class()]
    }

    pub fn stock(&self, class: usize) -> Stock {
        self.stocks[class]
    }

    /// Takes over a few spans of another heap's, and says whether there were any. A heap that still has a thread keeps
    /// the span that it is using, and those that are mostly in use: its frees there would all become remote.
    pub fn take_over(&mut self, donor: &mut SpanLists, tag: Tag, has_thread: bool) -> bool {
        const LOOKS: usize = 16;
        let mut found = false;
        let mut cursor = donor.with_room[tag.class()].back_mut();
        for _ in 0..LOOKS {
            let Some(span) = cursor.get() else { break };
            if !has_thread || (span.used.get() <= span.capacity.get() / 2 && !cursor.peek_prev().is_null()) {
                let span = cursor.remove().expect("the cursor is at a span");
                self.claim(span, tag).push_back(span);
                donor.stocks[tag.class()].remove(span);
                found = true;
            }
            cursor.move_prev();
        }
        found
    }

    pub fn validate(&self, tag: Tag) {
        let (listed, stock) = (|| self.with_room[tag.class()].iter(), self.stocks[tag.class()]);
        assert_eq!(listed().map(room_in).sum::<u32>(), stock.free_blocks);
        assert!(listed().count() <= stock.spans() && listed().map(Span::len).sum::<usize>() <= stock.bytes());
        for span in listed() {
            let (layout, used) = (&CLASSES[tag.class()], span.used.get());
            assert!(Tag::at(span.start()) == Some(tag) && span.block_size() == layout.size as usize);
            assert!(0 < used && used < span.capacity.get(), "a listed span has {used} blocks in use");
            assert_eq!(usize::from(used) + span.free_blocks.count(), span.carved.get().into());
        }
    }
}

/// Chains the lowest free blocks of a span, and returns their number.
#[inline(always)]
fn gather(span: &Span, layout: &Class, most: usize, mut chain: Chain<'_>) -> usize {
    let (base, size) = (span.base(), layout.size as usize);
    // SAFETY: the bitmap has the numbers of free blocks.
    span.free_blocks.take_lowest(most, |number| chain.append(unsafe { Block::at(base + number * size) }))
}

/// Chains the next blocks of a span that were never used, and returns their number. It takes a page of them, so that
/// only pages that will be used are touched.
#[inline(always)]
fn carve(span: &Span, layout: &Class, mut chain: Chain<'_>) -> usize {
    let (base, size, from) = (span.base(), layout.size as usize, span.carved.get());
    debug_assert!(from < span.capacity.get());
    span.carved.set(span.capacity.get().min(from + layout.blocks_in_page));
    // SAFETY: these are the numbers of blocks that have not been handed out.
    (from..span.carved.get()).for_each(|number| chain.append(unsafe { Block::at(base + usize::from(number) * size) }));
    (span.carved.get() - from).into()
}
