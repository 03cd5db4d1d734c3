//! Opening, growing and closing a pool: everything that calls the backend.

use super::chunk::{Block, Chunk};
use super::shape::{MAX_CHUNK, Shape, UNIT};
use super::stock::{ChunkList, Stock};
use super::{Caches, Pool, PoolOptions, Setup};
use crate::os::{Error, Extent, Limit, Lock, MIB, SLICE, TurnGuard, barrier, meta};
use crate::register::acquire::{Mode, Request};
use crate::register::drain::{self, Permit};
use crate::register::place::Place;
use crate::register::region::Stage;
use crate::register::registry::{self, Registry, SHARED};
use crate::register::{Domain, freed, in_backend_call};
use crate::span::{Span, State, map, store};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

const DEFAULT_INITIAL_BYTES: usize = 2 * MIB;
const LEASED: Error = Error::new(libc::EBUSY, "the pool still has a lease");

impl Pool {
    /// Opens a pool, and registers its first memory. The domain cannot close before it.
    pub fn open(domain: &'static Domain, options: &PoolOptions) -> Result<&'static Pool, Error> {
        let max_bytes = if options.max_bytes == 0 { usize::MAX } else { options.max_bytes };
        if max_bytes < options.initial_bytes.max(UNIT) {
            let cause = "the pool's max_bytes of {} is less than its initial_bytes, or than 4096";
            return Err(Error::new(libc::EINVAL, cause).with(max_bytes));
        }
        let initial_bytes = if options.initial_bytes == 0 { DEFAULT_INITIAL_BYTES } else { options.initial_bytes };
        let initial_bytes = Shape::of(initial_bytes, UNIT).map(|_| initial_bytes.next_multiple_of(UNIT))?;
        let setup = Setup { domain, access: options.access, max_bytes };
        let pool = Self::claim_record(setup)?;
        let fill = || {
            let (_turn, _) = pool.take_turn()?;
            let mut missing = initial_bytes.min(whole_units(max_bytes));
            while missing > 0 {
                let length = missing.min(setup.longest_chunk(UNIT)?);
                let chunk = pool.new_chunk(setup, length, UNIT)?;
                pool.with_stock(|stock| stock.add(chunk));
                missing -= length;
            }
            Ok(pool)
        };
        fill().inspect_err(|_| pool.abandon(setup))
    }

    fn claim_record(setup: Setup) -> Result<&'static Pool, Error> {
        loop {
            let registry = registry::lock();
            setup.domain.check_open(&registry)?;
            if let Some(pool) = registry.pools().find(|pool| pool.setup.get(&registry).is_none()) {
                pool.setup.set(&registry, Some(setup));
                return Ok(pool);
            }
            drop(registry);
            let (lent_bytes, is_inherited, turn, setup, waiting_bytes, older) = Default::default();
            let (caches, stock) = (Caches::new(), Lock::new(Stock::new()));
            let pool = Pool { caches, stock, lent_bytes, is_inherited, turn, setup, waiting_bytes, older };
            let pool = meta::leak(pool).ok_or(Error::NO_MEMORY)?;
            let mut registry = registry::lock();
            let older = registry.pools.newest.replace(pool);
            pool.older.set(&registry, older);
        }
    }

    /// Undoes an opening that failed. Nobody can close it later, so its regions leave as any other does.
    fn abandon(&self, setup: Setup) {
        for chunk in self.with_stock(|stock| stock.withdraw_empty(usize::MAX)) {
            let mut registry = registry::lock();
            registry.retire(chunk.region());
            registry.dissolve(chunk);
        }
        self.setup.set(&registry::lock(), None);
        drain::tidy(Permit::Only(setup.domain));
    }

    /// After a failure it stays open. After a success its record may become another pool.
    pub fn close(&'static self) -> Result<(), Error> {
        let (turn, setup) = self.take_turn()?;
        let withdraw = |stock: &mut Stock| (stock.lent_bytes == 0).then(|| stock.withdraw_empty(usize::MAX));
        let chunks = self.with_all_free_blocks(setup, withdraw).ok_or_else(|| {
            let cause = "the pool still has {} bytes in blocks that are in use, or freed under a lease";
            Error::new(libc::EBUSY, cause).with(self.lent_bytes.load(Relaxed))
        })?;
        self.remove_chunks(setup, chunks)?;
        self.setup.set(&registry::lock(), None);
        drop(turn);
        setup.domain.close_if_abandoned();
        Ok(())
    }

