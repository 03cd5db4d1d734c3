//! The lock, over loom's mutex.

use crate::execution::{self, Handle};
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};

pub struct Lock<T>(Handle, UnsafeCell<T>);

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a mut T, loom::sync::MutexGuard<'static, ()>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(Handle::new(0), UnsafeCell::new(value))
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let held = execution::mutex(&self.0).lock().unwrap();
        // SAFETY: this thread holds the mutex.
        Guard(unsafe { &mut *self.1.get() }, held)
    }

    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let held = execution::mutex(&self.0).try_lock().ok()?;
        // SAFETY: this thread holds the mutex.
        Some(Guard(unsafe { &mut *self.1.get() }, held))
    }

    pub fn across_fork(&self, _: super::fork::Phase) {
        unreachable!("no scenario forks");
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0
    }
}
