//! Where other threads leave a heap's blocks of one class.
//!
//! Any thread pushes a chain with one compare-and-swap, and any takes everything with one swap.
//! Nothing is ever popped singly, so there is no ABA problem.

use super::bin::refuse_repeat;
use super::block::Block;
use crate::os::radix::ADDRESS_LIMIT;
use crate::os::sync::AtomicUsize;
use crate::os::sync::Ordering::{Acquire, Relaxed, Release};

/// The address of the first block, or zero, and above it the number of blocks, which stops at its maximum.
/// Release and acquire hand the blocks' contents over.
#[derive(Default)]
pub struct Inbox(AtomicUsize);

const MAX_COUNT: usize = usize::MAX / ADDRESS_LIMIT;

fn first_in(word: usize) -> Option<Block> {
    // SAFETY: only `push` stores an address, which is that of a free block.
    (word != 0).then(|| unsafe { Block::at(word % ADDRESS_LIMIT) })
}

impl Inbox {
    /// Adds the `count` blocks from `first` to `last`, and returns how many there are now.
    pub fn push(&self, first: Block, last: Block, count: usize) -> usize {
        let mut total = 0;
        // Relaxed: the old head is only linked to, never read through.
        let _ = self.0.fetch_update(Release, Relaxed, |word| {
            refuse_repeat(first_in(word), first);
            last.set_next(first_in(word));
            total = MAX_COUNT.min(word / ADDRESS_LIMIT + count);
            Some(total * ADDRESS_LIMIT + first.address())
        });
        total
    }

    /// Stops the program if the block is the last one that came in.
    pub fn refuse_repeat(&self, block: Block) {
        // Relaxed: the inbox was emptied before the block was handed out again.
        refuse_repeat(first_in(self.0.load(Relaxed)), block);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        // Relaxed: a chain that is missed now is found next time.
        self.0.load(Relaxed) == 0
    }

    /// Relaxed, as above.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.load(Relaxed) / ADDRESS_LIMIT
    }

    /// The first block, and how many there are.
    #[inline]
    pub fn take(&self) -> Option<(Block, usize)> {
        // Looking first keeps the line shared.
        let word = if self.is_empty() { 0 } else { self.0.swap(0, Acquire) };
        Some((first_in(word)?, word / ADDRESS_LIMIT))
    }
}
