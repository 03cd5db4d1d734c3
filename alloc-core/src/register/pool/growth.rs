//! Adding chunks to a pool and removing them. All but `take_when_short` run under its growth mutex.

use crate::os::{Error, Limit, SLICE};
use crate::register::memory::chunks::{
    Block, Chunk, ChunkList, MAX_CHUNK, Member, Pool, Setup, Shape, Source, Stock, UNIT,
};
use crate::register::ops::{Permit, do_due, owners};
use crate::register::policy::budget;
use crate::register::state::{self, Registry};
use crate::register::types::Device;

impl Pool {
    /// A block and the shape that it has, for a request that the stock could not serve.
    #[cold]
    pub(super) fn take_when_short(&'static self, length: usize, shape: Shape) -> Result<(Block, Shape), Error> {
        let (_mutex, setup) = self.lock_growth()?;
        let tightest = Shape::tightest(length, shape);
        let take =
            |stock: &mut Stock| [shape, tightest].into_iter().find_map(|shape| Some((stock.take(shape)?, shape)));
        if let Some(found) = self.with_all_free_blocks(take) {
            return Ok(found);
        }
        let grown = self.grow(setup, tightest);
        self.with_stock(|stock| match grown {
            Ok(chunk) => {
                stock.add(chunk);
                Ok(take(stock).expect("a new chunk has room"))
            }
            // Blocks may have come back meanwhile.
            Err(error) => take(stock).ok_or(error),
        })
    }

    /// Runs `work` once the stock has every block that it can have back.
    pub(super) fn with_all_free_blocks<T>(&self, work: impl FnOnce(&mut Stock) -> T) -> T {
        if self.waiting_bytes(&state::lock()) > 0 {
            for member in self.members.iter() {
                state::lock().retry_delayed(member.domain);
                member.drain();
            }
            do_due(Permit::ALL_BACKENDS.waiting());
        }
        self.with_recalled_stock(work)
    }

    pub(super) fn total_bytes(&self) -> usize {
        self.with_stock(|stock| stock.total_bytes)
    }

    /// Grows until it has this many bytes, in as few chunks as its domains allow.
    pub(super) fn fill(&'static self, source: Source, bytes: usize) -> Result<(), Error> {
        while let missing @ 1.. = bytes.saturating_sub(self.total_bytes()) {
            let chunk = self.new_chunk(source, missing.min(self.longest_chunk(source, UNIT)?), UNIT)?;
            self.with_stock(|stock| stock.add(chunk));
        }
        Ok(())
    }

    /// A chunk that has room for a large block. It doubles the pool, as far as the limits allow.
    fn grow(&'static self, setup: Setup, shape: Shape) -> Result<&'static Chunk, Error> {
        let Setup { initial_bytes, max_bytes, source } = setup;
        let (needed, cap) = (shape.run_length.next_multiple_of(source.grain()), source.round_down(max_bytes));
        let is_full = source.is_full(max_bytes);
        let longest = if needed > cap { Err(is_full) } else { self.longest_chunk(source, needed) }?;
        // Empty chunks that are each too short give way to one that is not. In an adopted range any may be in the way.
        let in_the_way = self.with_stock(|stock| {
            let excess = needed.saturating_sub(cap - stock.total_bytes);
            let bytes = if matches!(source, Source::Adopted(_)) { usize::MAX } else { excess };
            (excess <= stock.empty_bytes()).then(|| stock.withdraw_empty(bytes))
        });
        // A loose lease keeps its chunk, though not its block.
        let unless_leased = |error: Error| if error == Self::LEASED { is_full } else { error };
        self.remove_chunks(source, in_the_way.ok_or(is_full)?, Motive::Replace).map_err(unless_leased)?;
        let total = self.total_bytes();
        let affordable = self.least(|registry, member| budget::window_cap(registry, member.domain));
        let ample = source.round_down(total.max(initial_bytes).min(affordable).max(SLICE));
        let mut length = ample.min(longest).min(cap - total).max(needed);
        loop {
            match self.new_chunk(source, length, shape.alignment) {
                Err(error) if error.limit().is_some() && length > needed => {
                    length = (length / 2 / needed).max(1) * needed
                }
                outcome => return outcome,
            }
        }
    }

    /// The tightest of its domains' limits.
    fn least(&self, limit: impl Fn(&Registry, Member) -> usize) -> usize {
        let registry = state::lock();
        self.members.iter().map(|member| limit(&registry, member)).fold(MAX_CHUNK, usize::min)
    }

    fn longest_chunk(&self, source: Source, needed: usize) -> Result<usize, Error> {
        let longest = self.least(|registry, member| member.domain.setup(registry).device.max_region_length);
        let cause = "the pool needs a region that is longer than the domain's max_region_length of {} bytes";
        let too_long = Error::new(libc::EMSGSIZE, cause).with(longest).met(Limit::RegionLength);
        Some(source.round_down(longest)).filter(|&longest| needed <= longest).ok_or(too_long)
    }

    /// It is registered in every domain, or in none.
    fn new_chunk(&'static self, source: Source, length: usize, alignment: usize) -> Result<&'static Chunk, Error> {
        let chunk = source.take(self, length, alignment)?;
        chunk.register().map(|()| chunk).inspect_err(|_| dissolve(source, chunk, Motive::Replace))
    }

    /// Deregisters and ends chunks that were withdrawn. Those that fail go back into the stock.
    pub(super) fn remove_chunks(&self, source: Source, chunks: ChunkList, motive: Motive) -> Result<(), Error> {
        let remove = |chunk: &'static Chunk| {
            owners::ask_if_awaited(chunk.extent());
            match chunk.deregister() {
                Ok(()) => {}
                Err(Device::NOT_YET) if motive != Motive::Close => {}
                Err(error) => {
                    self.with_stock(|stock| stock.add(chunk));
                    return Err(error);
                }
            }
            dissolve(source, chunk, motive);
            Ok(())
        };
        chunks.into_iter().map(remove).fold(Ok(()), Result::and)
    }
}

/// Why chunks are removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Motive {
    /// Others are about to take their place.
    Replace,
    /// Their pages go back to the system.
    Trim,
    /// Their keys must be dead, so a deregistration that is delayed is not left to the domain. A file keeps their
    /// pages, for the other processes that map it.
    Close,
}

/// Ends a chunk that has no block. Its memory waits for any region that it still has.
pub(super) fn dissolve(source: Source, chunk: &'static Chunk, motive: Motive) {
    let (pool, mut registry) = (chunk.pool(), state::lock());
    pool.members.iter().for_each(|member| chunk.retire_in(&mut registry, member));
    source.give_back(&mut registry, chunk, motive);
    drop(registry);
    pool.members.iter().for_each(Member::drain);
}
