//! Monotonic time in nanoseconds.

use super::errno;

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;

fn read(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// Cheap, and good to a scheduler tick.
pub fn coarse() -> u64 {
    read(libc::CLOCK_MONOTONIC_COARSE)
}

pub fn precise() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// Whether [`precise`] has reached a time, as a timer that was set to it has. Far from that time this is cheap.
pub fn has_come(time: u64) -> bool {
    /// More than the coarse clock lags, even on a machine whose ticks come late.
    const LAG: u64 = 100 * MILLISECOND;
    time == 0 || (time != u64::MAX && time <= coarse() + LAG && time <= precise())
}

/// The time since a reading of [`precise`]. A preloaded library may have set the clock back.
pub fn since(began: u64) -> u64 {
    precise().saturating_sub(began)
}

/// Since 1970. Unlike the others, it may jump.
pub fn wall() -> u64 {
    read(libc::CLOCK_REALTIME)
}

/// The processor time that this thread has used.
pub fn of_thread() -> u64 {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub fn sleep(nanoseconds: u64) {
    let mut left = timespec(nanoseconds);
    let left = &raw mut left;
    // SAFETY: `left` is a valid timespec. The raw call is no cancellation point.
    while errno::checked(|| unsafe { libc::syscall(libc::SYS_nanosleep, left, left) } as isize) == Err(libc::EINTR) {}
}

pub(super) fn timespec(nanoseconds: u64) -> libc::timespec {
    libc::timespec { tv_sec: (nanoseconds / SECOND) as _, tv_nsec: (nanoseconds % SECOND) as _ }
}
