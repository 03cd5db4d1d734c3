//! A thread's stack of free blocks of one class: all that the fast paths touch.

use super::block::Block;
use crate::os::text;
use core::cell::Cell;
use core::sync::atomic::AtomicIsize;
use core::sync::atomic::Ordering::Relaxed;

/// Only its thread writes it. The atomics are plain loads and stores, relaxed, and are there because statistics read them.
#[repr(C, align(32))]
pub struct Bin {
    head: Cell<Option<Block>>,
    /// How many more blocks it takes.
    room: AtomicIsize,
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
    swept_room: Cell<i16>,
}

impl Bin {
    #[inline(always)]
    pub fn pop(&self) -> Option<Block> {
        let block = self.head.get()?;
        self.head.set(block.next());
        self.room.store(self.room.load(Relaxed) + 1, Relaxed);
        Some(block)
    }

    /// False if the bin is full, or starts with this block.
    #[inline(always)]
    #[must_use]
    pub fn push(&self, block: Block) -> bool {
        let head = self.head.get();
        if Block::address_of(head) == block.address() {
            return false;
        }
        // The decrement is the test as well.
        let room = self.room.load(Relaxed) - 1;
        if room < 0 {
            return false;
        }
        self.room.store(room, Relaxed);
        block.set_next(head);
        self.head.set(Some(block));
        true
    }

    /// Stops the program if the block is the last one that was pushed.
    #[inline]
    pub fn refuse_repeat(&self, block: Block) {
        refuse_repeat(self.head.get(), block);
    }

    /// The blocks that have been allocated from it, less those that have been freed to it. Any thread may ask.
    pub fn net_blocks(&self) -> isize {
        self.balance.load(Relaxed) + self.room.load(Relaxed)
    }

    #[inline]
    pub fn add_to_balance(&self, blocks: isize) {
        self.balance.store(self.balance.load(Relaxed) + blocks, Relaxed);
    }

    /// Swaps the contents for another chain, and returns the old chain.
    #[inline]
    pub fn replace(&self, chain: Option<Block>) -> Option<Block> {
        let room = self.limit.get() as isize;
        self.add_to_balance(self.room.load(Relaxed) - room);
        self.room.store(room, Relaxed);
        self.head.replace(chain)
    }

    /// Whether the bin has blocks, and looks as it did when this was last asked.
    pub fn seems_unused(&self) -> bool {
        let room = self.room.load(Relaxed) as i16;
        self.swept_room.replace(room) == room && self.head.get().is_some()
    }
}

/// Stops the program if `block` is about to be put on a chain that starts with it.
#[inline(always)]
pub fn refuse_repeat(head: Option<Block>, block: Block) {
    if Block::address_of(head) == block.address() {
        text::misuse(block.address(), "double free");
    }
}
