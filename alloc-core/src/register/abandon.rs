//! A domain whose owner has gone while it has leases, as a Rust destructor cannot fail or wait.
//!
//! All its regions are retired, so each release takes its slow path, and the last one closes the
//! domain. A release in any other domain pays nothing for this.

use super::domain::AT_RELEASE;
use super::drain::{self, Permit};
use super::{Domain, Limits, in_backend_call, registry};
use crate::os::barrier;
use core::sync::atomic::Ordering::Relaxed;

/// What the backend needs until the domain is closed.
#[derive(Clone, Copy)]
pub struct Estate {
    pub dispose: unsafe extern "C" fn(usize),
    pub context: usize,
}

impl Domain {
    /// Closes the domain now, or when its last lease ends, and then disposes of the estate. A domain
    /// that defers, or whose backend fails, may stay open for good.
    ///
    /// # Safety
    /// The estate may be disposed of on any thread. From now on the domain is used only under a lease.
    pub unsafe fn abandon(&'static self, estate: Estate) {
        let mut registry = registry::lock();
        if self.check_open(&registry).is_err() {
            return;
        }
        self.book.as_mut(&mut registry).estate = Some(estate);
        self.is_abandoned.store(!self.setup.get(&registry).flags.defer, Relaxed);
        self.limits.update(&registry, |limits| Limits { idle_ns: AT_RELEASE, ..limits });
        let is_leased = registry.has_leases(self);
        registry.apply_limits(self);
        drop(registry);
        if is_leased {
            // After the barrier, a release either shows or has seen its region's gate closed.
            barrier::heavy();
        }
        self.try_to_close_abandoned();
    }

    /// For the end of a lease or a pool, once the registry's lock has been held.
    #[inline]
    pub(super) fn close_if_abandoned(&'static self) {
        if self.is_abandoned.load(Relaxed) {
            self.try_to_close_abandoned();
        }
    }

    #[cold]
    fn try_to_close_abandoned(&'static self) {
        // Waiting for this domain's turn while having another's could deadlock.
        let Some(turn) = (if in_backend_call() { self.turn.try_take() } else { self.take_turn().ok() }) else { return };
        // Until the turn was taken, the record could have become another domain.
        let mut registry = registry::lock();
        let estate = self.check_open(&registry).map(|()| self.book.as_mut(&mut registry).estate);
        drop(registry);
        let Ok(Some(estate)) = estate else {
            drop(turn);
            drain::settle(Permit::Through(self));
            return;
        };
        if self.close_in_turn(turn).is_ok() {
            // SAFETY: promised to `abandon`; only one thread closes the domain.
            unsafe { (estate.dispose)(estate.context) }
        }
    }
}
