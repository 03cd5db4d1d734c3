//! A pool's block that was ever acquired is *held*: once it is freed, it waits until nothing lies over it.

use super::index::chunks_over;
use super::{Block, Mark};
use crate::os::Extent;
use crate::register::state::Registry;

/// Holds the pool blocks under a range that is not within one block.
pub fn hold_blocks(registry: &Registry, range: Extent) {
    let mut next_chunk = chunks_over(range);
    while let Some(chunk) = next_chunk(registry) {
        chunk.blocks_in(range).for_each(Block::hold);
    }
}

impl Block {
    /// For a held block that has just been freed.
    pub fn begin_waiting(self, registry: &mut Registry) {
        self.set_mark(self.mark().waiting());
        *self.chunk.pool().waiting_bytes.get_mut(registry) += self.extent().len();
    }
}

/// Restocks the waiting pool blocks in a range that `may_go` lets go, and returns their bytes.
pub fn restock_waiting(registry: &mut Registry, range: Extent, may_go: impl Fn(&Registry, Extent) -> bool) -> usize {
    let (mut next_chunk, mut restocked) = (chunks_over(range), 0);
    while let Some(chunk) = next_chunk(registry) {
        let (pool, before) = (chunk.pool(), restocked);
        let blocks = (pool.waiting_bytes(registry) > 0).then(|| chunk.blocks_in(range)).into_iter().flatten();
        for block in blocks.filter(|block| block.mark().is_waiting() && may_go(registry, block.extent())) {
            let class = block.mark().class();
            restocked += block.extent().len();
            block.set_mark(Mark::NONE);
            pool.with_stock(|stock| stock.give(block, class));
        }
        *pool.waiting_bytes.get_mut(registry) -= restocked - before;
    }
    restocked
}
