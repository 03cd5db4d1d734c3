//! A memory barrier whose whole cost falls on the rare side.
//!
//! A [`light`] barrier on one thread and a [`heavy`] one on another order as two full fences do.
//! With `membarrier` the light one only restrains the compiler. Without it both are fences.

use super::{Isolated, clock, errno};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, compiler_fence, fence};

struct Mode {
    /// Relaxed: `heavy` waits for a change to be seen.
    needs_fences: AtomicBool,
    /// Whether some thread may have passed a light barrier that was no fence. Release and acquire: whoever clears it
    /// has waited for all of those.
    has_had_no_fences: AtomicBool,
}

static MODE: Isolated<Mode> =
    Isolated(Mode { needs_fences: AtomicBool::new(false), has_had_no_fences: AtomicBool::new(false) });

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    errno::checked(|| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } as isize).is_ok()
}

fn enrol() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
}

/// Call this before the first barrier.
pub fn prepare() {
    if enrol() { MODE.has_had_no_fences.store(true, SeqCst) } else { MODE.needs_fences.store(true, SeqCst) }
}

#[inline(always)]
pub fn light() {
    compiler_fence(SeqCst);
    if MODE.needs_fences.load(Relaxed) {
        super::unlikely();
        fence(SeqCst);
    }
}

pub fn heavy() {
    fence(SeqCst);
    let interrupt_all = || membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    if !MODE.needs_fences.load(Acquire) {
        if interrupt_all() || (enrol() && interrupt_all()) {
            return;
        }
        MODE.needs_fences.store(true, SeqCst);
    }
    // A sandbox has closed around the running process. Stores that other threads made without a fence become visible
    // within microseconds, so they are long out when this wait ends. Every thread that comes until then waits too.
    if MODE.has_had_no_fences.load(Acquire) {
        clock::sleep(20 * clock::MILLISECOND);
        MODE.has_had_no_fences.store(false, Release);
    }
}
