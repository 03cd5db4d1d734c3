//! The holds on a span of small blocks: two bits for each block.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// The most blocks that a span has.
pub const MAX_BLOCKS: usize = 4096;

/// Relaxed: a block's bit is set before its `free`, or changed under the holder's lock.
pub struct BlockSet([AtomicU64; MAX_BLOCKS / 64]);

impl Default for BlockSet {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }
}

impl BlockSet {
    #[inline]
    fn place(&self, block: usize) -> (&AtomicU64, u64) {
        (&self.0[block % MAX_BLOCKS / 64], 1 << (block % 64))
    }

    #[inline]
    pub fn contains(&self, block: usize) -> bool {
        let (word, bit) = self.place(block);
        word.load(Relaxed) & bit != 0
    }

    /// Writes nothing if the block is there already.
    #[inline]
    pub fn insert(&self, block: usize) {
        let (word, bit) = self.place(block);
        if word.load(Relaxed) & bit == 0 {
            word.fetch_or(bit, Relaxed);
        }
    }

    pub fn remove(&self, block: usize) {
        let (word, bit) = self.place(block);
        word.fetch_and(!bit, Relaxed);
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| word.load(Relaxed) == 0)
    }

    pub(super) fn clear(&self) {
        self.0.iter().for_each(|word| word.store(0, Relaxed));
    }
}

#[derive(Default)]
pub struct HoldTable {
    /// Blocks whose `free` goes to the holder. That of every stray does too.
    pub held: BlockSet,
    /// Blocks that were freed, and that the holder has not let go. They are also in `held`.
    pub waiting: BlockSet,
}
