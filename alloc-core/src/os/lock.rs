//! The lock for short critical sections. A waiter spins for a moment, and then sleeps on a futex.
//!
//! The lock's word names the thread that holds it. That is how `fork` tells the locks that it must wait for from one
//! that its own thread holds, in code that a signal handler has interrupted.

use super::clock::MILLISECOND;
use super::order::Ranked;
use super::{fork, thread};
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use spin::mutex::SpinMutex;
use spin::relax::{RelaxStrategy, Spin};

/// Zeroed memory is an unlocked lock.
pub struct Lock<T> {
    raw: RawLock,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T: Ranked> {
    lock: &'a Lock<T>,
    /// False in the forking thread, which keeps the lock until the fork is over.
    unlocks: bool,
    /// Whether it is the thread's only lock of its rank.
    is_first: bool,
    _exclusive: PhantomData<&'a mut T>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl<T: Ranked> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self {
            raw: RawLock { word: AtomicUsize::new(FREE), spinner: SpinMutex::new(()) },
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        T::RANK.check();
        let is_first = T::RANK.enter();
        self.guard(self.raw.try_take(0) || self.raw.take_slowly(), is_first)
    }

    /// `None` if any thread holds the lock, this one included.
    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let is_first = T::RANK.enter();
        self.raw.try_take(0).then(|| self.guard(true, is_first)).or_else(|| (T::RANK.leave(is_first), None).1)
    }

    #[inline]
    fn guard(&self, unlocks: bool, is_first: bool) -> Guard<'_, T> {
        Guard { lock: self, unlocks, is_first, _exclusive: PhantomData, _stays_on_its_thread: PhantomData }
    }

    /// For a [`fork::Hooks`]: takes the lock before the fork, and gives it up afterwards.
    pub fn across_fork(&self, phase: fork::Phase) {
        match phase {
            fork::Phase::Before => self.raw.take_for_fork(),
            fork::Phase::Parent if self.raw.is_held_for_own_fork() => self.raw.give_up(),
            fork::Phase::Parent => {}
            fork::Phase::Child => self.raw.free_in_child(),
        }
    }
}

impl<T: Ranked> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this thread holds the lock, and never locks it twice.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: Ranked> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T: Ranked> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.unlocks {
            self.lock.raw.give_up();
        }
        T::RANK.leave(self.is_first);
    }
}

const FREE: usize = 0;
/// A thread may be asleep on the word.
const AWAITED: usize = 1;
/// The holder took the lock in order to fork.
const FOR_FORK: usize = 2;
/// In a forked child: the holder is code that the forking signal handler interrupted.
const INTERRUPTED: usize = 4;

struct RawLock {
    /// `FREE`, or the holder's [`thread::id`] with the flags above. Taking it acquires and giving it up releases; no
    /// other access publishes anything.
    word: AtomicUsize,
    /// Held by the one waiter that spins. More would only take the word's cache line from the holder.
    spinner: SpinMutex<()>,
}

fn holder(word: usize) -> usize {
    word & !(AWAITED | FOR_FORK | INTERRUPTED)
}

impl RawLock {
    #[inline]
    fn try_take(&self, flags: usize) -> bool {
        self.word.compare_exchange(FREE, thread::id() | flags, Acquire, Relaxed).is_ok()
    }

    #[inline]
    fn give_up(&self) {
        let word = self.word.swap(FREE, Release);
        if word & (AWAITED | INTERRUPTED) != 0 {
            self.hand_over(word);
        }
    }

    #[cold]
    fn hand_over(&self, word: usize) {
        thread::wake_one(&self.word);
        if word & INTERRUPTED != 0 {
            fork::interrupted_lock_given_up();
        }
    }

    /// False if this thread has the lock already for a fork, as when another library's fork handler allocates.
    #[cold]
    fn take_slowly(&self) -> bool {
        let always = |holder| {
            fork::note_wait_for(holder);
            true
        };
        !self.is_held_for_own_fork() && self.wait(0, always)
    }

