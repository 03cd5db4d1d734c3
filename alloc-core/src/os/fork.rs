//! Keeps every lock consistent across `fork`.
//!
//! One set of handlers serves all layers. It is registered as early as possible, so that it takes
//! our locks after other libraries have taken theirs.

use super::{Isolated, Lock, meta, worker};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Before,
    Parent,
    Child,
}

/// The owners of locks, in the order in which locks may nest: outermost first.
#[derive(Clone, Copy)]
pub enum Rank {
    Statistics,
    Interposer,
    Registry,
    Heap,
}

/// Passes the phase to [`Lock::across_fork`] of each lock; in the child, also repairs state.
pub type Hooks = fn(Phase);

struct State {
    /// Held from before a fork to after it, so that the same hooks run on both sides.
    one_fork: Lock<()>,
    hooks: Lock<[Option<Hooks>; Rank::Heap as usize + 1]>,
    /// Relaxed: it only elects a thread.
    installed: AtomicBool,
}

static STATE: Isolated<State> =
    Isolated(State { one_fork: Lock::new(()), hooks: Lock::new([None; _]), installed: AtomicBool::new(false) });

/// Call this before the first use of the locks, with no lock held. It may allocate.
pub fn register(rank: Rank, hooks: Hooks) {
    if STATE.hooks.lock()[rank as usize].is_some() {
        return;
    }
    let no_fork = STATE.one_fork.lock();
    STATE.hooks.lock()[rank as usize] = Some(hooks);
    drop(no_fork);
    if !STATE.installed.swap(true, Relaxed) {
        // SAFETY: the handlers are functions of this library.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

extern "C" fn before() {
    STATE.one_fork.across_fork(Phase::Before);
    let hooks = *STATE.hooks.lock();
    hooks.iter().flatten().for_each(|hooks| hooks(Phase::Before));
    meta::across_fork(Phase::Before);
    STATE.hooks.across_fork(Phase::Before);
}

extern "C" fn in_parent() {
    after(Phase::Parent);
}

extern "C" fn in_child() {
    worker::forget_in_child();
    after(Phase::Child);
}

fn after(phase: Phase) {
    STATE.hooks.across_fork(phase);
    meta::across_fork(phase);
    let hooks = *STATE.hooks.lock();
    hooks.iter().flatten().rev().for_each(|hooks| hooks(phase));
    STATE.one_fork.across_fork(phase);
}
