//! The order in which locks nest. With debug assertions, a thread that breaks it stops the program, even if no other
//! thread is there to deadlock with.

use super::tls::Word;

/// Outermost first. A thread may wait for a lock only if all that it holds are of earlier ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    /// Those that guard no data: the one that `fork` holds, and a worker's. They are held across `malloc`.
    Outside,
    Statistics,
    Interposer,
    Registry,
    PoolStock,
    Quarantine,
    HeapPool,
    ThreadHeap,
    Store,
    HugePages,
    Metadata,
}

/// The data that a [`Lock`](super::Lock) guards.
pub trait Ranked {
    const RANK: Rank;
}

impl Ranked for () {
    const RANK: Rank = Rank::Outside;
}

impl<T: Ranked, const N: usize> Ranked for [T; N] {
    const RANK: Rank = T::RANK;
}

impl Rank {
    /// Its bit in the thread's word, if that is kept. Every build keeps those that [`is_inside_cache`] needs.
    #[inline(always)]
    const fn bit(self) -> usize {
        match self {
            Rank::Outside => 0,
            Rank::Registry | Rank::PoolStock | Rank::Store | Rank::Metadata => 1 << self as usize,
            _ => (cfg!(debug_assertions) as usize) << self as usize,
        }
    }

    #[inline(always)]
    pub(super) fn check(self) {
        let held = || Word::LocksHeld.get();
        debug_assert!(held() >> self as usize == 0, "{self:?} is locked out of order, under the ranks {:#b}", held());
    }

    /// Notes that this thread is about to have such a lock. Returns what to pass to `leave` once it no longer has.
    #[inline(always)]
    pub(super) fn enter(self) -> bool {
        let is_new = self.bit() != 0 && Word::LocksHeld.get() & self.bit() == 0;
        if is_new {
            Word::LocksHeld.set(Word::LocksHeld.get() | self.bit());
        }
        is_new
    }

    #[inline(always)]
    pub(super) fn leave(self, was_new: bool) {
        if self.bit() != 0 && was_new {
            Word::LocksHeld.set(Word::LocksHeld.get() & !self.bit());
        }
    }
}

/// Whether this thread holds the registry's lock, or one that nests inside it. Only a signal handler can find that so.
pub fn is_inside_cache() -> bool {
    Word::LocksHeld.get() >> Rank::Registry as usize != 0
}

/// For a call of other code, which may allocate and free.
#[track_caller]
pub(crate) fn expect_no_lock() {
    debug_assert!(!is_inside_cache(), "other code is called under the ranks {:#b}", Word::LocksHeld.get());
}

/// Runs `work` as if this thread had no lock, for one that has just given its last up.
pub(super) fn set_aside(work: fn()) {
    let held = Word::LocksHeld.get();
    Word::LocksHeld.set(0);
    work();
    Word::LocksHeld.set(held);
}
