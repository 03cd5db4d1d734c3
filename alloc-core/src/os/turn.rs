//! The lock for long waits: whose turn it is to call a backend. Waiters sleep.

use super::sync::AtomicU32;
use super::thread;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

const FREE: u32 = 0;
const TAKEN: u32 = 1;
const AWAITED: u32 = 2;

#[derive(Default)]
pub struct Turn {
    /// SeqCst: a thread that queues work and then finds the turn taken relies on the holder, who
    /// looks for work again after giving the turn up. Both cannot miss the other.
    state: AtomicU32,
    /// Relaxed: a thread only asks whether it wrote this itself.
    holder: AtomicUsize,
}

pub struct TurnGuard<'a>(&'a Turn);

impl Turn {
    pub fn try_take(&self) -> Option<TurnGuard<'_>> {
        self.state.compare_exchange(FREE, TAKEN, SeqCst, SeqCst).ok().map(|_| self.taken())
    }

    /// Waits for the turn; `None` if this thread has it already.
    pub fn take(&self) -> Option<TurnGuard<'_>> {
        if self.holder.load(Relaxed) == thread::id() {
            return None;
        }
        self.try_take().or_else(|| {
            while self.state.swap(AWAITED, SeqCst) != FREE {
                thread::wait_while(&self.state, AWAITED, None);
            }
            Some(self.taken())
        })
    }

    fn taken(&self) -> TurnGuard<'_> {
        self.holder.store(thread::id(), Relaxed);
        TurnGuard(self)
    }
}

impl Drop for TurnGuard<'_> {
    fn drop(&mut self) {
        self.0.holder.store(0, Relaxed);
        if self.0.state.swap(FREE, SeqCst) == AWAITED {
            thread::wake_one(&self.0.state);
        }
    }
}
