//! A map from addresses to records, which takes nothing from the heap: a heap page beside a
//! registered block may be absent in a child.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rdmalloc_core::os::meta::Slab;
use rdmalloc_core::os::order::{Rank, Ranked};
use rdmalloc_core::os::{Lock, fork};

const SHARDS: usize = 64;
const CHAINS_A_SHARD: usize = 63;

type Link<T> = Option<Record<T>>;
type Shard<T> = Lock<[Chain<T>; CHAINS_A_SHARD]>;

impl<T> Ranked for Chain<T> {
    const RANK: Rank = Rank::Interposer;
}

struct Fields<T: 'static> {
    key: usize,
    next: Link<T>,
    value: Option<T>,
}

struct Node<T: 'static>(UnsafeCell<Fields<T>>);

// SAFETY: a node's fields are reached only through the one `Record` that owns it.
unsafe impl<T: Send> Sync for Node<T> {}

impl<T> Default for Node<T> {
    fn default() -> Self {
        Self(UnsafeCell::new(Fields { key: 0, next: None, value: None }))
    }
}

/// Owns a value at a fixed address, as a box does.
pub struct Record<T: 'static> {
    node: &'static Node<T>,
    slab: &'static Slab<Node<T>>,
}

impl<T> Record<T> {
    fn fields(&mut self) -> &mut Fields<T> {
        // SAFETY: the record is the node's only owner.
        unsafe { &mut *self.node.0.get() }
    }
}

impl<T> Deref for Record<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the record is the node's only owner, and has a value until it is dropped.
        unsafe { (*self.node.0.get()).value.as_ref().unwrap_unchecked() }
    }
}

impl<T> DerefMut for Record<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the record has a value until it is dropped.
        unsafe { self.fields().value.as_mut().unwrap_unchecked() }
    }
}

impl<T> Drop for Record<T> {
    fn drop(&mut self) {
        debug_assert!(self.fields().next.is_none());
        self.fields().value = None;
        // SAFETY: the node came from this slab, and its only owner ends here.
        unsafe { self.slab.put(self.node) };
    }
}

/// A list of records, which drops them one by one.
pub struct Chain<T: 'static>(Link<T>);

impl<T> Chain<T> {
    fn push(&mut self, mut record: Record<T>) {
        record.fields().next = self.0.take();
        self.0 = Some(record);
    }

    /// The link to the first record that matches, or else the empty link at the end.
    fn find(mut link: &mut Link<T>, mut matches: impl FnMut(&mut Record<T>) -> bool) -> &mut Link<T> {
        while link.as_mut().is_some_and(|record| !matches(record)) {
            let Some(record) = link else { unreachable!() };
            link = &mut record.fields().next;
        }
        link
    }

    fn find_key(&mut self, key: usize) -> &mut Link<T> {
        Self::find(&mut self.0, |record| record.fields().key == key)
    }

    fn unlink(link: &mut Link<T>) -> Link<T> {
        let mut record = link.take()?;
        *link = record.fields().next.take();
        Some(record)
    }
}

impl<T> Iterator for Chain<T> {
    type Item = Record<T>;

    fn next(&mut self) -> Link<T> {
        Self::unlink(&mut self.0)
    }
}

impl<T> Drop for Chain<T> {
    fn drop(&mut self) {
        self.for_each(drop);
    }
}

/// No record is dropped under a shard's lock, and no other lock is taken under it.
pub struct Table<T: 'static> {
    shards: [Shard<T>; SHARDS],
    slab: Slab<Node<T>>,
    /// Until the first record is made no lock is taken, as the fork handlers may not be in place.
    /// Relaxed: whoever has a key got it after its record was made.
    is_used: AtomicBool,
}

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self {
            shards: [const { Lock::new([const { Chain(None) }; _]) }; _],
            slab: Slab::new(),
            is_used: AtomicBool::new(false),
        }
    }

    /// A record that is not in the table yet.
    pub fn record(&'static self, value: T) -> Option<Record<T>> {
        let mut record = Record { node: self.slab.take()?, slab: &self.slab };
        record.fields().value = Some(value);
        if self.shards_in_use().is_empty() {
            self.is_used.store(true, Relaxed);
        }
        Some(record)
    }

    fn shards_in_use(&self) -> &[Shard<T>] {
        if self.is_used.load(Relaxed) { &self.shards } else { &[] }
    }

    fn with_chain<R>(&self, key: usize, work: impl FnOnce(&mut Chain<T>) -> R) -> R {
        let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        match self.shards_in_use().get(hash % SHARDS) {
            Some(shard) => work(&mut shard.lock()[hash / SHARDS % CHAINS_A_SHARD]),
            None => work(&mut Chain(None)),
        }
    }

    /// Gives the record back if the key has one.
    pub fn insert(&self, key: usize, mut record: Record<T>) -> Result<(), Record<T>> {
        record.fields().key = key;
        self.with_chain(key, |chain| match chain.find_key(key) {
            Some(_) => Err(record),
            end => {
                *end = Some(record);
                Ok(())
            }
        })
    }

    /// Drops the record that the key had.
    pub fn replace(&self, key: usize, mut record: Record<T>) {
        record.fields().key = key;
        self.with_chain(key, |chain| {
            let old = Chain::unlink(chain.find_key(key));
            chain.push(record);
            old
        });
    }

    /// `read` runs under the lock.
    pub fn get<R>(&self, key: usize, read: impl FnOnce(&T) -> R) -> Option<R> {
        self.with_chain(key, |chain| chain.find_key(key).as_deref().map(read))
    }

    pub fn remove(&self, key: usize) -> Option<Record<T>> {
        self.with_chain(key, |chain| Chain::unlink(chain.find_key(key)))
    }

    /// `matches` runs under the lock.
    pub fn remove_all(&self, matches: impl Fn(&T) -> bool) -> Chain<T> {
        let mut removed = Chain(None);
        for shard in self.shards_in_use() {
            for chain in shard.lock().iter_mut() {
                while let Some(record) = Chain::unlink(Chain::find(&mut chain.0, |record| matches(record))) {
                    removed.push(record);
                }
            }
        }
        removed
    }

    /// `visit` runs under the lock.
    pub fn for_each(&self, mut visit: impl FnMut(&T)) {
        for shard in self.shards_in_use() {
            for chain in shard.lock().iter_mut() {
                Chain::find(&mut chain.0, |record| {
                    visit(record);
                    false
                });
            }
        }
    }

    pub fn across_fork(&self, phase: fork::Phase) {
        self.shards.iter().for_each(|shard| shard.across_fork(phase));
    }
}
