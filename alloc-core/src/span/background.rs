//! The thread that gives memory back while the program is idle.

use super::{holder, release};
use crate::os::clock::{self, MILLISECOND, SECOND};
use crate::os::settings::{BACKGROUND, DECAY};
use crate::os::{Isolated, pages, thread};
use core::ffi::c_void;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

struct Status {
    /// Relaxed: one elects the thread's starter, and the other only ends its sleep early.
    started: AtomicBool,
    changes: AtomicU32,
    /// SeqCst: each side says that it is there and then looks for the other, so both cannot miss.
    is_in_round: AtomicBool,
    pauses: AtomicU32,
}

static STATUS: Isolated<Status> = Isolated(Status {
    started: AtomicBool::new(false),
    changes: AtomicU32::new(0),
    is_in_round: AtomicBool::new(false),
    pauses: AtomicU32::new(0),
});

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

/// Runs `work` between the thread's rounds, so that no free span is in that thread's hands.
pub fn paused<T>(work: impl FnOnce() -> T) -> T {
    const NAP: u64 = MILLISECOND / 10;
    STATUS.pauses.fetch_add(1, SeqCst);
    // The round may be waiting for a hook's lock that the caller has, so this wait is bounded.
    let is_awaited = |_: &u64| STATUS.is_in_round.load(SeqCst) && !pages::is_called_back();
    (0..SECOND / NAP).take_while(is_awaited).for_each(|_| clock::sleep(NAP));
    let result = work();
    // A hook may have forked meanwhile.
    let _ = STATUS.pauses.fetch_update(SeqCst, SeqCst, |pauses| pauses.checked_sub(1));
    result
}

pub fn forget_in_child() {
    STATUS.started.store(false, Relaxed);
    STATUS.is_in_round.store(false, SeqCst);
    STATUS.pauses.store(0, SeqCst);
}

/// Returns the longest wait until the next.
fn round() -> u64 {
    if BACKGROUND.is("off") {
        return u64::MAX;
    }
    STATUS.is_in_round.store(true, SeqCst);
    let pause = (STATUS.pauses.load(SeqCst) == 0).then(|| {
        release::tidy();
        holder::get().map_or(u64::MAX, |holder| (holder.tick)())
    });
    STATUS.is_in_round.store(false, SeqCst);
    pause.unwrap_or(0)
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    loop {
        let changes = STATUS.changes.load(Relaxed);
        let pause = round().min(DECAY.get() / 4);
        thread::wait_while(&STATUS.changes, changes, Some(pause.clamp(5 * MILLISECOND, 10 * SECOND)));
    }
}
