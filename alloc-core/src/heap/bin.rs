//! A thread's stack of free blocks of one class: all that the fast paths touch.

use super::block::Block;
use crate::os::text;
use core::cell::Cell;
use core::sync::atomic::AtomicIsize;
use core::sync::atomic::Ordering::Relaxed;

#[repr(C)]
pub struct Bin {
    head: Cell<Option<Block>>,
    /// How many more blocks it takes. Only the owner writes it, with plain loads and stores; it is
    /// atomic, and relaxed, because statistics read it.
    room: AtomicIsize,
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

    pub fn room(&self) -> isize {
        self.room.load(Relaxed)
    }

    /// Swaps the contents for another chain, and returns the old chain.
    #[inline]
    pub fn replace(&self, chain: Option<Block>, room: isize) -> Option<Block> {
        self.room.store(room, Relaxed);
        self.head.replace(chain)
    }
}

/// Stops the program if `block` is about to be put on a chain that starts with it.
#[inline(always)]
pub fn refuse_repeat(head: Option<Block>, block: Block) {
    if Block::address_of(head) == block.address() {
        text::misuse(block.address(), "double free");
    }
}
