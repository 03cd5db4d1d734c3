//! All domains: their records, and the set of those that have work for their backends.

use super::domain::{Book, Domain, DomainId, Setup, Status};
use super::registry::{Registry, lock};
use crate::os::clock;
use crate::register::types::{DropHook, Limits, Pinning};
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, intrusive_adapter};

intrusive_adapter!(ByRecord = &'static Domain: Domain { in_due_set => RBTreeLink });

impl KeyAdapter<'_> for ByRecord {
    type Key = usize;

    fn get_key(&self, domain: &Domain) -> usize {
        ptr::from_ref(domain).addr()
    }
}

pub struct Domains {
    /// Every record. The list only grows.
    newest: Option<&'static Domain>,
    closed: Option<&'static Domain>,
    open_count: usize,
    /// How many of those are charged for all of the user's processes together.
    sharing_count: usize,
    /// The regions in service of the domains that are known to hide pages. Each has split a mapping.
    pub(super) hidden_regions: usize,
    /// The domains that have work or a deregistration under way, and do not defer: first those that only the
    /// program's threads may call, then those that ours may too. They are in order, so that a walk can let the lock go.
    due: [RBTree<ByRecord>; 2],
}

/// A place in a walk over the domains that are due.
pub struct DueCursor {
    set: usize,
    after: usize,
}

impl DueCursor {
    pub const ALL: Self = Self { set: 0, after: 0 };
    pub const BACKGROUND: Self = Self { set: 1, after: 0 };
}

impl Domains {
    pub(super) const fn new() -> Self {
        Self {
            newest: None,
            closed: None,
            open_count: 0,
            sharing_count: 0,
            hidden_regions: 0,
            due: [const { RBTree::new(ByRecord::NEW) }; _],
        }
    }

    pub fn open_count(&self) -> usize {
        self.open_count
    }

    pub fn any_shares_memlock(&self) -> bool {
        self.sharing_count > 0
    }

    pub fn hidden_regions(&self) -> usize {
        self.hidden_regions
    }

    pub fn next_due(&self, cursor: &mut DueCursor) -> Option<&'static Domain> {
        loop {
            match self.due.get(cursor.set)?.lower_bound(Bound::Excluded(&cursor.after)).clone_pointer() {
                Some(domain) => {
                    cursor.after = ptr::from_ref(domain).addr();
                    return Some(domain);
                }
                None => *cursor = DueCursor { set: cursor.set + 1, after: 0 },
            }
        }
    }

    /// Whether there is work that only one of the program's threads can do.
    pub fn needs_a_caller(&self) -> bool {
        !self.due[0].is_empty()
    }
}

/// Every open domain. No lock is held between steps.
pub fn each_open_domain() -> impl Iterator<Item = DomainId> {
    let after = |last: Option<&Domain>| {
        let registry = lock();
        registry.next_open_domain(last).map(|domain| domain.id(&registry))
    };
    let mut last = None;
    core::iter::from_fn(move || after(last).inspect(|id| last = Some(id.domain)))
}

