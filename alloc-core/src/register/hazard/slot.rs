//! A hazard slot: where one lease is written down.
//!
//! The ticket counts up, and is odd while the slot is held. A lease remembers its ticket, which shows
//! a second release. Scanners read the slot as under a seqlock.

use crate::os::sync::Ordering::{Acquire, Relaxed, Release};
use crate::os::sync::{AtomicU64, AtomicUsize};
use crate::os::{Extent, barrier};

/// Every store releases and every load acquires, which is free on x86-64. So a scanner that reads a
/// later lease's field also reads a later ticket, and one that sees a release sees the transfer end.
#[derive(Default)]
#[repr(C)]
pub struct Slot {
    ticket: AtomicU64,
    region: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
}

/// What a slot protects. It is a lease, or a hit that is about to find out that its region does not serve it.
#[derive(Clone, Copy)]
pub struct Hazard {
    /// The address of the region's record.
    pub region: usize,
    pub range: Extent,
}

impl Slot {
    /// Writes a lease down and returns its ticket; `None` if the slot is held. One thread at a time.
    #[inline(always)]
    pub fn publish(&self, hazard: Hazard) -> Option<u64> {
        let ticket = self.ticket.load(Acquire);
        if ticket & 1 != 0 {
            return None;
        }
        self.region.store(hazard.region, Release);
        self.start.store(hazard.range.start, Release);
        self.end.store(hazard.range.end, Release);
        self.ticket.store(ticket + 1, Release);
        barrier::light();
        Some(ticket + 1)
    }

    /// Relaxed: the caller was handed the lease, or its own thread publishes next and looks again.
    #[inline(always)]
    pub fn ticket(&self) -> u64 {
        self.ticket.load(Relaxed)
    }

    /// For the lease's owner.
    #[inline(always)]
    pub fn own_range(&self) -> Extent {
        Extent { start: self.start.load(Acquire), end: self.end.load(Acquire) }
    }

    /// For the lease's owner.
    #[inline(always)]
    pub fn own_hazard(&self) -> Hazard {
        Hazard { region: self.region.load(Acquire), range: self.own_range() }
    }

    /// Ends the lease with this ticket. Any thread may.
    #[inline(always)]
    pub fn vacate(&self, ticket: u64) {
        self.ticket.store(ticket + 1, Release);
        barrier::light();
    }

    /// The lease that the slot has had throughout this call, if any.
    pub fn scan(&self) -> Option<Hazard> {
        let ticket = self.ticket.load(Acquire);
        (ticket & 1 != 0).then(|| self.own_hazard()).filter(|_| self.ticket.load(Acquire) == ticket)
    }
}
