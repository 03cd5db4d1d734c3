//! Decides which calls fail.

use crate::oracle::call;
use crate::script::{Dice, Faults};
use std::sync::Mutex;

/// The calls that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Site {
    Mmap,
    Munmap,
    Madvise,
    Mremap,
    Sample,
    Msync,
    Membarrier,
    Openat,
    Register,
    Deregister,
    /// Making, checking and removing a ring's table, and closing the stand-in.
    OpenOrClose,
}

impl Site {
    fn errors(self) -> &'static [i32] {
        match self {
            Site::Mmap | Site::Munmap | Site::Mremap => &[libc::ENOMEM],
            Site::Madvise | Site::Sample => &[libc::EINVAL, libc::EAGAIN],
            Site::Msync | Site::Membarrier => &[libc::EPERM, libc::ENOSYS],
            Site::Openat => &[libc::EMFILE],
            Site::Register => &[libc::ENOMEM, libc::EIO, libc::EINVAL, libc::EFAULT, libc::ENODEV],
            Site::Deregister | Site::OpenOrClose => &[libc::EIO, libc::EBUSY, libc::ENODEV],
        }
    }
}

struct State {
    plan: Faults,
    calls: u64,
    first_failure: Option<Site>,
}

static STATE: Mutex<State> = Mutex::new(State { plan: Faults::None, calls: 0, first_failure: None });

/// Starts on a plan, and returns where the last one first made a call fail.
pub(crate) fn follow(plan: Faults) -> Option<Site> {
    std::mem::replace(&mut *STATE.lock().unwrap(), State { plan, calls: 0, first_failure: None }).first_failure
}

/// The errno value with which this call is to fail.
pub(super) fn at(site: Site) -> Result<(), i32> {
    if !call::is_running() {
        return Ok(());
    }
    let mut state = STATE.lock().unwrap();
    let number = state.calls;
    state.calls += u64::from(site == Site::Membarrier || !matches!(state.plan, Faults::Membarrier(_)));
    let is_backend = |site| site >= Site::Register;
    let fails = match state.plan {
        Faults::None => false,
        Faults::At(first) => number == first,
        // A device that has gone away fails all of its calls.
        Faults::From(first) => {
            number == first || state.first_failure.is_some_and(|old| old == site || is_backend(old) && is_backend(site))
        }
        Faults::OneIn(odds) => Dice::Seeded(number).one_in(odds as usize),
        Faults::Membarrier(first) => site == Site::Membarrier && number >= first,
    };
    if !fails {
        return Ok(());
    }
    state.first_failure.get_or_insert(site);
    call::note(|events| events.faults += u32::from(site != Site::Membarrier));
    Err(Dice::Seeded(!number).pick(site.errors()))
}