impl Registry {
    /// The record after this one, or the first, whether open or not. The lock may be let go between calls.
    pub(super) fn next_record(&self, last: Option<&Domain>) -> Option<&'static Domain> {
        last.map_or(self.domains.newest, |last| *last.older.get(self))
    }

    /// The same for open domains.
    fn next_open_domain(&self, last: Option<&Domain>) -> Option<&'static Domain> {
        core::iter::successors(self.next_record(last), |&domain| self.next_record(Some(domain)))
            .find(|domain| domain.check_open(self).is_ok())
    }

    pub fn open_domains(&self) -> impl Iterator<Item = &'static Domain> {
        core::iter::successors(self.next_open_domain(None), |&domain| self.next_open_domain(Some(domain)))
    }

    /// Takes in a record from [`Domain::new_record`].
    pub fn add_domain_record(&mut self, domain: &'static Domain) {
        let older = self.domains.newest.replace(domain);
        domain.older.set(self, older);
        self.put_closed(domain);
    }

    fn put_closed(&mut self, domain: &'static Domain) {
        domain.book.get_mut(self).next_closed = self.domains.closed.replace(domain);
    }

    /// `None` if there is no closed record to use.
    pub fn open_domain(&mut self, setup: Setup, limits: Limits) -> Option<&'static Domain> {
        let domain = self.domains.closed?;
        self.domains.closed = domain.book.get(self).next_closed;
        self.domains.open_count += 1;
        self.domains.sharing_count += usize::from(setup.device.pinning == Pinning::HugePages);
        domain.book.set(self, Book::new(setup, limits));
        domain.callers.reset(&setup.device);
        self.set_next_expiry(domain, u64::MAX);
        Some(domain)
    }

    /// For a domain that has no region, under its backend mutex.
    pub fn close_domain(&mut self, domain: &'static Domain) {
        debug_assert!(domain.usage(self).regions == 0 && !domain.has_pool(self));
        self.total.events.hits += domain.hits.sum(&self.slots);
        domain.hits.clear(&self.slots);
        self.clear_agenda(domain);
        domain.generation.fetch_add(1, Relaxed);
        self.change_book(domain, |book| (book.status, book.drop_hook) = (Status::Closed, None));
        self.domains.open_count -= 1;
        self.domains.sharing_count -= usize::from(domain.setup(self).device.pinning == Pinning::HugePages);
        self.put_closed(domain);
    }

    pub fn count_pool(&mut self, domain: &'static Domain, opens: bool) {
        self.change_book(domain, |book| if opens { book.pools += 1 } else { book.pools -= 1 });
    }

    /// From now on, closing the domain is part of its work once it has no region and no pool.
    pub fn set_drop_hook(&mut self, domain: &'static Domain, hook: DropHook) {
        self.change_book(domain, |book| book.drop_hook = Some(hook));
    }

    /// The hook of an abandoned domain that is ready to close. It is given out once.
    pub fn take_drop_hook(&mut self, domain: &'static Domain) -> Option<DropHook> {
        let book = domain.book.get(self);
        let hook = book.drop_hook.filter(|_| book.is_ready_to_close())?;
        self.change_book(domain, |book| book.drop_hook = None);
        Some(hook)
    }

    fn change_book(&mut self, domain: &'static Domain, change: impl FnOnce(&mut Book)) {
        change(domain.book.get_mut(self));
        self.note_work(domain);
    }

    /// Brings the domain's flag, its agenda and its place among those that are due in line with its book.
    pub(super) fn note_work(&mut self, domain: &'static Domain) {
        let book = domain.book.get_mut(self);
        let (has_work, flags) = (book.has_work(), book.setup.flags);
        if domain.has_work.load(Relaxed) != has_work {
            domain.has_work.store(has_work, SeqCst);
            if has_work && book.setup.shares_memlock {
                book.due_since = clock::coarse();
            }
        }
        let is_due = (has_work || book.usage.backlog > 0) && !flags.defer;
        let set = &mut self.domains.due[usize::from(flags.background)];
        match (domain.in_due_set.is_linked(), is_due) {
            (false, true) => _ = set.insert(domain),
            // SAFETY: a domain's flags are fixed while it is in a set.
            (true, false) => _ = unsafe { set.cursor_mut_from_ptr(domain) }.remove(),
            (true, true) | (false, false) => {}
        }
        self.note_agenda(domain);
    }

    /// In a forked child. Even a closed record's backend mutex may belong to a thread that is not here.
    pub(super) fn disown_domains(&mut self) {
        let mut last = None;
        while let Some(domain) = self.next_record(last) {
            domain.book.get_mut(self).status = Status::Inherited;
            domain.has_work.store(false, SeqCst);
            domain.next_progress.store(u64::MAX, Relaxed);
            last = Some(domain);
        }
        self.domains.due.iter_mut().for_each(RBTree::fast_clear);
        self.domains = Domains::new();
    }
}
