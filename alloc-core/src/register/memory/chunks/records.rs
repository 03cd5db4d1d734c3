//! The records of all pools and chunks, which are reused and never freed.

use super::cache::Caches;
use super::{Chunk, MAX_CHUNK, Members, Pool, Stock};
use crate::os::{Error, Extent, Isolated, Lock, meta};
use crate::register::index::{Adapter, IntervalTree, Query};
use crate::register::state::{self, Locked, Registry};
use core::sync::atomic::Ordering::Relaxed;

/// What is fixed while a pool is open.
#[derive(Clone, Copy)]
pub struct Setup {
    pub initial_bytes: usize,
    pub max_bytes: usize,
}

struct ByAddress;

// SAFETY: that is the field's offset, and only the index of chunks uses it.
unsafe impl Adapter for ByAddress {
    type Member = Chunk;
    const OFFSET: usize = core::mem::offset_of!(Chunk, by_address);
}

struct Records {
    chunks: IntervalTree<ByAddress>,
    /// Closed pools stay in this list.
    newest: Option<&'static Pool>,
    /// By the logarithm of their capacity.
    spare_chunks: [Option<&'static Chunk>; MAX_CHUNK.ilog2() as usize + 1],
}

static RECORDS: Isolated<Locked<Records>> =
    Isolated(Locked::new(Records { chunks: IntervalTree::EMPTY, newest: None, spare_chunks: [None; _] }));

/// Every pool's record, open or not.
fn all(registry: &Registry) -> impl Iterator<Item = &'static Pool> {
    core::iter::successors(RECORDS.get(registry).newest, |pool| *pool.older.get(registry))
}

/// The same, with no lock held between steps.
pub fn each_pool() -> impl Iterator<Item = &'static Pool> {
    let newest = RECORDS.get(&state::lock()).newest;
    core::iter::successors(newest, |pool| *pool.older.get(&state::lock()))
}

/// Steps through the chunks that overlap a range.
pub(super) fn chunks_over(range: Extent) -> impl FnMut(&Registry) -> Option<&'static Chunk> {
    let mut query = (!range.is_empty()).then(|| Query::overlapping(0, range));
    move |registry| RECORDS.get(registry).chunks.next(query.as_mut()?)
}

/// The bytes in blocks that the program has. Blocks that move meanwhile may be miscounted.
pub fn live_bytes(registry: &Registry) -> usize {
    let idle = |pool: &Pool| pool.caches.bytes() + pool.waiting_bytes(registry);
    all(registry).map(|pool| pool.lent_bytes.load(Relaxed).saturating_sub(idle(pool))).sum()
}

/// In a forked child: takes the parent's pools out of service. Returns the bytes that were waiting in them.
pub fn disown(registry: &mut Registry) -> usize {
    for pool in all(registry) {
        pool.is_inherited.store(true, Relaxed);
        pool.caches.close_for_good();
    }
    let waiting_bytes = all(registry).map(|pool| pool.waiting_bytes(registry)).sum();
    let records = RECORDS.get_mut(registry);
    (records.chunks, records.newest) = (IntervalTree::EMPTY, None);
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
    /// A record for a chunk of this length. It may map, so no lock may be held.
    pub fn take_record(length: usize) -> Option<&'static Chunk> {
        let (capacity, mut registry) = (length.next_power_of_two(), state::lock());
        let list = capacity.ilog2() as usize;
        let Some(spare) = RECORDS.get(&registry).spare_chunks[list] else {
            drop(registry);
            return Chunk::new(capacity);
        };
        RECORDS.get_mut(&mut registry).spare_chunks[list] = *spare.next_spare.get(&registry);
        Some(spare)
    }

    pub(super) fn enter_index(&'static self, extent: Extent) {
        RECORDS.get_mut(&mut state::lock()).chunks.insert(self, 0, extent);
    }

    pub fn leave_index(&'static self, registry: &mut Registry) {
        RECORDS.get_mut(registry).chunks.remove(self);
    }

    pub fn put_record(&'static self, registry: &mut Registry) {
        let next = RECORDS.get_mut(registry).spare_chunks[self.capacity().ilog2() as usize].replace(self);
        self.next_spare.set(registry, next);
    }
}
