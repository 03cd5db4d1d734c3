//! The heap across `fork`. The bins of the other threads may be half changed in the child, so no
//! thread there ever takes their heaps; their blocks can still be used and freed, and their spans reclaimed.

use super::{checked, heap_pool};
use crate::os::fork::{self, Phase, Rank};
use crate::span::{background, huge_pages, store};

pub fn register() {
    fork::register(Rank::Heap, across_fork);
}

fn across_fork(phase: Phase) {
    checked::across_fork(phase);
    heap_pool::across_fork(phase);
    store::across_fork(phase);
    huge_pages::across_fork(phase);
    if phase == Phase::Child {
        background::forget_in_child();
    }
}
