//! The heap across `fork`. The heaps of the other threads may be half changed in the child, so no
//! thread there ever takes them; their blocks can still be used and freed.

use super::{checked, roster};
use crate::os::fork::{self, Phase, Rank};
use crate::span::{background, huge_pages, store};

pub fn register() {
    fork::register(Rank::Heap, across_fork);
}

fn across_fork(phase: Phase) {
    checked::across_fork(phase);
    roster::across_fork(phase);
    store::across_fork(phase);
    huge_pages::across_fork(phase);
    if phase == Phase::Child {
        background::forget_in_child();
    }
}
