//! How much freed memory is kept, and for how long.

use super::holder;
use crate::os::settings::{self, DECAY, KEEP_BYTES, VERBS};
use crate::os::{Isolated, MIB, clock, limits};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

pub const DEFAULT_KEEP: usize = 192 * MIB;
/// What is kept without a look at the limits, which a small process should not pay for.
const FREE_KEEP: usize = 2 * MIB;
/// Shorter free runs stay mapped, as each hole costs the process a mapping.
const DEFAULT_UNMAP_FROM: usize = 32 * MIB;

/// Relaxed: any value that was once computed will do.
struct Limits {
    /// The coarse time of the last reading; zero to have another.
    read_at: AtomicU64,
    keep: AtomicUsize,
    unmap_from: AtomicUsize,
    address_space: AtomicUsize,
    is_address_space_short: AtomicBool,
    has_had_domain: AtomicBool,
    is_free_memory_pinned: AtomicBool,
}

static LIMITS: Isolated<Limits> = Isolated(Limits {
    read_at: AtomicU64::new(0),
    keep: AtomicUsize::new(0),
    unmap_from: AtomicUsize::new(0),
    address_space: AtomicUsize::new(0),
    is_address_space_short: AtomicBool::new(false),
    has_had_domain: AtomicBool::new(false),
    is_free_memory_pinned: AtomicBool::new(false),
});

/// Has the limits read again before the next release.
pub(super) fn forget_limits() {
    LIMITS.read_at.store(0, Relaxed);
}

/// Call this before that many bytes are kept. It may read files, so no lock may be held.
#[inline]
pub fn expect_to_keep(bytes: usize) {
    if bytes > FREE_KEEP / 2 {
        read_limits();
    }
}

#[inline]
pub(super) fn read_limits() {
    if LIMITS.read_at.load(Relaxed) == 0 {
        let address_space =
            limits::address_space().into_iter().chain(limits::commit_share()).fold(usize::MAX, Ord::min);
        let keep = (limits::memory_share() / 16).min(address_space / 32).clamp(FREE_KEEP, DEFAULT_KEEP);
        LIMITS.unmap_from.store((address_space / 8192).clamp(MIB / 4, DEFAULT_UNMAP_FROM), Relaxed);
        LIMITS.keep.store(keep, Relaxed);
        LIMITS.address_space.store(address_space, Relaxed);
        LIMITS.read_at.store(clock::coarse().max(1), Relaxed);
    }
}

/// For a heap that has grown to this size. It may read files, so no lock may be held.
pub(super) fn note_mapped(bytes: usize) {
    const LIMITS_LAST: u64 = clock::SECOND;
    if bytes > 2 * FREE_KEEP {
        // A program may change its limits. Only those in files are costly to read.
        let is_lowered = limits::address_space().is_some_and(|limit| limit < LIMITS.address_space.load(Relaxed));
        if is_lowered || clock::coarse().saturating_sub(LIMITS.read_at.load(Relaxed)) > LIMITS_LAST {
            forget_limits();
        }
        read_limits();
        LIMITS.is_address_space_short.store(bytes > LIMITS.address_space.load(Relaxed) / 4, Relaxed);
    }
}

/// Whether the heap had a good part of a limited address space when it last grew.
#[inline]
pub fn is_address_space_short() -> bool {
    LIMITS.is_address_space_short.load(Relaxed)
}

/// True the first time.
pub fn note_domain() -> bool {
    !LIMITS.has_had_domain.swap(true, Relaxed)
}

#[inline]
pub fn has_had_domain() -> bool {
    LIMITS.has_had_domain.load(Relaxed)
}

/// Whether the program itself has opened a domain, and not only the interposer.
#[inline]
pub fn program_registers() -> bool {
    has_had_domain() && !VERBS.is("cache")
}

/// For a window that takes in the free memory around a small block.
pub fn note_free_memory_pinned() {
    if !is_free_memory_pinned() {
        LIMITS.is_free_memory_pinned.store(true, Relaxed);
    }
}

#[inline]
pub fn is_free_memory_pinned() -> bool {
    LIMITS.is_free_memory_pinned.load(Relaxed)
}

/// Whether only other code registers memory. A program's own domain widens its windows over whatever it reuses, so its
/// blocks are best left to merge by best fit.
pub(super) fn serves_other_caches() -> bool {
    holder::get().is_some() && !program_registers()
}

/// The length from which a free run is unmapped, and not only discarded.
pub(super) fn unmap_from() -> usize {
    LIMITS.unmap_from.load(Relaxed)
}

/// The settings and the time, read before the store is locked.
#[derive(Clone, Copy)]
pub struct Policy {
    pub now: u64,
    pub(super) keep: usize,
    /// Whether `keep` yields to the size of the heap, as the default does.
    pub(super) follows_heap: bool,
    max_age: u64,
}

impl Policy {
    #[inline]
    pub fn current() -> Self {
        let now = clock::coarse();
        if settings::pages_must_stay() {
            return Self { now, keep: usize::MAX, follows_heap: false, max_age: u64::MAX };
        }
        let chosen = KEEP_BYTES.chosen();
        let keep = chosen.unwrap_or_else(|| LIMITS.keep.load(Relaxed).max(FREE_KEEP));
        // What a program frees that registers memory itself may be worth keeping for more than its pages.
        let follows_heap = chosen.is_none() && !program_registers();
        // The background thread comes by every quarter of the decay time, and must not be late.
        Self { now, keep, follows_heap, max_age: DECAY.get() / 4 * 3 }
    }

    /// The same for a trim, to which everything is old.
    pub(super) fn for_trim() -> Self {
        Self { max_age: 0, ..Self::current() }
    }

    pub fn is_old(&self, freed_at: u64) -> bool {
        self.now.saturating_sub(freed_at) >= self.max_age
    }

    /// The most that the threads' caches may keep together.
    pub fn cache_budget(&self) -> usize {
        self.keep.min(1 << 40) / 8 * 7
    }
}
