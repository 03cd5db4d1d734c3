//! Changes on their way from the reader, which waits for nobody, to whoever has the registry's lock.

use crate::os::Extent;
use crate::os::userfault::Change;
use crate::register::state::Registry;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

const CAPACITY: usize = 2048;
/// In a start, which is that of a page.
const DISCARDING: usize = 1;

/// A ring. Each side releases its count, and acquires the other's, which orders the relaxed places.
pub struct Inbox {
    posted: AtomicUsize,
    taken: AtomicUsize,
    /// Whether a change of either kind found the ring full. Relaxed: the reader's round publishes them.
    lost_unmaps: AtomicBool,
    lost_discards: AtomicBool,
    places: [[AtomicUsize; 2]; CAPACITY],
}

impl Inbox {
    pub const fn new() -> Self {
        Self {
            posted: AtomicUsize::new(0),
            taken: AtomicUsize::new(0),
            lost_unmaps: AtomicBool::new(false),
            lost_discards: AtomicBool::new(false),
            places: [const { [const { AtomicUsize::new(0) }; 2] }; _],
        }
    }

    /// For the reader alone.
    pub fn post(&self, change: Change) {
        let (range, kind, lost) = match change {
            Change::Gone(range) => (range, 0, &self.lost_unmaps),
            Change::Discarding(range) => (range, DISCARDING, &self.lost_discards),
        };
        let posted = self.posted.load(Relaxed);
        if posted - self.taken.load(Acquire) == CAPACITY {
            return lost.store(true, Relaxed);
        }
        let [start, end] = &self.places[posted % CAPACITY];
        start.store(range.start | kind, Relaxed);
        end.store(range.end, Relaxed);
        self.posted.store(posted + 1, Release);
    }

    pub fn is_empty(&self) -> bool {
        let has_lost = self.lost_unmaps.load(Relaxed) || self.lost_discards.load(Relaxed);
        self.posted.load(Relaxed) == self.taken.load(Relaxed) && !has_lost
    }

    /// A change that was lost comes as one to all memory.
    pub fn take(&self, _: &Registry) -> Option<Change> {
        let taken = self.taken.load(Relaxed);
        if taken == self.posted.load(Acquire) {
            let was_set = |flag: &AtomicBool| flag.load(Relaxed) && flag.swap(false, Relaxed);
            let discards = was_set(&self.lost_discards).then_some(Change::Discarding(Extent::ALL));
            return discards.or_else(|| was_set(&self.lost_unmaps).then_some(Change::Gone(Extent::ALL)));
        }
        let [start, end] = self.places[taken % CAPACITY].each_ref().map(|word| word.load(Relaxed));
        self.taken.store(taken + 1, Release);
        let range = Extent { start: start & !DISCARDING, end };
        Some(if start & DISCARDING == 0 { Change::Gone(range) } else { Change::Discarding(range) })
    }
}
