//! `free` of a pool's block. One that was ever acquired waits for its leases, and for the regions
//! that were made for it alone, as a heap block does.

use crate::os::{errno, pages, text};
use crate::register::memory::chunks::{Block, Chunk, MAX_SMALL, Mark};
use crate::register::ops::{Permit, do_due, reuse};
use crate::register::state;
use crate::register::types::Kinds;
use crate::span::Span;

/// Leaves `errno` as it was. The C ABI, which cannot unwind, lets `free` jump here.
pub extern "C" fn free(span: &'static Span, address: usize) {
    let Some(block) = Chunk::of(span).and_then(|chunk| chunk.block_starting_at(address)) else { misuse(address) };
    let mark = block.mark();
    if !block.chunk.pool().try_free(block, mark) {
        free_slowly(block, mark, address);
    }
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
