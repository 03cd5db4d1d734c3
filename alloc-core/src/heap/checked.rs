//! The checked mode, `RDMALLOC_CHECK`.
//!
//! No thread gets a heap of its own then, so every call falls off its fast path and comes here, and
//! the fast paths need no test. A freed block waits in quarantine before it is reused. A small one is
//! filled with a pattern meanwhile, and bears a mark in its second word until it is handed out again.

use super::block::Block;
use super::tag::Tag;
use super::{large, usage};
use crate::os::order::{Rank, Ranked};
use crate::os::settings::CHECK;
use crate::os::{Extent, Isolated, Lock, MIB, fork, text};
use crate::span::{Span, State, map, recycle, store};

const PATTERN: u64 = 0xdfdf_dfdf_dfdf_dfdf;
/// The most that waits in each quarantine.
const MAX_BLOCKS: usize = 4096;
const MAX_BYTES: usize = 64 * MIB;

/// A ring of freed blocks, oldest first.
struct Quarantine {
    blocks: [Extent; MAX_BLOCKS],
    oldest: usize,
    count: usize,
    bytes: usize,
}

impl Ranked for Quarantine {
    const RANK: Rank = Rank::Quarantine;
}

impl Quarantine {
    /// Takes the oldest block out, if that is needed to make room for this many bytes.
    fn make_room(&mut self, bytes: usize) -> Option<Extent> {
        if self.count == 0 || (self.count < MAX_BLOCKS && self.bytes + bytes <= MAX_BYTES) {
            return None;
        }
        let block = self.blocks[self.oldest];
        (self.oldest, self.count, self.bytes) =
            ((self.oldest + 1) % MAX_BLOCKS, self.count - 1, self.bytes - block.len());
        Some(block)
    }

    fn add(&mut self, block: Extent) {
        self.blocks[(self.oldest + self.count) % MAX_BLOCKS] = block;
        (self.count, self.bytes) = (self.count + 1, self.bytes + block.len());
    }
}

/// They are apart because a large block's leaving may release pages, which a small `free` must not.
struct Quarantines {
    small: Lock<Quarantine>,
    large: Lock<Quarantine>,
}

static QUARANTINES: Isolated<Quarantines> = {
    const EMPTY: Quarantine = Quarantine { blocks: [Extent::at(0, 0); _], oldest: 0, count: 0, bytes: 0 };
    Isolated(Quarantines { small: Lock::new(EMPTY), large: Lock::new(EMPTY) })
};

#[inline]
pub fn is_on() -> bool {
    CHECK.is("on")
}

pub(super) fn across_fork(phase: fork::Phase) {
    if is_on() {
        QUARANTINES.small.across_fork(phase);
        QUARANTINES.large.across_fork(phase);
    }
}

/// Lets the oldest blocks go until `arrival` fits, and adds it. With none, lets all go.
fn rotate(quarantine: &Lock<Quarantine>, arrival: Option<Extent>, let_go: fn(Extent)) {
    loop {
        let mut ring = quarantine.lock();
        let Some(leaving) = ring.make_room(arrival.map_or(MAX_BYTES + 1, Extent::len)) else {
            return arrival.into_iter().for_each(|block| ring.add(block));
        };
        drop(ring);
        let_go(leaving);
    }
}

pub(super) fn flush() {
    if is_on() {
        rotate(&QUARANTINES.small, None, let_small_go);
        rotate(&QUARANTINES.large, None, let_large_go);
    }
}

fn mark_of(block: usize) -> *mut u64 {
    core::ptr::with_exposed_provenance_mut(block + size_of::<u64>())
}

fn freed_mark(block: usize) -> u64 {
    block as u64 ^ 0x9b1d_52a7_c3e8_f406
}

/// Marks a small block that is freed and that nothing holds.
pub(super) fn mark_freed(block: Block) {
    // SAFETY: a free block is the heap's, and has at least two words.
    unsafe { mark_of(block.address()).write(freed_mark(block.address())) }
}

