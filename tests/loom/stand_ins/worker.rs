//! Workers that never start, as only a scenario starts threads.

use super::Error;
use core::ffi::CStr;

pub struct Job {
    pub name: &'static CStr,
    pub has_work: fn() -> bool,
    pub open: fn() -> Result<(), Error>,
    pub run: fn(),
    pub wake: fn(),
    pub close: fn(),
}

pub struct Worker;

pub(super) fn forget_in_child() {}

impl Worker {
    pub const fn new(_: &'static Job) -> Self {
        Self
    }

    pub fn start(&self) -> Result<(), Error> {
        Err(Error::new(libc::EAGAIN, "only a scenario starts threads"))
    }

    pub fn goes_on(&self) -> bool {
        false
    }

    pub fn undisturbed<T>(&self, work: impl FnOnce() -> T) -> T {
        work()
    }

    pub fn stop_if_idle(&self) {}
}
