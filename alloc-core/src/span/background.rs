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
    /// A round is wanted before the pause is over. SeqCst, as one such reason.
    is_woken: AtomicBool,
    /// SeqCst: each side says that it is there and then looks for the other, so both cannot miss.
    is_in_round: AtomicBool,
    pauses: AtomicU32,
}

static STATUS: Isolated<Status> = Isolated(Status {
    worker: Worker::new(&Job { name: c"rdmalloc", has_work, open: || Ok(()), run, wake, close: || {} }),
    domains: AtomicU32::new(0),
    stays_until: AtomicU64::new(0),
    changes: AtomicU32::new(0),
    is_woken: AtomicBool::new(false),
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
    replan();
    STATUS.worker.stop_if_idle();
}

pub fn domain_opened() {
    STATUS.domains.fetch_add(1, SeqCst);
    start_if_needed();
    replan();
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

/// Has the thread make a round at once.
pub fn wake() {
    STATUS.is_woken.store(true, SeqCst);
    replan();
}

/// Has the thread work out anew, from the settings and the domains, when its next round is due. A round now would have
/// nothing overdue to do, and would only take work from under the program's own calls.
pub fn replan() {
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

/// False if the thread is paused.
fn round() -> bool {
    STATUS.is_in_round.store(true, SeqCst);
    let is_allowed = STATUS.pauses.load(SeqCst) == 0;
    if is_allowed {
        STATUS.is_woken.store(false, SeqCst);
        crate::os::listener::get().inspect(|listener| (listener.catch_up)());
        release::tidy();
        holder::get().inspect(|holder| (holder.tick)());
    }
    STATUS.is_in_round.store(false, SeqCst);
    is_allowed
}

fn run() {
    let mut last_round = clock::precise();
    loop {
        let changes = STATUS.changes.load(SeqCst);
        if !STATUS.worker.goes_on() {
            return;
        }
        let pause = holder::get().map_or(u64::MAX, |holder| (holder.longest_pause)());
        let pause = pause.min(DECAY.get() / 4).min(10 * SECOND);
        if (STATUS.is_woken.load(SeqCst) || clock::since(last_round) >= pause) && round() {
            last_round = clock::precise();
        }
        let rest = if STATUS.is_woken.load(SeqCst) { 0 } else { pause.saturating_sub(clock::since(last_round)) };
        thread::wait_while(&STATUS.changes, changes, Some(rest.max(5 * MILLISECOND)));
    }
}
