//! The figures at one moment.

use super::file::Descriptor;
use super::foreign::TOTALS as FOREIGN;
use crate::heap;
use crate::os::text::Text;
use crate::os::{errno, pages};
use crate::register;
use core::sync::atomic::Ordering::Relaxed;

/// Declares figures whose names in the code are their names in the file.
macro_rules! figures {
    ($(#[$note:meta])* $group:ident { $($name:ident),* $(,)? }) => {
        $(#[$note])*
        #[derive(Clone, Copy)]
        pub struct $group { $(pub $name: u64),* }

        impl $group {
            pub const ZERO: Self = Self { $($name: 0),* };

            pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$((stringify!($name), self.$name)),*].into_iter()
            }

            #[allow(dead_code, reason = "counters have no peak")]
            pub fn raise_to(&mut self, other: &Self) {
                $(self.$name = self.$name.max(other.$name);)*
            }
        }
    };
}

figures! {
    /// What rises and falls.
    Levels {
        resident_bytes, mapped_bytes, live_bytes, kept_bytes, waiting_bytes,
        pinned_bytes, stranded_bytes, regions, foreign_regions, foreign_pinned_bytes,
    }
}

figures! {
    /// What only grows.
    Counters {
        hits, misses, evictions, registrations, deregistrations, failed_registrations, failed_deregistrations,
        backend_ns, foreign_reuses, foreign_frees, foreign_registrations, foreign_backend_ns,
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub elapsed_ms: u64,
    pub levels: Levels,
    pub counters: Counters,
    /// The highest levels so far: those of the samples, or the marks that the kernel, the cache and the store keep.
    pub peak: Levels,
    /// The budget above all domains.
    pub total_budget: usize,
}

impl Sample {
    pub const ZERO: Self =
        Self { elapsed_ms: 0, levels: Levels::ZERO, counters: Counters::ZERO, peak: Levels::ZERO, total_budget: 0 };

    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
        [("elapsed_ms", self.elapsed_ms)].into_iter().chain(self.levels.named()).chain(self.counters.named())
    }

    pub fn next(&self, elapsed_ms: u64) -> Self {
        let (heap, cache) = (register::heap_stats(), register::total_stats());
        let levels = Levels {
            resident_bytes: resident_bytes().unwrap_or(0),
            mapped_bytes: heap.mapped_bytes as u64,
            live_bytes: heap.live_bytes as u64,
            kept_bytes: heap.kept_bytes as u64,
            waiting_bytes: heap.waiting_bytes as u64,
            pinned_bytes: cache.pinned_bytes as u64,
            stranded_bytes: cache.stranded_bytes as u64,
            regions: cache.regions as u64,
            foreign_regions: heap.foreign_regions as u64,
            foreign_pinned_bytes: FOREIGN.pinned_bytes.load(Relaxed),
        };
        let counters = Counters {
            hits: cache.hits,
            misses: cache.misses,
            evictions: cache.evictions,
            registrations: cache.registrations,
            deregistrations: cache.deregistrations,
            failed_registrations: cache.failed_registrations,
            failed_deregistrations: cache.failed_deregistrations,
            backend_ns: cache.backend_ns,
            foreign_reuses: heap.foreign_reuses,
            foreign_frees: heap.foreign_frees,
            foreign_registrations: FOREIGN.registrations.load(Relaxed),
            foreign_backend_ns: FOREIGN.backend_ns.load(Relaxed),
        };
        let (resident_bytes, pinned_bytes) = (peak_resident_bytes().unwrap_or(0), cache.peak_pinned_bytes as u64);
        let live_bytes = heap::peak_large_bytes() as u64;
        let foreign_pinned_bytes = FOREIGN.peak_pinned_bytes.load(Relaxed);
        let mut peak = Levels { resident_bytes, live_bytes, pinned_bytes, foreign_pinned_bytes, ..Levels::ZERO };
        peak.raise_to(&self.peak);
        peak.raise_to(&levels);
        // Until a domain opens, no budget has been worked out.
        let total_budget = Some(cache.max_bytes).filter(|&bytes| bytes > 0).unwrap_or(usize::MAX);
        Self { elapsed_ms, levels, counters, peak, total_budget }
    }
}

// Both read this thread's files, as the process's own are empty once its main thread has ended.

fn resident_bytes() -> Option<u64> {
    let resident_pages: u64 =
        Text::<128>::read(c"/proc/thread-self/statm")?.as_str().split(' ').nth(1)?.parse().ok()?;
    Some(resident_pages * pages::size() as u64)
}

/// Not `getrusage`'s, which may be that of the program that ran before `exec`.
fn peak_resident_bytes() -> Option<u64> {
    let file = Descriptor::open(libc::AT_FDCWD, c"/proc/thread-self/status", libc::O_RDONLY).ok()?;
    let mut status = [0u8; 4096];
    // SAFETY: the buffer has that much room.
    let length = errno::checked(|| unsafe { libc::read(file.0, status.as_mut_ptr().cast(), status.len()) }).ok()?;
    // The thread's name is in it, and need not be UTF-8.
    let line = status[..length].split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"VmHWM:"))?;
    Some(str::from_utf8(line).ok()?.strip_suffix("kB")?.trim().parse::<u64>().ok()? << 10)
}
