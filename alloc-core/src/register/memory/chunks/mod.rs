//! A pool's memory, and its blocks' way in and out. Nothing here calls a backend.
//!
//! A pool is a few [`Chunk`]s from its [`Source`], each with one region in each of its domains. Its [`Stock`] cuts them
//! into blocks, and each thread keeps some of those in a cache. A peer may write anywhere in a chunk, and the CPU may be
//! unable to, so all that is known about a block lies in metadata.
//!
//! A pool's lock nests inside the registry's. A forked child never takes it: there an inherited pool
//! hands nothing out, and takes nothing back.

mod bin;
mod cache;
mod chunk;
mod classes;
mod held;
mod index;
mod members;
mod records;
mod shape;
mod source;
mod stock;
mod units;

pub use chunk::{Block, Chunk, Mark};
pub use classes::MAX_SMALL;
pub use held::{hold_blocks, restock_waiting};
pub use index::{any_over, block_in_use, unmap_leaving};
pub use members::Member;
pub use records::{Setup, disown, each_pool, live_bytes};
pub use shape::{MAX_CHUNK, Shape, UNIT};
pub use source::{PoolMemory, Source};
pub use stock::{ChunkList, Stock};

use crate::os::{Error, Lock, Mutex};
use crate::register::state::Locked;
use cache::Caches;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use members::Members;

/// A record is never freed, so a thread that comes late finds a closed pool, or a new one.
#[repr(C)]
pub struct Pool {
    /// First, so that its address is the pool's, which the fast paths have at hand.
    caches: Caches,
    stock: Lock<Stock>,
    /// The bytes that are out of the stock. Relaxed: it changes under the stock's lock.
    lent_bytes: AtomicUsize,
    /// Relaxed: it is set while the child has one thread.
    is_inherited: AtomicBool,
    pub(in crate::register) members: Members,
    /// Held to add or remove chunks and domains. It comes before their backend mutexes.
    pub(in crate::register) growth_mutex: Mutex,
    /// `None` while it is closed.
    setup: Locked<Option<Setup>>,
    /// In blocks that are freed and held back.
    waiting_bytes: Locked<usize>,
    older: Locked<Option<&'static Pool>>,
}

impl Pool {
    pub(in crate::register) const CLOSED: Error = Error::new(libc::EINVAL, "the pool is closed");

    /// The shortest way to a block, for a thread that keeps to one pool and asks for no more alignment than any has.
    #[inline(always)]
    pub fn try_allocate(&self, length: usize, alignment: usize) -> Option<Block> {
        shape::is_met_by_lines(alignment).then(|| self.take_cached(length, 0))?
    }

    /// Every other way that takes no lock.
    #[inline(always)]
    pub fn try_allocate_again(&self, length: usize, alignment: usize) -> Option<Block> {
        self.switch_to();
        self.take_cached(length, alignment)
    }

    #[inline(always)]
    pub(in crate::register) fn switch_to(&self) {
        self.caches.switch_to();
    }

    #[inline(always)]
    fn take_cached(&self, length: usize, alignment: usize) -> Option<Block> {
        let class = shape::class_for(length, alignment)?;
        let visit = self.caches.enter_own()?;
        let block = visit.pop(class)?;
        visit.note_handing_out(block, Mark::in_use(Some(class)));
        Some(block.hand_out(Some(class)))
    }

    /// Takes a freed block into the calling thread's cache, if it is small, nothing holds it and there is room.
    #[inline(always)]
    pub(in crate::register) fn try_free(&self, block: Block) -> bool {
        let mark = block.mark_cell();
        let Some(visit) = self.caches.enter_own() else { return false };
        let has_room = visit.push(visit.recognize(block, mark.get()), block);
        if has_room {
            // During the visit, as afterwards a recall may hand the block out again.
            mark.set(Mark::NONE);
        }
        has_room
    }

    /// A block from the stock. The thread's cache gets some more of its class.
    pub(in crate::register) fn take_from_stock(&self, shape: Shape) -> Option<Block> {
        let cache = shape.class.and_then(|_| self.caches.own_or_new());
        self.with_stock(|stock| {
            let block = stock.take(shape)?;
            if let Some((cache, class)) = cache.zip(shape.class) {
                cache.refill(stock, class);
            }
            Some(block)
        })
    }

    /// Takes back a block that nothing holds, and with it half of the thread's cache of its class.
    pub(in crate::register) fn give_to_stock(&self, block: Block, mark: Mark) {
        block.set_mark(Mark::NONE);
        if self.is_inherited() {
            return;
        }
        let cache = mark.class().and_then(|_| self.caches.own_or_new());
        self.with_stock(|stock| {
            if let Some((cache, class)) = cache.zip(mark.class()) {
                cache.spill(stock, class);
            }
            stock.give(block, mark.class());
        });
    }

    pub(in crate::register) fn with_stock<T>(&self, work: impl FnOnce(&mut Stock) -> T) -> T {
        let mut stock = self.stock.lock();
        let result = work(&mut stock);
        self.lent_bytes.store(stock.lent_bytes, Relaxed);
        result
    }

    /// The same, once every thread's cache has been emptied into the stock. The caller holds the growth mutex, and no lock.
    pub(in crate::register) fn with_recalled_stock<T>(&self, work: impl FnOnce(&mut Stock) -> T) -> T {
        self.with_stock(|stock| {
            stock.is_recalling = true;
            self.caches.close();
        });
        let caches = self.caches.wait_for_owners();
        self.with_stock(|stock| {
            caches.empty_into(stock);
            stock.is_recalling = false;
            work(stock)
        })
    }

    /// Its chunks, for a caller that holds the growth mutex. No lock is held between steps.
    pub(in crate::register) fn chunks(&self) -> impl Iterator<Item = &'static Chunk> {
        let after = |last| self.with_stock(|stock| stock.chunk_after(last));
        core::iter::successors(after(None), move |&last| after(Some(last)))
    }

    pub(in crate::register) fn is_inherited(&self) -> bool {
        self.is_inherited.load(Relaxed)
    }

    pub(in crate::register) fn check_not_inherited(&self) -> Result<(), Error> {
        match self.is_inherited() {
            true => Err(Error::new(libc::EPERM, "the pool belongs to the parent of this forked process")),
            false => Ok(()),
        }
    }
}
