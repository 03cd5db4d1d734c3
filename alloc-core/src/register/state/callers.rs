//! Which threads may call a domain's backend: any, or for a `SINGLE_ISSUER` ring only its own.
//!
//! Nothing tells the two sorts of ring apart until one refuses a thread, and asking takes a system call. So a domain
//! remembers the answers.

use crate::os::thread;
use crate::register::types::Device;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

const ANY: usize = 0;
/// The backend has refused a thread, so it accepts only one. A thread's id leaves this bit free.
const BOUND: usize = 1;

/// [`ANY`], or the thread that the backend last accepted, if one is known, beside [`BOUND`].
///
/// Relaxed: it is written under the backend mutex, and a reader without that only decides whether to take it.
pub struct Callers(AtomicUsize);

impl Callers {
    /// A domain is opened by a thread that may call its backend.
    pub(super) fn reset(&self, device: &Device) {
        self.0.store(device.accepts_thread.map_or(ANY, |_| thread::id()), Relaxed);
    }

    /// Whether this thread may call the backend. `None` if the backend has to be asked.
    pub fn include_this_thread(&self) -> Option<bool> {
        match self.0.load(Relaxed) {
            ANY => Some(true),
            BOUND => None,
            word if word & !BOUND == thread::id() => Some(true),
            word => (word & BOUND != 0).then_some(false),
        }
    }

    /// Records the backend's answer to this thread.
    pub fn note(&self, is_accepted: bool) {
        // A refusal outdates what was known: a ring that starts disabled takes any thread until one enables it.
        self.0.store(if is_accepted { self.0.load(Relaxed) & BOUND | thread::id() } else { BOUND }, Relaxed);
    }
}
