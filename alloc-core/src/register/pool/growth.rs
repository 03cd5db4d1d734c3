//! Opening, growing and closing a pool: everything that calls the backend.

use crate::os::{Error, Extent, Limit, MIB, MutexGuard, SLICE};
use crate::register::memory::chunks::{Block, Chunk, ChunkList, MAX_CHUNK, Pool, Setup, Shape, Stock, UNIT};
use crate::register::memory::{Place, Request};
use crate::register::ops::{Backend, NotDeregistered, Permit, do_due, owners, reuse};
use crate::register::policy::budget;
use crate::register::state::{self, Domain, Registry};
use crate::register::types::{Mode, PoolOptions, in_backend_call};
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
        let pool = Self::open_record(setup)?;
        let fill = || {
            let (_mutex, _) = pool.lock_growth()?;
            let mut missing = initial_bytes.min(whole_units(max_bytes));
            while missing > 0 {
                let length = missing.min(longest_chunk(setup.domain, UNIT)?);
                let chunk = pool.new_chunk(setup, length, UNIT)?;
                pool.with_stock(|stock| stock.add(chunk));
                missing -= length;
            }
            Ok(pool)
        };
        fill().inspect_err(|_| pool.discard(setup))
    }

    /// Undoes an opening that failed. Nobody can close it later, so its regions leave as any other does.
    fn discard(&self, setup: Setup) {
        for chunk in self.with_stock(|stock| stock.withdraw_empty(usize::MAX)) {
            dissolve(&mut state::lock(), chunk);
        }
        let mut registry = state::lock();
        let id = setup.domain.id(&registry);
        self.close_record(&mut registry);
        drop(registry);
        do_due(Permit::naming(id).releasing_pages());
    }

    /// After a failure it stays open. After a success its record may become another pool.
    pub fn close(&'static self) -> Result<(), Error> {
        let (mutex, setup) = self.lock_growth()?;
        let withdraw = |stock: &mut Stock| match stock.lent_bytes {
            0 => Ok(stock.withdraw_empty(usize::MAX)),
            bytes => {
                let cause = "the pool still has {} bytes in blocks that are in use, or freed under a lease";
                Err(Error::new(libc::EBUSY, cause).with(bytes))
            }
        };
        self.remove_chunks(setup, self.with_all_free_blocks(setup, withdraw)?)?;
        let mut registry = state::lock();
        let id = setup.domain.id(&registry);
        self.close_record(&mut registry);
        drop((registry, mutex));
        // An abandoned domain may have been waiting for this.
        do_due(Permit::through(id));
        Ok(())
    }

    fn lock_growth(&self) -> Result<(MutexGuard<'_>, Setup), Error> {
        self.check_not_inherited()?;
        // The mutex may be with a thread that waits for this very backend call to end.
        let mutex = (!in_backend_call()).then(|| self.growth_mutex.lock()).flatten();
        let mutex = mutex.ok_or(Error::new(libc::EDEADLK, "a backend callback cannot open, grow or close a pool"))?;
        Ok((mutex, self.setup(&state::lock()).ok_or(Error::new(libc::EINVAL, "the pool is closed"))?))
    }

    /// Runs `work` once the stock has every block that it can have back.
    fn with_all_free_blocks<T>(&self, setup: Setup, work: impl FnOnce(&mut Stock) -> T) -> T {
        let registry = state::lock();
        let (has_waiting, id) = (self.waiting_bytes(&registry) > 0, setup.domain.id(&registry));
        drop(registry);
        if has_waiting {
            do_due(Permit::naming(id).waiting());
            do_due(Permit::ALL_BACKENDS.waiting());
        }
        self.with_recalled_stock(work)
    }

    /// A block and the shape that it has, for a request that the stock could not serve.
    #[cold]
    pub(super) fn take_when_short(&'static self, length: usize, shape: Shape) -> Result<(Block, Shape), Error> {
        let (_mutex, setup) = self.lock_growth()?;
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
        let longest = if needed > cap { Err(is_full) } else { longest_chunk(setup.domain, needed) }?;
        // Empty chunks that are each too short give way to one that is not.
        let in_the_way = self.with_stock(|stock| {
            let excess = needed.saturating_sub(cap - stock.total_bytes);
            (excess <= stock.empty_bytes()).then(|| stock.withdraw_empty(excess))
        });
        // A loose lease keeps its chunk, though not its block.
        let unless_leased = |error: Error| if error == LEASED { is_full } else { error };
        self.remove_chunks(setup, in_the_way.ok_or(is_full)?).map_err(unless_leased)?;
        let total = self.with_stock(|stock| stock.total_bytes);
        let ample = total.min(whole_units(budget::window_cap(&state::lock(), setup.domain))).max(SLICE);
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
        let chunk = Chunk::take_record(length);
        let register = || {
            let chunk = chunk.ok_or(Error::NO_MEMORY)?;
            let request = Request { range, place: Place::NewChunk, access: setup.access, mode: Mode::default() };
            let lease = setup.domain.acquire_counted(request)?;
            chunk.attach(span, self, lease.region().expect("the lease is not empty"));
            lease.release();
            Ok(chunk)
        };
        register().inspect_err(|_| {
            let mut registry = state::lock();
            chunk.inspect(|chunk| chunk.put_record(&mut registry));
            give_back(&mut registry, span);
            drop(registry);
            do_due(Permit::NO_BACKEND.releasing_pages());
        })
    }

    /// Deregisters chunks that were withdrawn. From the first failure on, they go back into the stock.
    fn remove_chunks(&self, setup: Setup, mut chunks: ChunkList) -> Result<(), Error> {
        if chunks.is_empty() {
            return Ok(());
        }
        chunks.iter().for_each(|chunk| owners::ask_if_awaited(chunk.extent()));
        let outcome = setup.domain.with_backend(|backend| {
            while let Some(chunk) = chunks.pop_front() {
                deregister(backend, chunk).inspect_err(|_| chunks.push_front(chunk))?;
            }
            Ok(())
        });
        self.with_stock(|stock| chunks.into_iter().for_each(|chunk| stock.add(chunk)));
        outcome
    }
}

