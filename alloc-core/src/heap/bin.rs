//! A thread's stack of free blocks of one class: all that the fast paths touch.

use super::block::Block;
use crate::os::text;
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicIsize, AtomicU32};

/// The units of the two halves of [`Bin::counts`], and the bits that show that either has gone below zero.
const ROOM: u32 = 1;
const COUNTDOWN: u32 = 1 << 16;
const SIGNS: u32 = (ROOM | COUNTDOWN) << 15;

/// Only its thread writes it. The atomics are plain loads and stores, relaxed, and are there because statistics read them.
#[repr(C, align(32))]
pub struct Bin {
    head: Cell<Option<Block>>,
    /// How many more blocks it takes, its *room*, and how many more fast frees before the next look at the clock. They
    /// share a word, as a second counter would cost `free` a tenth of its time.
    counts: AtomicU32,
    /// What to add to the room to get the blocks that have been popped less those that have been pushed.
    balance: AtomicIsize,
    /// The room that it gets each time that it is filled or emptied.
    pub limit: Cell<u16>,
    /// Whether it has been filled since it last overflowed.
    pub was_refilled: Cell<bool>,
    /// How many spans of this class the heap has begun.
    pub spans_begun: Cell<u8>,
    /// For arrays: counts the times that it is filled or emptied, round and round.
    pub slow_paths: Cell<u8>,
    /// The room at the last sweep.
    swept_room: Cell<u16>,
}

impl Bin {
    #[inline(always)]
    pub fn pop(&self) -> Option<Block> {
        let block = self.head.get()?;
        self.head.set(block.next());
        self.counts.store(self.counts.load(Relaxed) + ROOM, Relaxed);
        debug_assert!(self.counts.load(Relaxed) & SIGNS == 0);
        Some(block)
    }

    /// False if the bin is full, or starts with this block.
    #[inline(always)]
    #[must_use]
    pub fn push(&self, block: Block) -> bool {
        self.push_for(block, ROOM)
    }

    /// The same, and false too if it is time to look at the clock.
    #[inline(always)]
    #[must_use]
    pub fn push_and_count_down(&self, block: Block) -> bool {
        self.push_for(block, ROOM + COUNTDOWN)
    }

    #[inline(always)]
    fn push_for(&self, block: Block, price: u32) -> bool {
        let (head, counts) = (self.head.get(), self.counts.load(Relaxed).wrapping_sub(price));
        if Block::address_of(head) == block.address() || counts & SIGNS != 0 {
            return false;
        }
        self.counts.store(counts, Relaxed);
        block.set_next(head);
        self.head.set(Some(block));
        true
    }

    /// Starts the countdown again if it has ended, and says whether it had.
    #[inline]
    pub fn rewind(&self, frees: u8) -> bool {
        let counts = self.counts.load(Relaxed);
        (counts < COUNTDOWN).then(|| self.counts.store(counts + u32::from(frees) * COUNTDOWN, Relaxed)).is_some()
    }

    #[inline]
    fn room(&self) -> u16 {
        self.counts.load(Relaxed) as u16
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head.get().is_none()
    }

    /// Stops the program if the block is the last one that was pushed.
    #[inline]
    pub fn refuse_repeat(&self, block: Block) {
        refuse_repeat(self.head.get(), block);
    }

    /// The blocks that have been allocated from it, less those that have been freed to it. Any thread may ask.
    pub fn net_blocks(&self) -> isize {
        self.balance.load(Relaxed) + self.room() as isize
    }

    #[inline]
    pub fn add_to_balance(&self, blocks: isize) {
        self.balance.store(self.balance.load(Relaxed) + blocks, Relaxed);
    }

    /// Swaps the contents for another chain, and returns the old chain.
    #[inline]
    pub fn replace(&self, chain: Option<Block>) -> Option<Block> {
        let (old, new) = (self.room(), self.limit.get());
        self.add_to_balance(old as isize - new as isize);
        self.counts.store(self.counts.load(Relaxed) - u32::from(old) + u32::from(new), Relaxed);
        self.head.replace(chain)
    }

    /// Whether the bin has blocks, and looks as it did when this was last asked.
    pub fn seems_unused(&self) -> bool {
        self.swept_room.replace(self.room()) == self.room() && !self.is_empty()
    }
}

/// Stops the program if `block` is about to be put on a chain that starts with it.
#[inline(always)]
pub fn refuse_repeat(head: Option<Block>, block: Block) {
    if Block::address_of(head) == block.address() {
        text::misuse(block.address(), "double free");
    }
}
