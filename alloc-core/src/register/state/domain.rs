//! The record of a domain: one place to register with.

use super::agenda::Agenda;
use super::callers::Callers;
use super::idle::{DomainQueues, Queue};
use super::refusals::Refusals;
use super::region::{Region, Serving};
use super::registry::{FORKS, Locked, Registry};
use super::usage::Usage;
use crate::os::sync::{AtomicBool, AtomicU32};
use crate::os::{Error, Mutex, clock, meta};
use crate::register::hazard::HitCounters;
use crate::register::index::{Entry, HashIndex, IntervalTree, SliceIndex};
use crate::register::types::{Access, Device, DropHook, Flags, Hooks, Kind, Kinds, Limits, Reuse};
use core::alloc::Layout;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use intrusive_collections::RBTreeLink;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Closed,
    Open,
    /// The parent's, in a forked child.
    Inherited,
}

/// What is fixed while a domain is open.
#[derive(Clone, Copy)]
pub struct Setup {
    pub device: Device,
    pub reuse: Reuse,
    pub flags: Flags,
    /// Whether its regions count against a memlock limit for all of the user's processes, by whole huge pages.
    pub shares_memlock: bool,
}

/// The part of a domain that the registry's lock guards.
pub(super) struct Book {
    pub status: Status,
    pub setup: Setup,
    pub limits: Limits,
    pub usage: Usage,
    pub queues: DomainQueues,
    /// The regions that an acquire may take, in a lane for each kind and set of rights.
    pub serving: IntervalTree<Serving>,
    /// The kinds that have ever been among those.
    pub kinds: Kinds,
    pub pools: usize,
    pub hooks: Option<Hooks>,
    pub agenda: Agenda,
    pub refusals: Refusals,
    /// Set once its owner has gone.
    pub drop_hook: Option<DropHook>,
    /// Since when it has had work for its backend, if it shares memlock.
    pub due_since: u64,
    /// Whether its backend hides registered pages from a forked child, once that is known.
    pub hides_pages: Option<bool>,
    /// Whether `fork` has been found to harm its regions, or a child.
    pub is_harmed_by_fork: bool,
    pub next_closed: Option<&'static Domain>,
}

impl Book {
    pub fn new(setup: Setup, limits: Limits) -> Self {
        Self {
            status: Status::Open,
            setup,
            limits,
            usage: Usage::ZERO,
            queues: DomainQueues::new(),
            serving: IntervalTree::EMPTY,
            kinds: Kinds::default(),
            pools: 0,
            hooks: None,
            agenda: Agenda::default(),
            refusals: Refusals::default(),
            drop_hook: None,
            due_since: 0,
            hides_pages: (!setup.device.may_hide_pages || setup.device.pinning.is_on_demand()).then_some(false),
            is_harmed_by_fork: false,
            next_closed: None,
        }
    }

    pub fn is_ready_to_close(&self) -> bool {
        self.drop_hook.is_some() && self.usage.regions == 0 && self.pools == 0
    }

    pub fn has_work(&self) -> bool {
        !self.queues.get(Queue::Retired).is_empty() || self.is_ready_to_close()
    }
}

/// Where a domain files the regions of one kind and set of rights.
pub fn lane(kind: Kind, access: Access) -> u16 {
    (kind as u16) << 5 | access.packed()
}

/// A record is never freed, so a thread that comes late finds a closed domain, or a new one.
#[repr(C)]
pub struct Domain {
    /// These three lead a hit to its region, and are written under the registry's lock.
    pub(in crate::register) by_slice: SliceIndex<Region>,
    pub(in crate::register) by_hash: HashIndex<Region>,
    pub(in crate::register) implicit: Entry<Region>,
    pub(in crate::register) hits: HitCounters,
    /// Makes backend calls one at a time.
    pub(in crate::register) backend_mutex: Mutex,
    pub(in crate::register) callers: Callers,
    /// No region expires before this time. Relaxed: it only spares a look under the lock.
    pub(in crate::register) next_expiry: AtomicU64,
    /// From when on its progress call has work. Relaxed: that call looks again under the lock.
    pub(in crate::register) next_progress: AtomicU64,
    /// A copy of [`Book::has_work`]. SeqCst, to pair with the backend mutex.
    pub(super) has_work: AtomicBool,
    /// Counts closings. Relaxed: it changes only under both the backend mutex and the registry's lock.
    pub(super) generation: AtomicU32,
    /// These three are under the registry's lock.
    pub(super) older: Locked<Option<&'static Domain>>,
    pub(super) in_due_set: RBTreeLink,
    pub(super) book: Locked<Book>,
}

// SAFETY: the one field that is not `Sync` is the link, which is under the registry's lock.
unsafe impl Sync for Domain {}

/// A domain from its opening to its closing. Its record alone may have become another domain since.
#[derive(Clone, Copy)]
pub struct DomainId {
    pub domain: &'static Domain,
    generation: u32,
}

