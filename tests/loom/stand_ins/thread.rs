//! Identity, exit handlers and futexes, for loom's threads.

use super::sync;
use crate::execution;
use core::ffi::c_void;
use std::cell::RefCell;

type AtExit = unsafe extern "C" fn(*mut c_void);

loom::thread_local! {
    static VALUES: Box<RefCell<Vec<(usize, AtExit, *mut c_void)>>> = Box::default();
}

pub fn id() -> usize {
    VALUES.with(|values| values.as_ptr().addr())
}

pub use loom::thread::yield_now;

pub fn run_exit_handlers() {
    while let Some((_, at_exit, value)) = VALUES.with(|values| values.borrow_mut().pop()) {
        // SAFETY: promised to `Key::set`.
        unsafe { at_exit(value) };
    }
}

pub struct Key(AtExit);

impl Key {
    pub const fn new(at_exit: AtExit) -> Self {
        Self(at_exit)
    }

    pub fn reserve(&self) {}

    fn number(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    pub fn get(&self) -> *mut c_void {
        let own = VALUES.with(|values| values.borrow().iter().copied().find(|entry| entry.0 == self.number()));
        own.map_or(core::ptr::null_mut(), |entry| entry.2)
    }

    pub unsafe fn set(&self, value: *const c_void) -> bool {
        VALUES.with(|values| {
            values.borrow_mut().retain(|entry| entry.0 != self.number());
            values.borrow_mut().push((self.number(), self.0, value.cast_mut()));
        });
        true
    }
}

/// Only a mutex is ever waited for, as rdmalloc's own threads do not start.
fn as_mutex(word: &dyn core::any::Any) -> Option<&sync::AtomicU32> {
    word.downcast_ref()
}

/// It never wakes early, so a lost wake-up shows as a deadlock.
pub fn wait_while(word: &dyn core::any::Any, value: u32, _: Option<u64>) {
    let (mutex, sleepers) = execution::futex();
    let held = mutex.lock().unwrap();
    if as_mutex(word).unwrap().load(sync::Ordering::SeqCst) == value {
        drop(sleepers.wait(held));
    }
}

pub fn wake_one(word: &dyn core::any::Any) {
    if as_mutex(word).is_some() {
        let (mutex, sleepers) = execution::futex();
        let _held = mutex.lock().unwrap();
        sleepers.notify_one();
    }
}

pub fn uncancellable<T>(work: impl FnOnce() -> T) -> T {
    work()
}