    /// Takes the lock, unless `is_worth_waiting_for` its holder says no.
    fn wait(&self, flags: usize, is_worth_waiting_for: impl Fn(usize) -> bool) -> bool {
        // A wake-up is late if a signal handler interrupts the thread that owes it, and that handler may wait for us.
        const LONGEST_SLEEP: u64 = 20 * MILLISECOND;
        if self.spin(flags) {
            return true;
        }
        // Others may be asleep too, so whoever has slept takes the lock as awaited.
        while !self.try_take(flags | AWAITED) {
            let word = self.word.load(Relaxed);
            if word != FREE && self.word.compare_exchange(word, word | AWAITED, Relaxed, Relaxed).is_ok() {
                if !is_worth_waiting_for(holder(word)) {
                    return false;
                }
                thread::wait_while(&self.word, (word | AWAITED) as u32, Some(LONGEST_SLEEP));
            }
        }
        true
    }

    fn spin(&self, flags: usize) -> bool {
        const SPINS: usize = 128;
        let Some(_spinning) = self.spinner.try_lock() else { return false };
        (0..SPINS).any(|_| {
            Spin::relax();
            self.word.load(Relaxed) == FREE && self.try_take(flags)
        })
    }

    fn is_held_for_own_fork(&self) -> bool {
        self.word.load(Relaxed) & !AWAITED == thread::id() | FOR_FORK
    }

    fn take_for_fork(&self) {
        let _ = self.try_take(FOR_FORK) || self.wait(FOR_FORK, fork::should_wait_for);
    }

    /// The other threads are gone. Only code of this thread that a signal interrupted may still hold the lock.
    fn free_in_child(&self) {
        let word = self.word.load(Relaxed);
        if holder(word) == thread::id() && word & FOR_FORK == 0 {
            self.word.store(word | INTERRUPTED, Relaxed);
            fork::interrupted_lock_found();
        } else {
            self.word.store(FREE, Relaxed);
        }
        if self.spinner.is_locked() {
            // SAFETY: it guards no data.
            unsafe { self.spinner.force_unlock() };
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use crate::os::clock;
    use crate::os::order::{self, Rank};

    impl Ranked for u8 {
        const RANK: Rank = Rank::Registry;
    }

    impl Ranked for u32 {
        const RANK: Rank = Rank::Store;
    }

    #[test]
    fn locks_nest_in_the_order_of_their_ranks() {
        let (outer, inner) = (Lock::new(0u8), Lock::new(0u32));
        let (first, second) = (outer.lock(), inner.lock());
        drop(first);
        assert!(order::is_inside_cache() && outer.try_lock().is_some());
        drop(second);
        assert!(!order::is_inside_cache());
    }

    #[test]
    #[cfg(debug_assertions)]
    #[should_panic = "Registry is locked out of order"]
    fn a_lock_out_of_order_is_caught() {
        let (outer, inner) = (Lock::new(0u8), Lock::new(0u32));
        drop((inner.lock(), outer.lock()));
    }

    #[test]
    fn zeroed_memory_is_an_unlocked_lock() {
        // SAFETY: the promise under test.
        let lock: Lock<u8> = unsafe { core::mem::zeroed() };
        let held = lock.try_lock();
        assert!(held.is_some() && lock.try_lock().is_none());
        drop(held);
        assert!(lock.try_lock().is_some());
    }

    #[test]
    fn no_update_is_lost() {
        let lock = Lock::new(0u32);
        let count = || (0..50_000).for_each(|_| *lock.lock() += 1);
        std::thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(count)));
        assert_eq!(*lock.lock(), 8 * 50_000);
    }

    #[test]
    fn a_waiter_sleeps() {
        let lock = Lock::new(());
        std::thread::scope(|scope| {
            let held = lock.lock();
            let waiter = scope.spawn(|| (drop(lock.lock()), clock::of_thread()).1);
            clock::sleep(300 * MILLISECOND);
            drop(held);
            assert!(waiter.join().unwrap() < 30 * MILLISECOND);
        });
    }
}
