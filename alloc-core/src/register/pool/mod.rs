//! Pools: memory that a domain registers once, and that is handed out with its keys.
//!
//! A pool is a few [`Chunk`]s, each a heap span with one region. Its [`Stock`] cuts them into
//! blocks, and each thread keeps some of those in a cache. A peer may write anywhere in a
//! chunk, so all that is known about a block lies in metadata.
//!
//! A pool's lock nests inside the registry's. A forked child never takes it: there an inherited pool
//! hands nothing out, and takes nothing back.

mod cache;
mod chunk;
mod classes;
mod freeing;
mod growth;
mod shape;
mod stock;
mod units;

pub(super) use chunk::{Block, Chunk, block_in_use};
pub(super) use freeing::free;

use super::registry::{Locked, Registry};
use super::{Access, Domain, Keys};
use crate::os::{Error, Lock, Turn};
use cache::Caches;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use shape::Shape;
use stock::Stock;

/// `rdmalloc_pool_options`. Zero is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolOptions {
    pub access: Access,
    /// Registered at once: 2 MiB, or the cap if that is less.
    pub initial_bytes: usize,
    /// The cap on growth: none.
    pub max_bytes: usize,
}

/// What is fixed while a pool is open.
#[derive(Clone, Copy)]
struct Setup {
    domain: &'static Domain,
    access: Access,
    max_bytes: usize,
}

/// A record is never freed, so a thread that comes late finds a closed pool, or a new one.
#[repr(C)]
pub struct Pool {
    /// First, so that the line that every call reads is far from the lock.
    caches: Caches,
    stock: Lock<Stock>,
    /// The bytes that are out of the stock. Relaxed: it changes under the stock's lock.
    lent_bytes: AtomicUsize,
    /// Relaxed: it is set while the child has one thread.
    is_inherited: AtomicBool,
    /// The right to add and remove chunks. It comes before the domain's turn.
    turn: Turn,
    /// `None` while it is closed.
    setup: Locked<Option<Setup>>,
    /// In blocks that are freed and held back.
    waiting_bytes: Locked<usize>,
    older: Locked<Option<&'static Pool>>,
}

/// The registry's part.
pub(super) struct Pools {
    /// Closed pools stay in this list, for reuse.
    newest: Option<&'static Pool>,
    spare_chunks: Option<&'static Chunk>,
}

impl Pools {
    pub const EMPTY: Self = Self { newest: None, spare_chunks: None };
}

impl Pool {
    /// A block and its keys. `alignment` is a power of two, or zero for malloc's. The block goes back
    /// through [`heap::free`](crate::heap::free). The backend is called only if the pool must grow.
    #[inline(always)]
    pub fn allocate(&'static self, length: usize, alignment: usize) -> Result<(NonNull<u8>, Keys), Error> {
        self.try_allocate(length, alignment).map_or_else(|| self.allocate_slowly(length, alignment), Ok)
    }

    /// The fast path of [`allocate`](Self::allocate) alone.
    #[inline(always)]
    pub fn try_allocate(&self, length: usize, alignment: usize) -> Option<(NonNull<u8>, Keys)> {
        let class = shape::class_for(length, alignment)?;
        let block = self.caches.enter_own()?.pop(class)?;
        Some(block.hand_out(Some(class)))
    }

    #[inline(never)]
    fn allocate_slowly(&'static self, length: usize, alignment: usize) -> Result<(NonNull<u8>, Keys), Error> {
        let shape = Shape::of(length, alignment)?;
        self.check_not_inherited()?;
        let (block, shape) = match self.take_and_refill(shape) {
            Some(block) => (block, shape),
            None => self.take_when_short(length, shape)?,
        };
        Ok(block.hand_out(shape.class))
    }

    fn take_and_refill(&self, shape: Shape) -> Option<Block> {
        let cache = shape.class.and_then(|_| self.caches.own_or_new());
        self.with_stock(|stock| {
            let block = stock.take(shape)?;
            if let Some((cache, class)) = cache.zip(shape.class) {
                cache.refill(stock, class);
            }
            Some(block)
        })
    }

    fn with_stock<T>(&self, work: impl FnOnce(&mut Stock) -> T) -> T {
        let mut stock = self.stock.lock();
        let result = work(&mut stock);
        self.lent_bytes.store(stock.lent_bytes, Relaxed);
        result
    }

    /// The keys of any address in one of its blocks.
    pub fn keys(&self, address: *const u8) -> Result<Keys, Error> {
        self.check_not_inherited()?;
        let chunk = Chunk::at(address.addr()).filter(|chunk| ptr::eq(chunk.pool(), self));
        let block = chunk.and_then(|chunk| chunk.block_in_use(address.addr()));
        block.map(Block::keys).ok_or(Error::new(libc::ENOENT, "the address is in no block of this pool"))
    }

    fn check_not_inherited(&self) -> Result<(), Error> {
        match self.is_inherited.load(Relaxed) {
            true => Err(Error::new(libc::EPERM, "the pool belongs to the parent of this forked process")),
            false => Ok(()),
        }
    }
}

impl Registry {
    /// Every record, open or not.
    fn pools(&self) -> impl Iterator<Item = &'static Pool> {
        core::iter::successors(self.pools.newest, |pool| pool.older.get(self))
    }

    pub(super) fn has_pool(&self, domain: &Domain) -> bool {
        self.pools().filter_map(|pool| pool.setup.get(self)).any(|setup| ptr::eq(setup.domain, domain))
    }

    /// The bytes in blocks that the program has. Blocks that move meanwhile may be miscounted.
    pub(super) fn live_pool_bytes(&self) -> usize {
        let idle = |pool: &Pool| pool.caches.bytes() + pool.waiting_bytes.get(self);
        self.pools().map(|pool| pool.lent_bytes.load(Relaxed).saturating_sub(idle(pool))).sum()
    }

    /// In a forked child: the parent's pools are out of service, and out of the books.
    pub(super) fn disown_pools(&mut self) {
        for pool in self.pools() {
            pool.is_inherited.store(true, Relaxed);
            pool.caches.close_for_good();
        }
        self.waiting_bytes -= self.pools().map(|pool| pool.waiting_bytes.get(self)).sum::<usize>();
        self.pools.newest = None;
    }
}
