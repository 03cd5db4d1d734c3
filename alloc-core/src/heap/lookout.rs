//! When a small `free` looks at the clock, which is what drives decay in a process that has no thread of ours.
//!
//! A thread that frees slowly looks each time, and a faster one less often. The calls are counted here, so `free` is kept
//! off its fast path. Once the thread frees at full speed, that path opens, and each bin does the counting for itself.

use crate::os::tls::{NO_HEAP_FOR_FREE, Word};
use core::cell::Cell;

pub const LONGEST_COUNTDOWN: u8 = u8::MAX;

/// Only the heap's thread uses it. All zeros looks at the next `free`.
pub struct Lookout {
    /// The frees until the next look, and what that number was after the last one.
    countdown: Cell<u8>,
    countdown_start: Cell<u8>,
    /// A coarse time.
    looked_at: Cell<u64>,
}

impl Lookout {
    /// Counts a `free`. False if it is time to look.
    #[inline(always)]
    pub fn count_down(&self) -> bool {
        self.countdown.get().checked_sub(1).map(|left| self.countdown.set(left)).is_some()
    }

    /// Begins the next countdown, and says whether the clock has moved since the last look.
    #[inline]
    pub fn note_look(&self, now: u64) -> bool {
        let has_moved = self.looked_at.replace(now) != now;
        self.begin(if has_moved { 0 } else { self.countdown_start.get().saturating_mul(4).saturating_add(3) });
        has_moved
    }

    /// Has the next small `free` look, as there is now much that will decay.
    #[inline]
    pub fn restart(&self) {
        self.begin(0);
    }

    #[inline]
    fn begin(&self, frees: u8) {
        self.countdown_start.set(frees);
        self.countdown.set(frees);
        if frees == LONGEST_COUNTDOWN { Word::HeapForFree.set(Word::Heap.get()) } else { close_fast_path() }
    }
}

#[inline]
pub fn close_fast_path() {
    Word::HeapForFree.set(NO_HEAP_FOR_FREE);
}
