//! The regions that other code makes with the device itself, over any memory. The verbs interposer reports them here.

use crate::os::{Isolated, clock};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Relaxed: they are only shown.
pub(super) struct Totals {
    pub registrations: AtomicU64,
    pub backend_ns: AtomicU64,
    pub pinned_bytes: AtomicU64,
    pub peak_pinned_bytes: AtomicU64,
}

pub(super) static TOTALS: Isolated<Totals> = Isolated(Totals {
    registrations: AtomicU64::new(0),
    backend_ns: AtomicU64::new(0),
    pinned_bytes: AtomicU64::new(0),
    peak_pinned_bytes: AtomicU64::new(0),
});

/// Counts the time of a call that makes or ends a region.
pub fn timed<T>(call: impl FnOnce() -> T) -> T {
    let began = clock::precise();
    let result = call();
    TOTALS.backend_ns.fetch_add(clock::since(began), Relaxed);
    result
}

/// One registration, whose bytes count as pinned until this is dropped.
pub struct Counted(u64);

impl Counted {
    pub fn new(pinned_bytes: usize) -> Self {
        let bytes = pinned_bytes as u64;
        TOTALS.registrations.fetch_add(1, Relaxed);
        TOTALS.peak_pinned_bytes.fetch_max(TOTALS.pinned_bytes.fetch_add(bytes, Relaxed).wrapping_add(bytes), Relaxed);
        Self(bytes)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        TOTALS.pinned_bytes.fetch_sub(self.0, Relaxed);
    }
}
