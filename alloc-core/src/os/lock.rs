//! The lock for short critical sections. It is never held across a system call or a backend call.

use super::{errno, fork};
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use spin::mutex::{SpinMutex, SpinMutexGuard};

pub struct SpinLock<T> {
    mutex: SpinMutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

pub struct Guard<'a, T> {
    lock: &'a SpinLock<T>,
    /// `None` in the forking thread, which holds the mutex already.
    _held: Option<SpinMutexGuard<'a, ()>>,
    _exclusive: PhantomData<&'a mut T>,
}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self { mutex: SpinMutex::new(()), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        let held = self.mutex.try_lock().or_else(|| wait_for(&self.mutex));
        Guard { lock: self, _held: held, _exclusive: PhantomData }
    }

    /// For a [`fork::Hooks`]: takes the lock before the fork, and gives it up afterwards.
    pub fn across_fork(&self, phase: fork::Phase) {
        match phase {
            fork::Phase::Before => core::mem::forget(wait_for(&self.mutex)),
            // SAFETY: this thread took the mutex in `Phase::Before`, and forgot the guard.
            fork::Phase::Parent | fork::Phase::Child => unsafe { self.mutex.force_unlock() },
        }
    }
}

#[cold]
fn wait_for(mutex: &SpinMutex<()>) -> Option<SpinMutexGuard<'_, ()>> {
    const SPINS_BEFORE_YIELD: usize = 128;
    loop {
        for _ in 0..SPINS_BEFORE_YIELD {
            if !mutex.is_locked()
                && let Some(held) = mutex.try_lock()
            {
                return Some(held);
            }
            core::hint::spin_loop();
        }
        // Other libraries' fork handlers allocate while ours hold every lock.
        if fork::holds_all_locks() {
            return None;
        }
        // SAFETY: no preconditions.
        errno::preserved(|| unsafe { libc::sched_yield() });
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this thread holds the mutex, and never locks it twice.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.lock.value.get() }
    }
}
