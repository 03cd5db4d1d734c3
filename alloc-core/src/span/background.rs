//! The thread that gives memory back while the program is idle.

use super::{holder, release};
use crate::os::clock::{self, MILLISECOND, SECOND};
use crate::os::settings::{BACKGROUND, DECAY};
use crate::os::worker::{Job, Worker};
use crate::os::{Isolated, pages, thread};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

struct Status {
    worker: Worker,
    /// The reasons to run: open domains, and a time until which to stay. SeqCst, as [`Worker`] asks.
    domains: AtomicU32,
    stays_until: AtomicU64,
    /// SeqCst: a thread that sees a wake-up's count also sees its reason.
    changes: AtomicU32,
    /// SeqCst: each side says that it is there and then looks for the other, so both cannot miss.
    is_in_round: AtomicBool,
    pauses: AtomicU32,
}

static STATUS: Isolated<Status> = Isolated(Status {
    worker: Worker::new(&Job { name: c"rdmalloc", has_work, open: || Ok(()), run, wake, close: || {} }),
    domains: AtomicU32::new(0),
    stays_until: AtomicU64::new(0),
    changes: AtomicU32::new(0),
    is_in_round: AtomicBool::new(false),
    pauses: AtomicU32::new(0),
});

fn has_work() -> bool {
    let is_staying = || Some(STATUS.stays_until.load(SeqCst)).is_some_and(|end| end != 0 && clock::coarse() < end);
    BACKGROUND.is("on") || (!BACKGROUND.is("off") && (STATUS.domains.load(SeqCst) > 0 || is_staying()))
}

/// Starts the thread if the setting asks for it. It allocates, so no lock may be held.
#[inline]
pub fn start_if_asked() {
    if BACKGROUND.is("on") {
        start_if_needed();
    }
}

/// Starts the thread if it has work. Without a thread, the program's own calls do that work. No lock may be held.
pub fn start_if_needed() {
    if has_work() {
        let _ = STATUS.worker.start();
    }
}

/// Starts, wakes or stops the thread after a change of settings.
pub fn follow_settings() {
    start_if_needed();
    wake();
    STATUS.worker.stop_if_idle();
}

pub(super) fn has_domain() -> bool {
    STATUS.domains.load(SeqCst) > 0
}

pub fn domain_opened() {
    STATUS.domains.fetch_add(1, SeqCst);
    start_if_needed();
    wake();
}

/// After the last domain, the thread has gone when this returns, unless the setting asks for it.
pub fn domain_closed() {
    if STATUS.domains.fetch_update(SeqCst, SeqCst, |domains| domains.checked_sub(1)) == Ok(1) {
        STATUS.stays_until.store(0, SeqCst);
        STATUS.worker.stop_if_idle();
    }
}

/// Keeps the thread for as long as memory that is free now takes to decay, for a process without a domain.
pub fn stay_for_decay() {
    let time = DECAY.get().saturating_mul(3).clamp(SECOND, 60 * SECOND);
    STATUS.stays_until.store(clock::coarse() + time, SeqCst);
    start_if_needed();
}

/// Has the thread look at the settings and the domains again.
pub fn wake() {
    STATUS.changes.fetch_add(1, SeqCst);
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
    STATUS.domains.store(0, SeqCst);
    STATUS.stays_until.store(0, SeqCst);
    STATUS.is_in_round.store(false, SeqCst);
    STATUS.pauses.store(0, SeqCst);
}

/// Returns the longest wait until the next.
fn round() -> u64 {
    STATUS.is_in_round.store(true, SeqCst);
    let pause = (STATUS.pauses.load(SeqCst) == 0).then(|| {
        crate::os::listener::get().inspect(|listener| (listener.catch_up)());
        release::tidy();
        holder::get().map_or(u64::MAX, |holder| (holder.tick)())
    });
    STATUS.is_in_round.store(false, SeqCst);
    pause.unwrap_or(0)
}

fn run() {
    loop {
        let changes = STATUS.changes.load(SeqCst);
        if !STATUS.worker.goes_on() {
            return;
        }
        let pause = round().min(DECAY.get() / 4);
        thread::wait_while(&STATUS.changes, changes, Some(pause.clamp(5 * MILLISECOND, 10 * SECOND)));
    }
}
