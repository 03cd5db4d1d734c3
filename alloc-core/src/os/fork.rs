//! Keeps every lock consistent across `fork`: all are taken before it, and given up after it.
//!
//! A signal handler may fork while the code that it interrupted holds some of them. That code goes on, in both
//! processes, only after the handler. So the fork leaves alone a lock that its own thread holds, and one whose holder is
//! itself waiting for such a lock. In the child, what needs those locks is put off until they are free.

use super::{Isolated, Lock, Once, atfork, meta, order, thread, worker};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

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

/// Passes the phase to [`Lock::across_fork`] of each lock. In the child it may also repair state: under `try_lock`,
/// or through [`repair_in_child`].
pub type Hooks = fn(Phase);

struct State {
    /// Held from before a fork to after it, so that the same hooks run on both sides.
    one_fork: Lock<()>,
    hooks: [Once<Hooks>; Rank::Heap as usize + 1],
    /// The thread that is forking, and the one that it waits for, which adds `IS_STUCK` if it waits for the first.
    /// Relaxed: each side looks again after every sleep.
    forking_thread: AtomicUsize,
    awaited_thread: AtomicUsize,
    /// In a child, how many locks interrupted code still holds, and what waits for them. Relaxed: one thread uses both.
    interrupted_locks: AtomicUsize,
    repair: Once<fn()>,
    owes_repair: AtomicBool,
}

const IS_STUCK: usize = 1;

static STATE: Isolated<State> = Isolated(State {
    one_fork: Lock::new(()),
    hooks: [const { Once::empty() }; _],
    forking_thread: AtomicUsize::new(0),
    awaited_thread: AtomicUsize::new(0),
    interrupted_locks: AtomicUsize::new(0),
    repair: Once::empty(),
    owes_repair: AtomicBool::new(false),
});

/// Call this before the first use of the locks, with no lock held. It may allocate.
pub fn register(rank: Rank, hooks: Hooks) {
    if STATE.hooks[rank as usize].get().is_none() {
        let no_fork = STATE.one_fork.lock();
        STATE.hooks[rank as usize].offer(hooks);
        drop(no_fork);
        atfork::install();
    }
}

fn hooks() -> impl DoubleEndedIterator<Item = &'static Hooks> {
    STATE.0.hooks.iter().filter_map(Once::get)
}

pub(super) fn before() {
    STATE.one_fork.across_fork(Phase::Before);
    STATE.forking_thread.store(thread::id(), Relaxed);
    hooks().for_each(|hooks| hooks(Phase::Before));
    meta::across_fork(Phase::Before);
    STATE.forking_thread.store(0, Relaxed);
    STATE.awaited_thread.store(0, Relaxed);
}

pub(super) fn after(phase: Phase) {
    if phase == Phase::Child {
        STATE.interrupted_locks.store(0, Relaxed);
        worker::forget_in_child();
    }
    meta::across_fork(phase);
    hooks().rev().for_each(|hooks| hooks(phase));
    STATE.one_fork.across_fork(phase);
}

/// For a fork that finds a lock held. A thread that is stuck has stopped between two of our structures, so the child
/// finds each of them whole.
pub(super) fn should_wait_for(holder: usize) -> bool {
    let is_stuck = || STATE.awaited_thread.swap(holder, Relaxed) == holder | IS_STUCK;
    holder != thread::id() && !(STATE.forking_thread.load(Relaxed) == thread::id() && is_stuck())
}

/// For any other thread that finds a lock held. A fork takes locks in their order, so if it waits for us and has a lock
/// that we want, then it has that from interrupted code.
pub(super) fn note_wait_for(holder: usize) {
    if STATE.forking_thread.load(Relaxed) == holder {
        let _ = STATE.awaited_thread.compare_exchange(thread::id(), thread::id() | IS_STUCK, Relaxed, Relaxed);
    }
}

/// For a hook in the child: runs `repair` now, or once interrupted code has given up the locks of this rank and those
/// inside it. There is room for one such function.
pub fn repair_in_child(repair: fn()) {
    if STATE.interrupted_locks.load(Relaxed) == 0 {
        return order::set_aside(repair);
    }
    STATE.repair.offer(repair);
    STATE.owes_repair.store(true, Relaxed);
}

pub(super) fn interrupted_lock_found() {
    STATE.interrupted_locks.fetch_add(1, Relaxed);
}

pub(super) fn interrupted_lock_given_up() {
    if STATE.interrupted_locks.fetch_sub(1, Relaxed) == 1 && STATE.owes_repair.swap(false, Relaxed) {
        STATE.repair.get().inspect(|&&repair| order::set_aside(repair));
    }
}
