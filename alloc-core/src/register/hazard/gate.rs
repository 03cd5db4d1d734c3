//! The word through which hits enter a region, and by which the region is taken from them.
//!
//! A thread writes the word only at its first hit after each eviction sweep.

use crate::os::sync::AtomicU64;
use crate::os::sync::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// Threads share this many bits.
pub(super) const USER_BITS: usize = 30;

/// A bit for each thread that has hit since the last sweep; it admits that thread.
const RECENT: u64 = (1 << USER_BITS) - 1;
/// A bit for each thread that has ever hit, and so may have a lease in a slot.
const USERS: u64 = RECENT << USER_BITS;
const OPEN: u64 = 1 << 61;
/// A release must note the time.
const TIMED: u64 = 1 << 62;
/// A release must take the registry's lock.
const ATTENTION: u64 = 1 << 63;

/// A set of threads, by their bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Users(pub u64);

impl Users {
    pub const ALL: Self = Self(RECENT);

    pub const fn only(thread_index: usize) -> Self {
        Self(1 << (thread_index % USER_BITS))
    }

    pub fn bits(self) -> impl Iterator<Item = usize> {
        crate::os::set_bits(self.0)
    }
}

/// Opening releases the region's keys, and entering acquires them. The rest is relaxed, and ordered
/// by the barriers or the registry's lock. All but entering and reading happens under that lock.
#[derive(Default)]
pub struct Gate(AtomicU64);

impl Gate {
    /// For a record that begins a new life.
    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }

    pub fn open(&self) {
        self.0.fetch_or(OPEN, Release);
    }

    pub fn close(&self) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |word| Some(word & USERS | ATTENTION));
    }

    #[inline(always)]
    pub fn admits(&self, user: Users) -> bool {
        self.0.load(Acquire) & user.0 != 0
    }

    /// As [`admits`](Self::admits), for a thread that may be new here.
    #[inline]
    pub fn enter(&self, user: Users) -> bool {
        let with_user = |word: u64| (word & OPEN != 0).then_some(word | user.0 | user.0 << USER_BITS);
        self.admits(user) || self.0.fetch_update(AcqRel, Relaxed, with_user).is_ok()
    }

    /// Acquire: an entering thread published its slot first.
    pub fn users(&self) -> Users {
        Users((self.0.load(Acquire) & USERS) >> USER_BITS)
    }

    /// Whether any thread has hit since the last call.
    pub fn take_recent(&self) -> bool {
        self.0.load(Relaxed) & RECENT != 0 && self.0.fetch_and(!RECENT, Relaxed) & RECENT != 0
    }

    /// Whether a release has nothing more to do.
    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        self.0.load(Relaxed) & (ATTENTION | TIMED) == 0
    }

    pub fn is_open(&self) -> bool {
        self.0.load(Relaxed) & OPEN != 0
    }

    pub fn wants_attention(&self) -> bool {
        self.0.load(Relaxed) & ATTENTION != 0
    }

    pub fn set_attention(&self, wanted: bool) {
        self.set(ATTENTION, wanted);
    }

    pub fn set_timed(&self, wanted: bool) {
        self.set(TIMED, wanted);
    }

    fn set(&self, bit: u64, wanted: bool) {
        if (self.0.load(Relaxed) & bit != 0) != wanted {
            self.0.fetch_xor(bit, Relaxed);
        }
    }
}