/// The chunk has no block, so no new lease can begin on its region.
fn deregister(backend: &Backend, chunk: &'static Chunk) -> Result<(), Error> {
    let mut registry = state::lock();
    registry.close_gate(chunk.region());
    backend.deregister(registry, chunk.region(), 0, |registry| dissolve(registry, chunk)).map_err(|reason| match reason
    {
        NotDeregistered::Leased => LEASED,
        NotDeregistered::Failed(error) => error,
    })
}

fn whole_units(bytes: usize) -> usize {
    bytes / UNIT * UNIT
}

fn longest_chunk(domain: &Domain, needed: usize) -> Result<usize, Error> {
    let longest = domain.setup(&state::lock()).device.max_region_length;
    let cause = "the pool needs a region that is longer than the domain's max_region_length of {} bytes";
    let too_long = Error::new(libc::EMSGSIZE, cause).with(longest).met(Limit::RegionLength);
    Some(whole_units(longest.min(MAX_CHUNK))).filter(|&longest| needed <= longest).ok_or(too_long)
}

/// Ends a chunk that has no block, and retires its region.
fn dissolve(registry: &mut Registry, chunk: &'static Chunk) {
    let span = map::span_at(chunk.extent().start).expect("a chunk has a span");
    registry.retire(chunk.region());
    span.pool.store(ptr::null_mut(), Relaxed);
    chunk.put_record(registry);
    give_back(registry, span);
}

/// Frees a pool span as a large block, which waits for whatever regions lie over it.
fn give_back(registry: &mut Registry, span: &'static Span) {
    let (extent, store) = (span.extent(), store::lock());
    span.set_state(State::Waiting);
    drop(store);
    reuse::wait(registry, extent);
    reuse::reconsider(registry, extent);
}
