//! `free` of a pool's block. One that was ever acquired waits for its leases, and for the regions
//! that were made for it alone, as a heap block does.

use super::chunk::{Block, Chunk, Mark};
use super::classes::MAX_SMALL;
use crate::os::{Extent, errno, pages, text};
use crate::register::drain::{self, Permit};
use crate::register::freed;
use crate::register::intervals::Search;
use crate::register::region::Kind;
use crate::register::registry::{self, Registry};
use crate::span::Span;
use core::sync::atomic::Ordering::Relaxed;

/// Leaves `errno` as it was. The C ABI, which cannot unwind, lets `free` jump here.
pub extern "C" fn free(span: &'static Span, address: usize) {
    let Some(block) = Chunk::of(span).and_then(|chunk| chunk.block_starting_at(address)) else { misuse(address) };
    let mark = block.mark();
    if let Some(class) = mark.unheld_class() {
        block.set_mark(Mark::NONE);
        if block.chunk.pool().caches.enter_own().is_some_and(|visit| visit.push(class, block)) {
            return;
        }
    }
    free_slowly(block, mark, address);
}

#[cold]
fn misuse(address: usize) -> ! {
    match Chunk::at(address).and_then(|chunk| chunk.block_in_use(address)) {
        Some(_) => text::misuse(address, "free of a pointer into the middle of a block"),
        None => text::misuse(address, "double free"),
    }
}

#[inline(never)]
fn free_slowly(block: Block, mark: Mark, address: usize) {
    let pool = block.chunk.pool();
    if !mark.is_in_use() {
        misuse(address);
    }
    if pool.is_inherited.load(Relaxed) {
        return block.set_mark(Mark::NONE);
    }
    if mark.is_held() {
        return errno::preserved(|| free_held(block, mark));
    }
    block.set_mark(Mark::NONE);
    let cache = mark.class().and_then(|_| pool.caches.own_or_new());
    pool.with_stock(|stock| {
        if let Some((cache, class)) = cache.zip(mark.class()) {
            cache.spill(stock, class);
        }
        stock.give(block, mark.class());
    });
}

fn free_held(block: Block, mark: Mark) {
    let extent = block.extent();
    let mut registry = registry::lock();
    block.set_mark(mark.waiting());
    block.chunk.pool().waiting_bytes.update(&registry, |bytes| bytes + extent.len());
    let coverage = registry.revoke_over(extent);
    drop(freed::wait_or_let_go(registry, extent));
    if coverage.revoked && extent.len() > MAX_SMALL && !pages::is_called_back() {
        drain::settle(Permit::Everyone);
    }
}

impl Registry {
    fn next_chunk(&self, search: &mut Search) -> Option<&'static Chunk> {
        self.pools.newest?;
        let regions = core::iter::from_fn(|| self.regions.next(search));
        regions.filter(|region| region.kind.get(self) == Kind::Pool).find_map(|region| Chunk::at(region.extent().start))
    }

    /// Holds the pool blocks under a range that is not within one block.
    pub(in crate::register) fn hold_pool_blocks(&self, range: Extent) {
        let mut search = Search::new(range);
        while let Some(chunk) = self.next_chunk(&mut search) {
            chunk.blocks_in(range).for_each(Block::hold);
        }
    }

    /// Restocks the waiting pool blocks in a range that `may_go` lets go, and returns their bytes.
    pub(in crate::register) fn reconsider_pool_blocks(
        &self,
        range: Extent,
        mut may_go: impl FnMut(Extent) -> bool,
    ) -> usize {
        let (mut search, mut let_go) = (Search::new(range), 0);
        while let Some(chunk) = self.next_chunk(&mut search) {
            let pool = chunk.pool();
            let blocks = (pool.waiting_bytes.get(self) > 0).then(|| chunk.blocks_in(range)).into_iter().flatten();
            for block in blocks.filter(|block| block.mark().is_waiting() && may_go(block.extent())) {
                let (length, class) = (block.extent().len(), block.mark().class());
                block.set_mark(Mark::NONE);
                pool.with_stock(|stock| stock.give(block, class));
                pool.waiting_bytes.update(self, |bytes| bytes - length);
                let_go += length;
            }
        }
        let_go
    }
}
