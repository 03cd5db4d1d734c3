//! The thread that takes samples and rewrites the file.

use super::Record;
use crate::os::clock::{self, MILLISECOND, SECOND};
use crate::os::worker::{Job, Worker};
use crate::os::{Isolated, settings, thread};
use core::ffi::c_uint;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

const SHORTEST_INTERVAL: u64 = 10 * MILLISECOND;

struct State {
    worker: Worker,
    /// SeqCst: a thread that sees a wake-up's count also sees its reason.
    wake_ups: AtomicU32,
}

/// Its work ends only with the process.
static STATE: Isolated<State> = Isolated(State {
    worker: Worker::new(&Job { name: c"rdmalloc-stats", has_work: || true, open: || Ok(()), run, wake, close: || {} }),
    wake_ups: AtomicU32::new(0),
});

pub fn spawn() {
    if settings::STATS_INTERVAL.get() != settings::UNLIMITED && STATE.worker.start().is_err() {
        settings::warn(format_args!("no thread can be started, so the statistics file is written only at exit"));
    }
}

fn wake() {
    STATE.wake_ups.fetch_add(1, SeqCst);
    thread::wake_one(&STATE.wake_ups);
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

fn run() {
    leave_descriptor_table();
    let interval = settings::STATS_INTERVAL.get().max(SHORTEST_INTERVAL);
    let born = clock::precise();
    // Waiting for a core that the program is using costs nothing. Waiting for a file server is load on that server.
    let mut sampling = Pace { next: born + SHORTEST_INTERVAL, meter: clock::of_thread };
    let mut writing = Pace { next: born.saturating_add(interval), meter: clock::precise };
    loop {
        let wake_ups = STATE.wake_ups.load(SeqCst);
        if !STATE.worker.goes_on() {
            return;
        }
        let pause = sampling.next.min(writing.next).saturating_sub(clock::precise());
        thread::wait_while(&STATE.wake_ups, wake_ups, Some(pause));
        let mut record = Record::lock();
        if record.finished {
            (sampling.next, writing.next) = (u64::MAX, u64::MAX);
            continue;
        }
        // The first samples come faster, so that a short run has a shape too.
        let young = (clock::since(born) / 4).clamp(SHORTEST_INTERVAL, interval);
        sampling.run_if_due(young, || record.take_sample());
        // A failure leaves the last good file, and is reported at exit if it lasts.
        writing.run_if_due(interval, || _ = record.write_file());
    }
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
