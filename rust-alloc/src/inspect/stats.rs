//! Counters.

use crate::{Domain, Error, Result};
use rdmalloc_core::register;

/// Declares a public struct whose fields are copied from the core's struct of the same name.
macro_rules! counters {
    ($(#[$about:meta])* $name:ident { $($(#[$meaning:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$meaning])* pub $field: $kind,)*
        }

        impl $name {
            fn from_core(register::$name { $($field,)* .. }: register::$name) -> Self {
                Self { $($field),* }
            }
        }
    };
}

counters! {
    /// The counters of the heap.
    Stats {
        /// The address space that it holds.
        mapped_bytes: usize,
        /// In blocks that are in use.
        live_bytes: usize,
        /// Freed, and kept for reuse.
        kept_bytes: usize,
        /// Freed, and held back by a lease or a region.
        waiting_bytes: usize,
        /// Its own records, which are not part of `mapped_bytes`.
        metadata_bytes: usize,
        /// Under the regions of all domains.
        pinned_bytes: usize,
        /// The regions of all domains.
        regions: usize,
        /// The domains that are open.
        domains: usize,
        /// The regions that other code has made in the heap.
        foreign_regions: usize,
        /// Blocks that were freed for reuse under a foreign region.
        foreign_reuses: u64,
        /// Pointers given to `free` that were not the heap's.
        foreign_frees: u64,
    }
}

counters! {
    /// The counters of one domain, or of all.
    DomainStats {
        /// Acquires that a cached region served.
        hits: u64,
        /// Acquires that registered.
        misses: u64,
        /// Regions that were deregistered to make room.
        evictions: u64,
        /// The backend's successful registrations.
        registrations: u64,
        /// The backend's successful deregistrations.
        deregistrations: u64,
        /// Registrations that the backend refused, even if a later try succeeded.
        failed_registrations: u64,
        /// Deregistrations that the backend refused.
        failed_deregistrations: u64,
        /// The nanoseconds spent in the backend.
        backend_ns: u64,
        /// The regions that there are.
        regions: usize,
        /// The whole pages under them.
        pinned_bytes: usize,
        /// The most that `pinned_bytes` has been.
        peak_pinned_bytes: usize,
        /// The part of `pinned_bytes` that waits for deregistration.
        waiting_bytes: usize,
        /// The part of `pinned_bytes` whose deregistration failed.
        stranded_bytes: usize,
        /// The budget of bytes in force.
        max_bytes: usize,
        /// The budget of regions in force.
        max_regions: usize,
        /// The longest range that one lease can have.
        max_region_length: usize,
    }
}

/// The counters of the heap.
#[must_use]
pub fn stats() -> Stats {
    Stats::from_core(register::heap_stats())
}

/// The sum over all domains, closed ones too, with the process's budget.
#[must_use]
pub fn total_stats() -> DomainStats {
    DomainStats::from_core(register::total_stats())
}

impl Domain {
    /// Its counters, and the limits in force.
    ///
    /// # Errors
    /// EPERM in a forked child.
    pub fn stats(&self) -> Result<DomainStats> {
        self.core().stats().map(DomainStats::from_core).map_err(Error::from_core)
    }
}
