//! The lock that is held across a backend call. Waiters sleep at once.

use super::sync::AtomicU32;
use super::thread;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

const FREE: u32 = 0;
const TAKEN: u32 = 1;
const AWAITED: u32 = 2;

#[derive(Default)]
pub struct Mutex {
    /// SeqCst: a thread that queues work and then finds the mutex locked relies on the holder, who
    /// looks for work again after unlocking. Both cannot miss the other.
    state: AtomicU32,
    /// Relaxed: a thread only asks whether it wrote this itself.
    holder: AtomicUsize,
}

pub struct MutexGuard<'a>(&'a Mutex);

impl Mutex {
    pub fn try_lock(&self) -> Option<MutexGuard<'_>> {
        self.state.compare_exchange(FREE, TAKEN, SeqCst, SeqCst).ok().map(|_| self.taken())
    }

    /// Waits for it; `None` if this thread has it already.
    pub fn lock(&self) -> Option<MutexGuard<'_>> {
        if self.holder.load(Relaxed) == thread::id() {
            return None;
        }
        self.try_lock().or_else(|| {
            while self.state.swap(AWAITED, SeqCst) != FREE {
                thread::wait_while(&self.state, AWAITED, None);
            }
            Some(self.taken())
        })
    }

    fn taken(&self) -> MutexGuard<'_> {
        self.holder.store(thread::id(), Relaxed);
        MutexGuard(self)
    }
}

impl Drop for MutexGuard<'_> {
    fn drop(&mut self) {
        self.0.holder.store(0, Relaxed);
        if self.0.state.swap(FREE, SeqCst) == AWAITED {
            thread::wake_one(&self.0.state);
        }
    }
}
