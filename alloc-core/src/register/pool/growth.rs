//! Adding chunks to a pool and removing them. All but `take_when_short` run under its growth mutex.

use crate::os::{Error, Extent, Limit, SLICE};
use crate::register::memory::chunks::{Block, Chunk, ChunkList, MAX_CHUNK, Member, Pool, Setup, Shape, Stock, UNIT};
use crate::register::ops::{Permit, do_due, owners, reuse};
use crate::register::policy::budget;
use crate::register::state::{self, Registry};
use crate::register::types::Device;
use crate::span::{Span, State, store};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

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
            self.members.iter().for_each(Member::drain);
            do_due(Permit::ALL_BACKENDS.waiting());
        }
        self.with_recalled_stock(work)
    }

    pub(super) fn total_bytes(&self) -> usize {
        self.with_stock(|stock| stock.total_bytes)
    }

    /// Grows until it has this many bytes, in as few chunks as its domains allow.
    pub(super) fn fill(&'static self, bytes: usize) -> Result<(), Error> {
        while let missing @ 1.. = bytes.saturating_sub(self.total_bytes()) {
            let chunk = self.new_chunk(missing.min(self.longest_chunk(UNIT)?), UNIT)?;
            self.with_stock(|stock| stock.add(chunk));
        }
        Ok(())
    }

    /// A chunk that has room for a large block. It doubles the pool, as far as the limits allow.
    fn grow(&'static self, setup: Setup, shape: Shape) -> Result<&'static Chunk, Error> {
        let (needed, cap) = (shape.run_length, whole_units(setup.max_bytes));
        let is_full = Error::new(libc::ENOMEM, "the pool's max_bytes of {} has no room for the block");
        let is_full = is_full.with(setup.max_bytes).met(Limit::PoolBytes);
        let longest = if needed > cap { Err(is_full) } else { self.longest_chunk(needed) }?;
        // Empty chunks that are each too short give way to one that is not.
        let in_the_way = self.with_stock(|stock| {
            let excess = needed.saturating_sub(cap - stock.total_bytes);
            (excess <= stock.empty_bytes()).then(|| stock.withdraw_empty(excess))
        });
        // A loose lease keeps its chunk, though not its block.
        let unless_leased = |error: Error| if error == Self::LEASED { is_full } else { error };
        self.remove_chunks(in_the_way.ok_or(is_full)?, Motive::Replace).map_err(unless_leased)?;
        let total = self.total_bytes();
        let affordable = self.least(|registry, member| budget::window_cap(registry, member.domain));
        let ample = total.max(setup.initial_bytes).min(whole_units(affordable)).max(SLICE);
        let mut length = ample.min(longest).min(cap - total).max(needed);
        loop {
            match self.new_chunk(length, shape.alignment) {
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

    fn longest_chunk(&self, needed: usize) -> Result<usize, Error> {
        let longest = self.least(|registry, member| member.domain.setup(registry).device.max_region_length);
        let cause = "the pool needs a region that is longer than the domain's max_region_length of {} bytes";
        let too_long = Error::new(libc::EMSGSIZE, cause).with(longest).met(Limit::RegionLength);
        Some(whole_units(longest)).filter(|&longest| needed <= longest).ok_or(too_long)
    }

    /// It is registered in every domain, or in none.
    fn new_chunk(&'static self, length: usize, alignment: usize) -> Result<&'static Chunk, Error> {
        let chunk = Chunk::take_record(length).ok_or(Error::NO_MEMORY)?;
        let Some(store::Taken { span, dirty, .. }) =
            crate::heap::take_for_pool(length.next_multiple_of(SLICE), alignment.max(SLICE))
        else {
            chunk.put_record(&mut state::lock());
            return Err(Error::NO_MEMORY);
        };
        // A peer must not read what the heap had here, and a domain with remote rights may be attached later.
        // SAFETY: the span is mapped, and is ours.
        unsafe { dirty.as_ptr().write_bytes(0, dirty.len()) };
        chunk.begin(span, Extent::at(span.start(), length), self);
        chunk.register().map(|()| chunk).inspect_err(|_| dissolve(chunk))
    }

    /// Deregisters and ends chunks that were withdrawn. Those that fail go back into the stock.
    pub(super) fn remove_chunks(&self, chunks: ChunkList, motive: Motive) -> Result<(), Error> {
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
            chunk.span().update_history(|history| history.goes_back = motive == Motive::Trim);
            dissolve(chunk);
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
    /// Their keys must be dead, so a deregistration that is delayed is not left to the domain.
    Close,
}

pub(super) fn whole_units(bytes: usize) -> usize {
    bytes / UNIT * UNIT
}

/// Ends a chunk that has no block. Its memory waits for any region that it still has.
pub(super) fn dissolve(chunk: &'static Chunk) {
    let (pool, span, mut registry) = (chunk.pool(), chunk.span(), state::lock());
    pool.members.iter().for_each(|member| chunk.retire_in(&mut registry, member));
    span.pool.store(ptr::null_mut(), Relaxed);
    chunk.leave_index(&mut registry);
    chunk.put_record(&mut registry);
    give_back(&mut registry, span);
    drop(registry);
    pool.members.iter().for_each(Member::drain);
}

/// Frees a pool span as a large block, which waits for whatever regions lie over it.
fn give_back(registry: &mut Registry, span: &'static Span) {
    let (extent, store) = (span.extent(), store::lock());
    span.set_state(State::Waiting);
    drop(store);
    reuse::wait(registry, extent);
    reuse::reconsider(registry, extent);
}
