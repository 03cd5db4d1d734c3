//! A value that is written once, and that nobody waits for.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const EMPTY: u8 = 0;
const WRITING: u8 = 1;
const WRITTEN: u8 = 2;

/// For a result that every thread can work out for itself. A thread that loses the race to write it uses its own.
pub struct Once<T> {
    /// Release and acquire publish the value.
    state: AtomicU8,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: one thread writes the value, and others read it only afterwards.
unsafe impl<T: Send + Sync> Sync for Once<T> {}

impl<T: Copy> Once<T> {
    pub const fn empty() -> Self {
        Self { state: AtomicU8::new(EMPTY), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: it is written, and never changes again.
        (self.state.load(Acquire) == WRITTEN).then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }

    /// Keeps the value, unless another was offered first.
    pub fn offer(&self, value: T) {
        if self.state.compare_exchange(EMPTY, WRITING, Relaxed, Relaxed).is_ok() {
            // SAFETY: only the thread that won may write, and nobody reads yet.
            unsafe { (*self.value.get()).write(value) };
            self.state.store(WRITTEN, Release);
        }
    }
}
