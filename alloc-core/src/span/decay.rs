//! When the heap next looks for memory to give back.
//!
//! No thread is needed for that. Every large `free`, and a small one now and then, compares the clock with one shared
//! deadline. Whoever finds it passed makes a *round*: it has the thread heaps give up what they no longer need, and
//! releases what is surplus.

use super::policy::Policy;
use crate::os::settings::DECAY;
use crate::os::{Isolated, MIB};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use once_cell::race::OnceRef;

/// A heap that has never had more than this makes no rounds, and a small `free` leaves this much alone.
pub(super) const NEGLIGIBLE: usize = 4 * MIB;
const NEVER: u64 = 0;
const AT_ONCE: u64 = 1;

/// Has the thread heaps give back the blocks and spans that a policy would not keep. No lock is held.
pub type Collector = fn(&Policy);

struct Rounds {
    /// Relaxed: it only elects the thread that makes the round.
    deadline: AtomicU64,
    collector: OnceRef<'static, Collector>,
}

static ROUNDS: Isolated<Rounds> = Isolated(Rounds { deadline: AtomicU64::new(NEVER), collector: OnceRef::new() });

pub fn install(collector: &'static Collector) {
    ROUNDS.collector.get_or_init(|| collector);
}

/// Asks for a round at the next chance.
pub fn hasten() {
    ROUNDS.deadline.store(AT_ONCE, Relaxed);
}

pub(super) fn note_mapped(bytes: usize) {
    if bytes > NEGLIGIBLE && ROUNDS.deadline.load(Relaxed) == NEVER {
        hasten();
    }
}

pub fn is_running() -> bool {
    ROUNDS.deadline.load(Relaxed) != NEVER
}

/// Rounds come twice as often as the background thread does, so that it always finds one due.
pub fn period() -> u64 {
    (DECAY.get() / 8).max(1)
}

#[inline]
pub fn is_due(now: u64) -> bool {
    ROUNDS.deadline.load(Relaxed).wrapping_sub(1) < now
}

/// The first half of a round, if one is due and no other thread has begun it.
pub(super) fn collect_if_due(policy: &Policy) -> bool {
    let next = policy.now.saturating_add(period());
    let claim = |deadline: u64| (deadline.wrapping_sub(1) < policy.now).then_some(next);
    let is_ours = ROUNDS.deadline.fetch_update(Relaxed, Relaxed, claim).is_ok();
    if is_ours && let Some(collect) = ROUNDS.collector.get() {
        collect(policy);
    }
    is_ours
}
