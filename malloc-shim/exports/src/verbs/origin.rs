//! Tells who is calling `ibv_reg_mr_iova2`: code that imports it, or libibverbs on behalf of code that
//! found `ibv_reg_mr` with `dlsym`.
//!
//! The library makes a tail call, so the return address cannot tell, and one object may do both.
//! Where the difference matters, the library's GOT slot is therefore pointed at an entry of its own.
//! It matters in cache mode, and where we would not see such a caller's deregistrations.

use super::library::Library;
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use rdmalloc_core::os::Isolated;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It deregisters through our exports too.
    Importer,
    /// It may not.
    Unknown,
}

struct State {
    /// Relaxed: a thread that reads an old `false` only leaves a region unwatched.
    sees_every_end: AtomicBool,
    /// Relaxed: it only elects a thread.
    diverting: AtomicBool,
    /// A diverted slot, or `entry` itself if the library has none. Its release publishes `entry`.
    slot: AtomicPtr<AtomicUsize>,
    entry: AtomicUsize,
}

static STATE: Isolated<State> = Isolated(State {
    sees_every_end: AtomicBool::new(false),
    diverting: AtomicBool::new(false),
    slot: AtomicPtr::new(null_mut()),
    entry: AtomicUsize::new(0),
});

/// `entry` takes the library's own calls from now on, if that is needed.
pub fn study(library: &Library, serving: bool, entry: usize) {
    let sees_every_end = library.is_interposed(c"ibv_cmd_dereg_mr");
    STATE.sees_every_end.store(sees_every_end, Relaxed);
    if (sees_every_end && !serving) || STATE.diverting.swap(true, Relaxed) {
        return;
    }
    STATE.entry.store(entry, Relaxed);
    let mut witness = &STATE.entry;
    for slot in library.object.slots_of(c"ibv_reg_mr_iova2") {
        library.object.unprotected(slot, || slot.store(entry, Relaxed));
        if witness.load(Relaxed) == entry {
            witness = slot;
        }
    }
    STATE.slot.store(from_ref(witness).cast_mut(), Release);
}

impl Origin {
    /// Of a call that has just arrived at the exported `ibv_reg_mr_iova2`.
    pub fn of_iova2() -> Self {
        // SAFETY: the slot is a static, or in a library that stays loaded.
        let slot = unsafe { STATE.slot.load(Acquire).as_ref() };
        // The slot is read each time, as it may have been unwritable, or bound lazily since.
        if slot.is_some_and(|slot| slot.load(Relaxed) == STATE.entry.load(Relaxed)) {
            Self::Importer
        } else {
            Self::Unknown
        }
    }

    /// Whether we will see the end of this caller's regions.
    pub fn can_be_watched(self) -> bool {
        self == Self::Importer || STATE.sees_every_end.load(Relaxed)
    }
}
