//! The records of all pools and chunks, which are reused and never freed.

use super::cache::Caches;
use super::{Chunk, MAX_CHUNK, Members, Pool, Source, Stock};
use crate::os::{Error, Extent, Isolated, Lock, SLICE, meta};
use crate::register::state::{self, Locked, Registry};
use core::sync::atomic::Ordering::Relaxed;

/// What is fixed while a pool is open.
#[derive(Clone, Copy)]
pub struct Setup {
    pub initial_bytes: usize,
    pub max_bytes: usize,
    pub source: Source,
}

struct Records {
    /// Closed pools stay in this list.
    newest: Option<&'static Pool>,
    /// By the logarithm of their capacity.
    spare_chunks: [Option<&'static Chunk>; MAX_CHUNK.ilog2() as usize + 2],
}

static RECORDS: Isolated<Locked<Records>> = Isolated(Locked::new(Records { newest: None, spare_chunks: [None; _] }));

/// Every pool's record, open or not.
fn all(registry: &Registry) -> impl Iterator<Item = &'static Pool> {
    core::iter::successors(RECORDS.get(registry).newest, |pool| *pool.older.get(registry))
}

/// The same, with no lock held between steps.
pub fn each_pool() -> impl Iterator<Item = &'static Pool> {
    let newest = RECORDS.get(&state::lock()).newest;
    core::iter::successors(newest, |pool| *pool.older.get(&state::lock()))
}

/// The bytes of the heap in pools' blocks that the program has. Blocks that move meanwhile may be miscounted.
pub fn live_bytes(registry: &Registry) -> usize {
    let idle = |pool: &Pool| pool.caches.bytes() + pool.waiting_bytes(registry);
    let is_on_heap = |pool: &&Pool| pool.setup(registry).is_some_and(|setup| matches!(setup.source, Source::Heap));
    all(registry).filter(is_on_heap).map(|pool| pool.lent_bytes.load(Relaxed).saturating_sub(idle(pool))).sum()
}

/// In a forked child: takes the parent's pools out of service. Returns the bytes that were waiting in them.
pub fn disown(registry: &mut Registry) -> usize {
    for pool in all(registry) {
        pool.is_inherited.store(true, Relaxed);
        pool.caches.close();
    }
    let waiting_bytes = all(registry).map(|pool| pool.waiting_bytes(registry)).sum();
    RECORDS.get_mut(registry).newest = None;
    super::index::after_fork(registry);
    waiting_bytes
}

impl Pool {
    /// An open pool that has no domain and no chunk yet. It may map, so no lock may be held.
    pub(in crate::register) fn open_record(setup: Setup) -> Result<&'static Pool, Error> {
        loop {
            let mut registry = state::lock();
            let closed = all(&registry).find(|pool| pool.setup(&registry).is_none());
            if let Some(pool) = closed {
                pool.setup.set(&mut registry, Some(setup));
                return Ok(pool);
            }
            drop(registry);
            let (lent_bytes, is_inherited, growth_mutex, setup, waiting_bytes, older) = Default::default();
            let (caches, stock, members) = (Caches::new(), Lock::new(Stock::new()), Members::new());
            let pool =
                Pool { caches, stock, lent_bytes, is_inherited, members, growth_mutex, setup, waiting_bytes, older };
            let pool = meta::leak(pool).ok_or(Error::NO_MEMORY)?;
            let mut registry = state::lock();
            let older = RECORDS.get_mut(&mut registry).newest.replace(pool);
            pool.older.set(&mut registry, older);
        }
    }

    /// For a pool that has no domain and no chunk left.
    pub(in crate::register) fn close_record(&self, registry: &mut Registry) {
        self.setup.set(registry, None);
    }

    /// `None` while it is closed.
    pub(in crate::register) fn setup(&self, registry: &Registry) -> Option<Setup> {
        *self.setup.get(registry)
    }

    pub(in crate::register) fn waiting_bytes(&self, registry: &Registry) -> usize {
        *self.waiting_bytes.get(registry)
    }
}

impl Chunk {
    /// A record for a chunk with this extent. It may map, so no lock may be held.
    pub fn take_record(extent: Extent) -> Option<&'static Chunk> {
        let (capacity, mut registry) = (extent.round_out(SLICE).len().next_power_of_two(), state::lock());
        let list = capacity.ilog2() as usize;
        let Some(spare) = RECORDS.get(&registry).spare_chunks[list] else {
            drop(registry);
            return Chunk::new(capacity);
        };
        RECORDS.get_mut(&mut registry).spare_chunks[list] = *spare.next.get(&registry);
        Some(spare)
    }

    pub fn put_record(&'static self, registry: &mut Registry) {
        let next = RECORDS.get_mut(registry).spare_chunks[self.capacity().ilog2() as usize].replace(self);
        self.next.set(registry, next);
    }
}
