//! The queues that regions wait in. Each domain has them all, and the process has the two for eviction over the
//! domains that defer and over the others, so that choosing a victim never looks at the domains.

use super::domain::Domain;
use super::region::{InDomain, InProcess, Region, RegionList};
use super::registry::Registry;
use intrusive_collections::LinkedList;

/// Each has its oldest region first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// Active regions with no counted lease, which may cover only freed memory.
    Freed,
    /// The other active regions with no counted lease.
    Idle,
    Retired,
    Delayed,
    Stranded,
}

impl Queue {
    pub const EVICTABLE: [Queue; 2] = [Queue::Freed, Queue::Idle];
}

/// Whose eviction queues are meant.
#[derive(Clone, Copy)]
pub enum Among<'a> {
    Domain(&'a Domain),
    /// The domains whose backends any call may reach, so that an eviction makes room at once.
    Callable,
    Deferring,
}

pub(super) struct DomainQueues([RegionList; Queue::Stranded as usize + 1]);

impl DomainQueues {
    pub const fn new() -> Self {
        Self([const { RegionList::new(InDomain::NEW) }; _])
    }

    pub fn get(&self, queue: Queue) -> &RegionList {
        &self.0[queue as usize]
    }
}

/// Those of the domains that defer come second.
pub(super) struct ProcessQueues([[LinkedList<InProcess>; Queue::EVICTABLE.len()]; 2]);

impl ProcessQueues {
    pub const fn new() -> Self {
        Self([const { [const { LinkedList::new(InProcess::NEW) }; _] }; _])
    }

    /// For a forked child, where the members are never used again.
    pub fn forget_all(&mut self) {
        self.0.iter_mut().flatten().for_each(LinkedList::fast_clear);
    }

    pub fn count(&self) -> usize {
        self.0.iter().flatten().map(|queue| queue.iter().count()).sum()
    }
}

impl Registry {
    fn process_queue(&mut self, domain: &Domain, queue: Queue) -> Option<&mut LinkedList<InProcess>> {
        let defers = domain.setup(self).flags.defer;
        self.idle.0[usize::from(defers)].get_mut(queue as usize)
    }

    pub(super) fn enqueue(&mut self, domain: &Domain, region: &'static Region, queue: Queue) {
        domain.book.get_mut(self).queues.0[queue as usize].push_back(region);
        if let Some(queue) = self.process_queue(domain, queue) {
            queue.push_back(region);
        }
    }

    /// # Safety
    /// The region is in this queue of this domain.
    pub(super) unsafe fn dequeue(&mut self, domain: &Domain, region: &'static Region, queue: Queue) {
        // SAFETY: the caller's promise, and `enqueue` puts a region in both lists.
        unsafe {
            domain.book.get_mut(self).queues.0[queue as usize].cursor_mut_from_ptr(region).remove();
            self.process_queue(domain, queue).and_then(|queue| queue.cursor_mut_from_ptr(region).remove());
        }
    }

    pub fn oldest(&self, domain: &Domain, queue: Queue) -> Option<&'static Region> {
        domain.book.get(self).queues.get(queue).front().clone_pointer()
    }

    /// The first region in an eviction queue.
    pub fn oldest_among(&self, among: Among<'_>, queue: Queue) -> Option<&'static Region> {
        match among {
            Among::Domain(domain) => self.oldest(domain, queue),
            Among::Callable => self.idle.0[0][queue as usize].front().clone_pointer(),
            Among::Deferring => self.idle.0[1][queue as usize].front().clone_pointer(),
        }
    }

    /// The region behind this one in its domain's queue.
    pub fn next_in_queue(&self, region: &'static Region) -> Option<&'static Region> {
        let queue = region.domain()?.book.get(self).queues.get(region.life(self).queue()?);
        // SAFETY: a region is in the queue that its life names.
        unsafe { queue.cursor_from_ptr(region) }.peek_next().clone_pointer()
    }
}