    fn take_turn(&self) -> Result<(TurnGuard<'_>, Setup), Error> {
        self.check_not_inherited()?;
        // The pool's turn may be with a thread that waits for this very backend call to end.
        let turn = (!in_backend_call()).then(|| self.turn.take()).flatten();
        let turn = turn.ok_or(Error::new(libc::EDEADLK, "a backend callback cannot open, grow or close a pool"))?;
        Ok((turn, self.setup.get(&registry::lock()).ok_or(Error::new(libc::EINVAL, "the pool is closed"))?))
    }

    /// Runs `work` once the stock has every block that it can have back.
    fn with_all_free_blocks<T>(&self, setup: Setup, work: impl FnOnce(&mut Stock) -> T) -> T {
        if self.waiting_bytes.get(&registry::lock()) > 0 {
            drain::settle_fully(Permit::Only(setup.domain));
            drain::settle_fully(Permit::Everyone);
        }
        self.caches.recall(|caches| {
            self.with_stock(|stock| {
                caches.empty_into(stock);
                work(stock)
            })
        })
    }

    /// A block and the shape that it has, for a request that the stock could not serve.
    #[cold]
    pub(super) fn take_when_short(&'static self, length: usize, shape: Shape) -> Result<(Block, Shape), Error> {
        let (_turn, setup) = self.take_turn()?;
        let tightest = Shape::tightest(length, shape);
        let take =
            |stock: &mut Stock| [shape, tightest].into_iter().find_map(|shape| Some((stock.take(shape)?, shape)));
        if let Some(found) = self.with_all_free_blocks(setup, take) {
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

    /// A chunk that has room for a large block. It doubles the pool, as far as the limits allow.
    fn grow(&'static self, setup: Setup, shape: Shape) -> Result<&'static Chunk, Error> {
        let (needed, cap) = (shape.run_length, whole_units(setup.max_bytes));
        let is_full = Error::new(libc::ENOMEM, "the pool's max_bytes of {} has no room for the block");
        let is_full = is_full.with(setup.max_bytes).met(Limit::PoolBytes);
        let longest = if needed > cap { Err(is_full) } else { setup.longest_chunk(needed) }?;
        // Empty chunks that are each too short give way to one that is not.
        let in_the_way = self.with_stock(|stock| {
            let excess = needed.saturating_sub(cap - stock.total_bytes);
            (excess <= stock.empty_bytes()).then(|| stock.withdraw_empty(excess))
        });
        // A loose lease keeps its chunk, though not its block.
        let unless_leased = |error: Error| if error == LEASED { is_full } else { error };
        self.remove_chunks(setup, in_the_way.ok_or(is_full)?).map_err(unless_leased)?;
        let total = self.with_stock(|stock| stock.total_bytes);
        let ample = total.min(whole_units(registry::lock().window_cap(setup.domain))).max(SLICE);
        let mut length = ample.min(longest).min(cap - total).max(needed);
        loop {
            match self.new_chunk(setup, length, shape.alignment) {
                Err(error) if error.limit().is_some() && length > needed => {
                    length = (length / 2 / needed).max(1) * needed
                }
                outcome => return outcome,
            }
        }
    }

    fn new_chunk(&'static self, setup: Setup, length: usize, alignment: usize) -> Result<&'static Chunk, Error> {
        let taken = crate::heap::take_for_pool(length.next_multiple_of(SLICE), alignment.max(SLICE));
        let store::Taken { span, dirty, .. } = taken.ok_or(Error::NO_MEMORY)?;
        let range = Extent::at(span.start(), length);
        if setup.access.is_remote() {
            // A peer must not read what the heap had here.
            // SAFETY: the span is mapped, and is ours.
            unsafe { dirty.as_ptr().write_bytes(0, dirty.len()) };
        }
        let spare = registry::lock().take_spare_chunk(length);
        let chunk = spare.or_else(|| Chunk::new(length.next_power_of_two()));
        let register = || {
            let (chunk, record) =
                chunk.and_then(|chunk| Some((chunk, SHARED.records.take()?))).ok_or(Error::NO_MEMORY)?;
            setup.domain.hints.prepare(range);
            let request = Request { range, place: Place::NewChunk, access: setup.access, mode: Mode::default() };
            // SAFETY: it came from the slab, and no lease has it.
            let lease =
                setup.domain.register(&request, record).inspect_err(|_| unsafe { SHARED.records.put(record) })?;
            chunk.attach(span, self, lease.region().expect("the lease is not empty"));
            lease.release();
            Ok(chunk)
        };
        register().inspect_err(|_| {
            let mut registry = registry::lock();
            chunk.inspect(|chunk| registry.put_spare_chunk(chunk));
            registry.give_back(span);
            drop(registry);
            drain::tidy(Permit::Nobody);
        })
    }

    /// Deregisters chunks that were withdrawn. From the first failure on, they go back into the stock.
    fn remove_chunks(&self, setup: Setup, mut chunks: ChunkList) -> Result<(), Error> {
        if chunks.is_empty() {
            return Ok(());
        }
        chunks.iter().for_each(|chunk| freed::ask_owners_if_awaited(chunk.extent()));
        let outcome = setup.domain.in_turn(|_| {
            while let Some(chunk) = chunks.pop_front() {
                deregister(setup.domain, chunk).inspect_err(|_| chunks.push_front(chunk))?;
            }
            Ok(())
        });
        self.with_stock(|stock| chunks.into_iter().for_each(|chunk| stock.add(chunk)));
        outcome
    }
}

/// In the domain's turn. The chunk has no block, so nothing can lease its region meanwhile.
fn deregister(domain: &Domain, chunk: &'static Chunk) -> Result<(), Error> {
    let (registry, region) = (registry::lock(), chunk.region());
    if registry.lease_count(region) > 0 {
        return Err(LEASED);
    }
    let (mut registry, outcome) = drain::deregister(registry, domain, region);
    outcome.inspect_err(|_| registry.move_to(region, Stage::Active))?;
    registry.retire(region);
    drop(registry);
    // As in a drain, a hit that is mistaken about the region must show before its record is reused.
    barrier::heavy();
    let mut registry = registry::lock();
    registry.dissolve(chunk);
    registry.forget(region);
    Ok(())
}

fn whole_units(bytes: usize) -> usize {
    bytes / UNIT * UNIT
}

impl Setup {
    fn longest_chunk(&self, needed: usize) -> Result<usize, Error> {
        let longest = self.domain.setup.get(&registry::lock()).device.max_region_length;
        let cause = "the pool needs a region that is longer than the domain's max_region_length of {} bytes";
        let too_long = Error::new(libc::EMSGSIZE, cause).with(longest).met(Limit::RegionLength);
        Some(whole_units(longest.min(MAX_CHUNK))).filter(|&longest| needed <= longest).ok_or(too_long)
    }
}

impl Registry {
    /// Ends a chunk that has no block, and whose region is retired.
    fn dissolve(&mut self, chunk: &'static Chunk) {
        let span = map::span_at(chunk.extent().start).expect("a chunk has a span");
        span.pool.store(ptr::null_mut(), Relaxed);
        self.put_spare_chunk(chunk);
        self.give_back(span);
    }

    /// Frees a pool span as a large block, which waits for whatever regions lie over it.
    fn give_back(&mut self, span: &'static Span) {
        let (extent, store) = (span.extent(), store::lock());
        span.set_state(State::Waiting);
        drop(store);
        self.waiting_bytes += extent.len();
        self.reconsider(extent);
    }

    fn put_spare_chunk(&mut self, chunk: &'static Chunk) {
        let next = self.pools.spare_chunks.replace(chunk);
        chunk.next_spare.set(self, next);
    }

    fn take_spare_chunk(&mut self, length: usize) -> Option<&'static Chunk> {
        let (mut before, mut chunk) = (None::<&Chunk>, self.pools.spare_chunks?);
        while chunk.capacity() != length.next_power_of_two() {
            (before, chunk) = (Some(chunk), chunk.next_spare.get(self)?);
        }
        match before {
            Some(before) => before.next_spare.set(self, chunk.next_spare.get(self)),
            None => self.pools.spare_chunks = chunk.next_spare.get(self),
        }
        Some(chunk)
    }
}
