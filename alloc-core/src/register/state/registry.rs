//! The registry: its parts, its lock, and the token by which that lock guards data elsewhere.

use super::by_address::RegionIndex;
use super::counted::CountedLeases;
use super::domains::Domains;
use super::idle::ProcessQueues;
use super::lifecycle::Reclamation;
use super::usage::Usage;
use crate::os::fork::Phase;
use crate::os::order::{Rank, Ranked};
use crate::os::{self, Isolated, Lock};
use crate::register::hazard::SlotTables;
use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI32, AtomicUsize};

/// It is not `Sync`, so a `&Registry` proves that this very thread has the lock.
pub struct Registry {
    pub(super) regions: RegionIndex,
    pub(super) leases: CountedLeases,
    pub(super) domains: Domains,
    pub(super) idle: ProcessQueues,
    pub(super) reclamation: Reclamation,
    pub(super) slots: SlotTables,
    pub(super) is_summoning: bool,
    pub(super) foreign_regions: usize,
    /// The sum over all domains. Its counters include those of closed ones.
    pub(super) total: Usage,
}

impl Ranked for Registry {
    const RANK: Rank = Rank::Registry;
}

struct Shared {
    registry: Lock<Registry>,
    /// The process's id while it forks, and zero otherwise. Relaxed: it is written under the lock.
    forking: AtomicI32,
}

static SHARED: Isolated<Shared> = Isolated(Shared {
    registry: Lock::new(Registry {
        regions: RegionIndex::EMPTY,
        leases: CountedLeases::EMPTY,
        domains: Domains::new(),
        idle: ProcessQueues::new(),
        reclamation: Reclamation::new(),
        slots: SlotTables::EMPTY,
        is_summoning: false,
        foreign_regions: 0,
        total: Usage::ZERO,
    }),
    forking: AtomicI32::new(0),
});

/// How many threads are between their first fork handler and their last. Relaxed: a thread takes the registry's lock
/// after it has counted itself, and before it looks at any region.
pub struct Forks(AtomicUsize);

pub static FORKS: Isolated<Forks> = Isolated(Forks(AtomicUsize::new(0)));

impl Forks {
    pub fn begin(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn end(&self) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |forks| forks.checked_sub(1));
    }

    pub(super) fn are_under_way(&self) -> bool {
        self.0.load(Relaxed) > 0
    }
}

pub type Guard = os::Guard<'static, Registry>;

pub fn lock() -> Guard {
    SHARED.registry.lock()
}

pub fn try_lock() -> Option<Guard> {
    SHARED.registry.try_lock()
}

pub fn across_fork(phase: Phase) {
    if phase == Phase::Parent {
        SHARED.forking.store(0, Relaxed);
    }
    SHARED.registry.across_fork(phase);
    if phase == Phase::Before {
        SHARED.forking.store(os::kernel::process_id(), Relaxed);
    }
}

impl Registry {
    pub fn regions(&self) -> &RegionIndex {
        &self.regions
    }

    pub fn domains(&self) -> &Domains {
        &self.domains
    }

    pub fn slots(&self) -> &SlotTables {
        &self.slots
    }

    pub fn foreign_regions(&self) -> usize {
        self.foreign_regions
    }

    pub fn total(&self) -> &Usage {
        &self.total
    }

    /// Whether this is a forked child that has yet to disown its parent's domains. If we were loaded late, other
    /// libraries' fork handlers run before ours.
    pub(super) fn is_in_new_child(&self) -> bool {
        let parent = SHARED.forking.load(Relaxed);
        parent != 0 && parent != os::kernel::process_id()
    }

    pub(super) fn end_fork(&mut self) {
        SHARED.forking.store(0, Relaxed);
        (*FORKS).0.store(0, Relaxed);
    }
}

/// Data outside the registry that its lock guards. Each access shows the lock.
#[derive(Default)]
#[repr(transparent)]
pub struct Locked<T>(UnsafeCell<T>);

// SAFETY: there is one registry, and only the thread that has locked it can show it.
unsafe impl<T: Send> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub fn get<'a>(&'a self, _: &'a Registry) -> &'a T {
        // SAFETY: a `&mut T` needs a `&mut Registry`, and none exists beside this borrow.
        unsafe { &*self.0.get() }
    }

    pub fn get_mut<'a>(&'a self, _: &'a mut Registry) -> &'a mut T {
        // SAFETY: every other access needs a borrow of the registry.
        unsafe { &mut *self.0.get() }
    }

    pub fn set(&self, registry: &mut Registry, value: T) {
        *self.get_mut(registry) = value;
    }
}

impl<T: Copy> Locked<T> {
    /// # Safety
    /// The last write happened before this call, and no write happens during it.
    #[inline(always)]
    pub(super) unsafe fn get_unlocked(&self) -> T {
        // SAFETY: the caller's promise.
        unsafe { *self.0.get() }
    }
}
