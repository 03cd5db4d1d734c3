//! The thread that takes samples and rewrites the file.

use super::Record;
use crate::os::clock::{self, MILLISECOND, SECOND};
use crate::os::{Isolated, errno, settings, thread};
use core::ffi::{c_uint, c_void};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

const SHORTEST_INTERVAL: u64 = 10 * MILLISECOND;

struct State {
    /// Both are relaxed, as they publish nothing else.
    stop: AtomicU32,
    /// The kernel's id of the thread, or 0 until it runs.
    id: AtomicU32,
    starter: thread::Key,
}

static STATE: Isolated<State> =
    Isolated(State { stop: AtomicU32::new(0), id: AtomicU32::new(0), starter: thread::Key::new(stop_and_wait) });

pub fn spawn() {
    if settings::STATS_INTERVAL.get() == settings::UNLIMITED {
        return;
    }
    if thread::spawn(c"rdmalloc-stats", run).is_err() {
        return settings::warn(format_args!(
            "no thread can be started, so the statistics file is written only at exit"
        ));
    }
    // SAFETY: `stop_and_wait` ignores the value.
    unsafe { STATE.starter.set(core::ptr::dangling()) };
}

/// A forked child has no sampler to wait for.
pub fn forget() {
    // SAFETY: null is always allowed.
    unsafe { STATE.starter.set(core::ptr::null()) };
}

/// Runs if the thread that started the sampler ends before the process does. A process ends with its last thread, which
/// must be one of the program's own.
extern "C" fn stop_and_wait(_: *mut c_void) {
    STATE.stop.store(1, Relaxed);
    thread::wake_one(&STATE.stop);
    // SAFETY: signal 0 only asks whether the thread exists.
    let exists =
        |id: u32| errno::checked(|| unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, 0) } as isize).is_ok();
    while Some(STATE.id.load(Relaxed)).filter(|&id| id != 0).is_none_or(exists) {
        clock::sleep(MILLISECOND);
    }
}

/// Spaces out a repeated piece of work, so that it takes little of the time however slow it is.
struct Pace {
    next: u64,
    /// The clock by which the work is charged.
    meter: fn() -> u64,
}

impl Pace {
    /// Sampling and writing each get this share, which keeps both together under 1%.
    const ONE_IN: u64 = 250;
    /// One stall of a file server must not silence the rest of the run.
    const LONGEST_PAUSE: u64 = 60 * SECOND;

    fn pause(cost: u64, interval: u64) -> u64 {
        interval.max((cost * Self::ONE_IN).min(Self::LONGEST_PAUSE))
    }

    fn run_if_due(&mut self, interval: u64, work: impl FnOnce()) {
        let now = clock::precise();
        if now >= self.next {
            let before = (self.meter)();
            work();
            self.next = now.saturating_add(Self::pause((self.meter)() - before, interval));
        }
    }
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    // SAFETY: no preconditions.
    STATE.id.store(unsafe { libc::syscall(libc::SYS_gettid) } as u32, Relaxed);
    leave_descriptor_table();
    let interval = settings::STATS_INTERVAL.get().max(SHORTEST_INTERVAL);
    let born = clock::precise();
    // Waiting for a core that the program is using costs nothing. Waiting for a file server is load on that server.
    let mut sampling = Pace { next: born + SHORTEST_INTERVAL, meter: clock::of_thread };
    let mut writing = Pace { next: born.saturating_add(interval), meter: clock::precise };
    while STATE.stop.load(Relaxed) == 0 {
        thread::wait_while(&STATE.stop, 0, Some(sampling.next.min(writing.next).saturating_sub(clock::precise())));
        let mut record = Record::lock();
        if record.finished {
            break;
        }
        // The first samples come faster, so that a short run has a shape too.
        let young = (clock::since(born) / 4).clamp(SHORTEST_INTERVAL, interval);
        sampling.run_if_due(young, || record.take_sample());
        // A failure leaves the last good file, and is reported at exit if it lasts.
        writing.run_if_due(interval, || _ = record.write_file());
    }
    core::ptr::null_mut()
}

/// Gives this thread an empty table of its own, so that its files never take a number that the program expects.
/// Before Linux 5.9 it goes on sharing.
fn leave_descriptor_table() {
    // SAFETY: with this flag, only the thread's new copies are closed.
    unsafe { libc::syscall(libc::SYS_close_range, 0, c_uint::MAX, libc::CLOSE_RANGE_UNSHARE) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_work_is_done_less_often() {
        let pause = |cost| Pace::pause(cost, SECOND);
        assert_eq!([MILLISECOND, 20 * MILLISECOND, 30 * SECOND].map(pause), [SECOND, 5 * SECOND, 60 * SECOND]);
    }
}