impl DomainId {
    /// The answer lasts while the registry's lock or the backend mutex is held.
    pub fn is_current(self) -> bool {
        self.domain.generation.load(Relaxed) == self.generation
    }
}

impl Domain {
    /// A closed domain that is in no list. It maps, so no lock may be held.
    pub(in crate::register) fn new_record(setup: Setup) -> Option<&'static Domain> {
        let place = meta::sparse(Layout::new::<Domain>())?.cast::<Domain>().as_ptr();
        let book = Book { status: Status::Closed, ..Book::new(setup, Limits::default()) };
        // SAFETY: the memory is ours for good. The other fields are valid as zeros, and too large to write.
        unsafe {
            (&raw mut (*place).in_due_set).write(RBTreeLink::new());
            (&raw mut (*place).book).write(Locked::new(book));
            Some(&*place)
        }
    }

    pub(in crate::register) fn id(&'static self, _: &Registry) -> DomainId {
        DomainId { domain: self, generation: self.generation.load(Relaxed) }
    }

    pub(in crate::register) fn check_open(&self, registry: &Registry) -> Result<(), Error> {
        match self.book.get(registry).status {
            Status::Closed => Err(Error::new(libc::EINVAL, "the domain is closed")),
            Status::Open if !registry.is_in_new_child() => Ok(()),
            Status::Open | Status::Inherited => {
                Err(Error::new(libc::EPERM, "the domain belongs to the parent of this forked process"))
            }
        }
    }

    pub(in crate::register) fn setup<'a>(&'a self, registry: &'a Registry) -> &'a Setup {
        &self.book.get(registry).setup
    }

    pub(in crate::register) fn current_limits(&self, registry: &Registry) -> Limits {
        self.book.get(registry).limits
    }

    pub(in crate::register) fn replace_limits(&self, registry: &mut Registry, limits: Limits) {
        self.book.get_mut(registry).limits = limits;
    }

    pub(in crate::register) fn hooks(&self, registry: &Registry) -> Option<Hooks> {
        self.book.get(registry).hooks
    }

    pub(in crate::register) fn replace_hooks(&self, registry: &mut Registry, hooks: Option<Hooks>) {
        self.book.get_mut(registry).hooks = hooks;
    }

    /// Replaces its backend and its hooks with ones that call nothing.
    pub(in crate::register) fn disconnect(&self, registry: &mut Registry) {
        let book = self.book.get_mut(registry);
        book.setup.device = book.setup.device.disconnected();
        // Regions that are owed a hook need one to call.
        book.hooks = book.hooks.map(|hooks| Hooks { on_register: None, on_retire: None, on_deregister: None, ..hooks });
    }

    pub(in crate::register) fn usage<'a>(&'a self, registry: &'a Registry) -> &'a Usage {
        &self.book.get(registry).usage
    }

    pub(in crate::register) fn has_pool(&self, registry: &Registry) -> bool {
        self.book.get(registry).pools > 0
    }

    /// Whether it has a region to deregister, or is abandoned and ready to close.
    pub(in crate::register) fn has_work(&self) -> bool {
        self.has_work.load(SeqCst)
    }

    /// The same, or a deregistration is under way.
    pub(in crate::register) fn is_due(&self, registry: &Registry) -> bool {
        self.has_work() || self.usage(registry).backlog > 0
    }

    /// For how long it has had work.
    pub(in crate::register) fn overdue_for(&self, registry: &Registry) -> u64 {
        if self.has_work() { clock::coarse().saturating_sub(self.book.get(registry).due_since) } else { 0 }
    }

    pub(in crate::register) fn hides_pages(&self, registry: &Registry) -> Option<bool> {
        self.book.get(registry).hides_pages
    }

    /// Only the first answer counts.
    pub(in crate::register) fn set_hides_pages(&self, registry: &mut Registry, hides: bool) {
        if self.hides_pages(registry).is_none() {
            self.book.get_mut(registry).hides_pages = Some(hides);
            registry.domains.hidden_regions += if hides { self.usage(registry).active_regions } else { 0 };
        }
    }

    pub(in crate::register) fn set_harmed_by_fork(&self, registry: &mut Registry) {
        self.book.get_mut(registry).is_harmed_by_fork = true;
    }

    /// Whether it must cache nothing for now, as a fork that would harm it is under way.
    pub(in crate::register) fn awaits_fork(&self, registry: &Registry) -> bool {
        self.book.get(registry).is_harmed_by_fork && FORKS.are_under_way()
    }

    /// The kinds of region that it may have in service.
    pub(in crate::register) fn kinds(&self, registry: &Registry) -> Kinds {
        self.book.get(registry).kinds
    }

    /// The regions that an acquire may take, each in its [`lane`].
    pub(in crate::register) fn serving<'a>(&'a self, registry: &'a Registry) -> &'a IntervalTree<Serving> {
        &self.book.get(registry).serving
    }
}
