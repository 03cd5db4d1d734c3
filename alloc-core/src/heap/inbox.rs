//! Where other threads leave a heap's blocks of one class.
//!
//! Any thread pushes a chain with one compare-and-swap, and the owner takes everything with one swap.
//! Nothing is ever popped singly, so there is no ABA problem.

use super::block::Block;
use crate::os::sync::AtomicUsize;
use crate::os::sync::Ordering::{Acquire, Relaxed, Release};

/// The address of the first block, or zero. Release and acquire hand the blocks' contents over.
#[derive(Default)]
pub struct Inbox(AtomicUsize);

fn chain_at(address: usize) -> Option<Block> {
    // SAFETY: only `push` stores an address, which is that of a free block.
    (address != 0).then(|| unsafe { Block::at(address) })
}

impl Inbox {
    /// Adds the chain from `first` to `last`.
    pub fn push(&self, first: Block, last: Block) {
        // Relaxed: the old head is only linked to, never read through.
        let _ = self.0.fetch_update(Release, Relaxed, |head| {
            super::bin::refuse_repeat(chain_at(head), first);
            last.set_next(chain_at(head));
            Some(first.address())
        });
    }

    /// Stops the program if the block is the last one that came in.
    pub fn refuse_repeat(&self, block: Block) {
        // Relaxed: the owner emptied the inbox before it handed the block out again.
        super::bin::refuse_repeat(chain_at(self.0.load(Relaxed)), block);
    }

    #[inline]
    pub fn take(&self) -> Option<Block> {
        // Relaxed: a chain that is missed now is found next time. Looking first keeps the line shared.
        if self.0.load(Relaxed) == 0 { None } else { chain_at(self.0.swap(0, Acquire)) }
    }
}
