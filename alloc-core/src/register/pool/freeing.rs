//! `free` of a pool's block. One that was ever acquired waits for its leases, and for the regions
//! that were made for it alone, as a heap block does.

use crate::heap;
use crate::os::{errno, pages, text};
use crate::register::memory::chunks::{Block, Chunk, MAX_SMALL};
use crate::register::ops::{Permit, do_due, reuse};
use crate::register::state;
use crate::register::types::Kinds;
use crate::span::map::{self, PoolTag};

/// Leaves `errno` as it was. The C ABI, which cannot unwind, lets each of these jump to the next.
#[inline(never)]
pub extern "C" fn free(address: usize, tag: PoolTag) {
    if !try_cache(address, Chunk::of(tag)) {
        free_again(address, Chunk::of(tag));
    }
}

#[inline(always)]
fn try_cache(address: usize, chunk: &'static Chunk) -> bool {
    chunk.block_starting_at(address).is_some_and(|block| chunk.pool().try_free(block))
}

/// The thread may have used another pool last.
#[cold]
#[inline(never)]
extern "C" fn free_again(address: usize, chunk: &'static Chunk) {
    chunk.pool().switch_to();
    if !try_cache(address, chunk) {
        free_slowly(address);
    }
}

#[cold]
#[inline(never)]
extern "C" fn free_slowly(address: usize) {
    let chunk = Chunk::at(address);
    let Some(block) = chunk.and_then(|chunk| chunk.block_in_use(address)) else {
        // An adopted range may share a slice with anything.
        let is_ours = chunk.is_some() || map::span_at(address).is_some();
        return if is_ours { text::misuse(address, "double free") } else { heap::free_foreign(address) };
    };
    if block.extent().start != address {
        text::misuse(address, "free of a pointer into the middle of a block");
    }
    let (pool, mark) = (block.chunk.pool(), block.mark());
    if mark.is_held() && !pool.is_inherited() {
        errno::preserved(|| free_held(block))
    } else {
        pool.give_to_stock(block, mark)
    }
}

fn free_held(block: Block) {
    let (extent, mut registry) = (block.extent(), state::lock());
    block.begin_waiting(&mut registry);
    let revokes = registry.regions().present(extent).has(Kinds::REVOKED_BY_FREE);
    drop(reuse::wait_or_let_go(registry, extent));
    if revokes && extent.len() > MAX_SMALL && !pages::is_called_back() {
        do_due(Permit::ALL_BACKENDS);
    }
}
