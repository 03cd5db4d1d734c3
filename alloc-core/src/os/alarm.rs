//! A descriptor that is readable from a chosen time on, for an event loop to wait on.
//!
//! It is an epoll set of a timerfd and an eventfd. The timer alone would not do: one that is set to a time in the past
//! fires from an interrupt, so a `poll` straight afterwards could miss it.
//!
//! Setting it makes only raw system calls that never wait. No other library can hook those, so a lock may be held.

use super::{Error, clock, errno};
use core::ffi::{c_int, c_long};
use core::ptr;

pub struct Alarm {
    set: File,
    bell: File,
    timer: File,
    is_ringing: bool,
    timer_at: u64,
}

struct File(c_int);

impl File {
    fn open(call: impl FnOnce() -> c_int) -> Result<Self, i32> {
        errno::checked(|| call() as isize).map(|descriptor| Self(descriptor as c_int))
    }

    /// Reads or writes an eventfd's counter.
    fn transfer(&self, read_or_write: c_long) {
        let mut count = 1u64;
        // SAFETY: the buffer is writable, and has that size.
        errno::preserved(|| unsafe { libc::syscall(read_or_write, self.0, &raw mut count, size_of_val(&count)) });
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointer. Being raw, it is no cancellation point.
        errno::preserved(|| unsafe { libc::syscall(libc::SYS_close, self.0) });
    }
}

impl Alarm {
    pub const NOW: u64 = 0;
    pub const NEVER: u64 = u64::MAX;

    /// No lock may be held.
    pub fn open() -> Result<Self, Error> {
        Self::open_files().map_err(|errno| match errno {
            libc::EMFILE => Error::new(errno, "the process has too few descriptors left: RLIMIT_NOFILE (ulimit -n)"),
            _ => Error::reported(errno, "making an epoll set of an eventfd and a timerfd failed with errno {}"),
        })
    }

    fn open_files() -> Result<Self, i32> {
        // SAFETY: these calls take no pointer.
        let (set, bell, timer) = unsafe {
            (
                File::open(|| libc::epoll_create1(libc::EPOLL_CLOEXEC))?,
                File::open(|| libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?,
                File::open(|| libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC))?,
            )
        };
        for member in [&bell, &timer] {
            let mut interest = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
            // SAFETY: the event is valid.
            errno::checked(|| unsafe { libc::epoll_ctl(set.0, libc::EPOLL_CTL_ADD, member.0, &mut interest) } as isize)?;
        }
        Ok(Self { set, bell, timer, is_ringing: false, timer_at: Self::NEVER })
    }

    pub fn descriptor(&self) -> c_int {
        self.set.0
    }

    /// Has the descriptor be readable from this reading of [`clock::precise`] on, and not before.
    pub fn set(&mut self, time: u64) {
        if time != Self::NOW && time != core::mem::replace(&mut self.timer_at, time) {
            let (stop, it_interval) = (clock::timespec(0), clock::timespec(0));
            let new = libc::itimerspec {
                it_interval,
                it_value: if time == Self::NEVER { stop } else { clock::timespec(time) },
            };
            let (flags, old) = (libc::TFD_TIMER_ABSTIME, ptr::null_mut::<libc::itimerspec>());
            // SAFETY: the new setting is valid, and the old one is not asked for.
            errno::preserved(|| unsafe {
                libc::syscall(libc::SYS_timerfd_settime, self.timer.0, flags, &raw const new, old)
            });
        }
        if self.is_ringing != (time == Self::NOW) {
            self.is_ringing = !self.is_ringing;
            self.bell.transfer(if self.is_ringing { libc::SYS_write } else { libc::SYS_read });
        }
    }

    /// If it is set to now, wakes those again who wait only for changes, as with `EPOLLET`.
    pub fn repeat(&mut self) {
        if self.is_ringing {
            self.bell.transfer(libc::SYS_write);
        }
    }
}
