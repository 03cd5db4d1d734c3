//! The thread that gives memory back while the program is idle.

use super::{holder, release};
use crate::os::clock::{MILLISECOND, SECOND};
use crate::os::settings::{BACKGROUND, DECAY};
use crate::os::{Isolated, thread};
use core::ffi::c_void;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

/// Relaxed: one elects the thread's starter, and the other only ends its sleep early.
struct Status {
    started: AtomicBool,
    changes: AtomicU32,
}

static STATUS: Isolated<Status> = Isolated(Status { started: AtomicBool::new(false), changes: AtomicU32::new(0) });

/// Starts the thread if the setting asks for it. It allocates, so no lock may be held.
#[inline]
pub fn start_if_asked() {
    if BACKGROUND.is("on") {
        start_unless_forbidden();
    }
}

/// For a process that registers memory. Without a thread, the program's own calls do its work.
pub fn start_unless_forbidden() {
    if !STATUS.started.load(Relaxed) && !BACKGROUND.is("off") && !STATUS.started.swap(true, Relaxed) {
        let _ = thread::spawn(c"rdmalloc", run);
    }
}

/// Has the thread look at the settings and the domains again.
pub fn wake() {
    STATUS.changes.fetch_add(1, Relaxed);
    thread::wake_one(&STATUS.changes);
}

pub fn forget_in_child() {
    STATUS.started.store(false, Relaxed);
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    loop {
        let changes = STATUS.changes.load(Relaxed);
        let mut pause = DECAY.get() / 4;
        if !BACKGROUND.is("off") {
            release::tidy();
            pause = pause.min(holder::get().map_or(pause, |holder| (holder.tick)()));
        }
        thread::wait_while(&STATUS.changes, changes, Some(pause.clamp(5 * MILLISECOND, 10 * SECOND)));
    }
}
