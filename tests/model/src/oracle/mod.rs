//! What must hold. The oracle knows only what rdmalloc returned and what it called, and searches plain lists.
//!
//! A thing is entered after the call that makes it, and struck out before the call that ends it. So whatever
//! is listed is certainly there, even while other threads are in the middle of their calls.

pub mod call;
mod memory;
mod regions;

use crate::script::Setup;
use rdmalloc_core::os::{Extent, pages};
use rdmalloc_core::register::Access;
use std::sync::{LazyLock, Mutex, MutexGuard};

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub extent: Extent,
    pub is_large: bool,
    /// Unique, and the seed of its contents.
    pub tag: u64,
    pub slot: usize,
    pub pool: Option<u64>,
}

/// A device's number, and the key that it gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub device: usize,
    pub lkey: u32,
}

/// What freed memory under a region may be handed out as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reusable {
    Never,
    AsLargeBlocks,
    /// As blocks of the pool with this number.
    InPool(u64),
    Freely,
}

#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub extent: Extent,
    pub key: Key,
    /// io_uring is not told.
    pub access: Option<Access>,
    pub reusable: Reusable,
    pub is_deferred: bool,
    /// Its device pages on demand, so it pins nothing.
    pub is_on_demand: bool,
    /// It may be an uncached or a loose one, which a domain that keeps memory revokes all the same.
    pub is_exact_fit: bool,
    /// It may serve no further acquire, as its memory was freed or is not known to be stable.
    pub is_spent: bool,
    /// It was made for an allocation that the owner of its adopted range has replaced.
    pub is_stale: bool,
    /// The number of the call that registered it.
    pub made_in: u64,
    /// Its last deregistration failed.
    pub is_stranded: bool,
    /// Its last deregistration was "not yet".
    pub is_delayed: bool,
    /// It was made after an `EINVAL`, so it may be a brief registration of only the first pages of what was wanted.
    pub may_be_probe: bool,
}

impl Region {
    /// Whether a pool has it, and has not parted with it.
    pub fn is_of_pool(&self) -> bool {
        matches!(self.reusable, Reusable::InPool(_)) && !self.is_spent
    }

    /// Whether guarantee 1 applies to it, as it does to all but a local one on demand.
    pub fn keeps_pages(&self) -> bool {
        !self.is_on_demand || self.reusable != Reusable::Freely
    }

    /// Whether freed memory may be waiting for it, though it need not.
    pub fn may_hold_back(&self) -> bool {
        self.is_exact_fit && self.reusable != Reusable::Never
    }
}

/// A word of memory, and the value that it must have.
#[derive(Clone, Copy, Debug)]
pub struct Witness {
    pub address: usize,
    pub value: u64,
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub number: u64,
    pub key: Key,
    pub range: Extent,
    /// What may be neither handed out nor released.
    pub guarded: Extent,
    /// The tags of the blocks that it lies in.
    pub owners: [u64; 2],
    pub witnesses: Vec<Witness>,
    pub is_exact: bool,
    /// It is a clone, or has had one.
    pub is_cloned: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Foreign {
    pub extent: Extent,
    pub slot: usize,
    pub is_on_large_block: bool,
}

#[derive(Default)]
pub struct Oracle {
    pub setup: Setup,
    pub blocks: Vec<Block>,
    pub regions: Vec<Region>,
    pub leases: Vec<Lease>,
    /// The numbers of the pools whose chunks are no spans.
    pub pools_off_heap: Vec<u64>,
    /// Whether a pool has ever had to go on with a chunk that it had begun to deregister.
    pub has_kept_a_chunk: bool,
    pub foreign: Vec<Foreign>,
}

pub fn lock() -> MutexGuard<'static, Oracle> {
    static ORACLE: LazyLock<Mutex<Oracle>> = LazyLock::new(Mutex::default);
    ORACLE.lock().unwrap()
}

pub fn whole_pages(range: Extent) -> Extent {
    static SIZE: LazyLock<usize> = LazyLock::new(pages::size);
    range.round_out(*SIZE)
}

/// Stops the case if any of `things` is there.
#[track_caller]
pub fn forbid<T: std::fmt::Debug>(mut things: impl Iterator<Item = T>, rule: &str, subject: impl std::fmt::Debug) {
    if let Some(thing) = things.next() {
        panic!("{rule}\n  in {}: {subject:x?}\n  meets {thing:x?}", call::current().name);
    }
}

#[track_caller]
fn strike_out<T>(list: &mut Vec<T>, is_it: impl Fn(&T) -> bool) -> T {
    let index = list.iter().position(is_it).expect("it is listed");
    list.swap_remove(index)
}
