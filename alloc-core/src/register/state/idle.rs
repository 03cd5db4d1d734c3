//! The queues that regions wait in. Each domain has them all, and the process has the two for eviction over all
//! domains, so that choosing a victim never looks at the domains.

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

pub(super) struct DomainQueues([RegionList; Queue::Stranded as usize + 1]);

impl DomainQueues {
    pub const fn new() -> Self {
        Self([const { RegionList::new(InDomain::NEW) }; _])
    }

    pub fn get(&self, queue: Queue) -> &RegionList {
        &self.0[queue as usize]
    }
}

pub(super) struct ProcessQueues([LinkedList<InProcess>; Queue::EVICTABLE.len()]);

impl ProcessQueues {
    pub const fn new() -> Self {
        Self([const { LinkedList::new(InProcess::NEW) }; _])
    }

    /// For a forked child, where the members are never used again.
    pub fn forget_all(&mut self) {
        self.0.iter_mut().for_each(LinkedList::fast_clear);
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|queue| queue.iter().count()).sum()
    }
}

impl Registry {
    pub(super) fn enqueue(&mut self, domain: &Domain, region: &'static Region, queue: Queue) {
        domain.book.get_mut(self).queues.0[queue as usize].push_back(region);
        if let Some(queue) = self.idle.0.get_mut(queue as usize) {
            queue.push_back(region);
        }
    }

    /// # Safety
    /// The region is in this queue of this domain.
    pub(super) unsafe fn dequeue(&mut self, domain: &Domain, region: &'static Region, queue: Queue) {
        // SAFETY: the caller's promise, and `enqueue` puts a region in both lists.
        unsafe {
            domain.book.get_mut(self).queues.0[queue as usize].cursor_mut_from_ptr(region).remove();
            self.idle.0.get_mut(queue as usize).and_then(|queue| queue.cursor_mut_from_ptr(region).remove());
        }
    }

    /// The first region in a queue of one domain, or in an eviction queue of all.
    pub fn oldest(&self, domain: Option<&Domain>, queue: Queue) -> Option<&'static Region> {
        match domain {
            Some(domain) => domain.book.get(self).queues.get(queue).front().clone_pointer(),
            None => self.idle.0[queue as usize].front().clone_pointer(),
        }
    }

    /// The region behind this one in its domain's queue.
    pub fn next_in_queue(&self, region: &'static Region) -> Option<&'static Region> {
        let queue = region.domain()?.book.get(self).queues.get(region.life(self).queue()?);
        // SAFETY: a region is in the queue that its life names.
        unsafe { queue.cursor_from_ptr(region) }.peek_next().clone_pointer()
    }
}
