//! A memory barrier whose whole cost falls on the rare side.
//!
//! A [`light`] barrier on one thread and a [`heavy`] one on another order as two full fences do.
//! With `membarrier` the light one only restrains the compiler. Without it both are fences.

use super::{Isolated, clock, errno};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, compiler_fence, fence};

/// Relaxed: it is set before any domain exists, and `heavy` waits for a change to be seen.
static NEEDS_FENCES: Isolated<AtomicBool> = Isolated(AtomicBool::new(false));

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    errno::checked(|| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } as isize).is_ok()
}

fn enrol() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
}

/// Call this before the first barrier.
pub fn prepare() {
    if !enrol() {
        NEEDS_FENCES.store(true, Relaxed);
    }
}

#[inline(always)]
pub fn light() {
    compiler_fence(SeqCst);
    if NEEDS_FENCES.load(Relaxed) {
        super::unlikely();
        fence(SeqCst);
    }
}

pub fn heavy() {
    fence(SeqCst);
    let interrupt_all = || membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    if NEEDS_FENCES.load(Relaxed) || interrupt_all() || (enrol() && interrupt_all()) {
        return;
    }
    // A sandbox has closed around the running process. Stores that other threads made without a
    // fence become visible within microseconds, so they are long out when this wait ends.
    NEEDS_FENCES.store(true, SeqCst);
    clock::sleep(20 * clock::MILLISECOND);
}