fn is_marked_freed(block: usize) -> bool {
    // SAFETY: the block is mapped. Volatile, as a device or another thread may be writing one in use.
    unsafe { mark_of(block).read_volatile() == freed_mark(block) }
}

/// Checks a small block that has just left its bin, and the link that it left there.
pub(super) fn hand_out(block: Block) {
    let is_sibling = |next: Block| {
        let is_block = |span: &Span| span.block_at(next.address()).is_some_and(|found| found.start == next.address());
        Tag::at(next.address()).map(Tag::class) == Tag::at(block.address()).map(Tag::class)
            && map::span_at(next.address()).is_some_and(is_block)
    };
    if !block.next().is_none_or(is_sibling) {
        text::misuse(block.address(), "damaged free list: this block was written while it was free");
    }
    // SAFETY: as in `mark_freed`.
    unsafe { mark_of(block.address()).write(0) }
}

/// Stops the program unless `address` is a small block in use.
pub(super) fn check_small(span: &Span, address: usize) {
    if span.block_at(address).is_none_or(|block| block.start != address) {
        text::misuse(address, "free of a pointer into the middle of a block");
    }
    if is_marked_freed(address) {
        text::misuse(address, "double free");
    }
}

/// # Safety
/// The block is free, and nothing holds it.
unsafe fn words_of(block: Extent) -> &'static mut [u64] {
    // SAFETY: the caller's promise makes it the heap's alone.
    unsafe { core::slice::from_raw_parts_mut(block.as_ptr().cast(), block.len() / size_of::<u64>()) }
}

pub(super) fn free_small(block: Block, size: usize) {
    let extent = Extent::at(block.address(), size);
    // SAFETY: that is what a `Block` is.
    unsafe { words_of(extent) }.fill(PATTERN);
    mark_freed(block);
    usage::count_freed_elsewhere(size);
    rotate(&QUARANTINES.small, Some(extent), let_small_go);
}

fn let_small_go(block: Extent) {
    // A span that was lost in a fork has no tag, and perhaps no pages.
    let Some(tag) = Tag::at(block.start) else { return };
    // SAFETY: it was in quarantine.
    let (words, free) = unsafe { (words_of(block), Block::at(block.start)) };
    let expected = |index| if index == 1 { freed_mark(block.start) } else { PATTERN };
    if let Some(index) = words.iter().enumerate().position(|(index, &word)| word != expected(index)) {
        text::misuse(block.start + index * size_of::<u64>(), "this was written after its block's free");
    }
    tag.deliver(free, free, 1);
}

pub(super) fn free_large(span: &'static Span) {
    if span.is_held() || span.len() > MAX_BYTES {
        return large::free(span);
    }
    usage::count_large(-(span.payload().len() as isize));
    recycle::examine(span);
    let store = store::lock();
    span.set_state(State::InTransit);
    drop(store);
    rotate(&QUARANTINES.large, Some(span.extent()), let_large_go);
}

fn let_large_go(block: Extent) {
    let store = store::lock();
    let Some(span) = map::span_at(block.start).filter(|span| span.state() == State::InTransit) else { return };
    span.set_state(State::Large);
    drop(store);
    large::give_up(span);
}

/// Stops the program if an acquire's address is in heap memory that the program does not have.
pub fn refuse_freed(address: usize) {
    let Some(span) = map::span_at(address) else { return };
    let is_waiting = || span.holds().is_some_and(|holds| holds.waiting.contains(span.block_index(address)));
    let is_freed = match span.state() {
        State::Small => span.block_at(address).is_none_or(|block| is_waiting() || is_marked_freed(block.start)),
        State::Large | State::Pool | State::Lost => false,
        _ => true,
    };
    if is_freed {
        text::misuse(address, "acquire of memory that was freed");
    }
}
