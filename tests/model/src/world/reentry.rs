//! Backends and hooks that take a lock of their own, and allocate and free under it.

use super::{blocks, unique_number};
use crate::oracle::{self, call};
use crate::script::Dice;
use rdmalloc_core::os::KIB;
use rdmalloc_core::register;
use std::cell::Cell;
use std::sync::Mutex;

static OWN_LOCK: Mutex<()> = Mutex::new(());

thread_local! {
    static HAS_LOCK: Cell<bool> = const { Cell::new(false) };
}

pub fn reenter() {
    let setup = oracle::lock().setup;
    let mut dice = Dice::Seeded(unique_number());
    if setup.concurrent && dice.one_in(64) {
        std::thread::yield_now();
    }
    // rdmalloc's own thread would go on after the case has ended.
    if !setup.reentrant || !call::is_running() {
        return;
    }
    assert!(!HAS_LOCK.replace(true), "{} called a hook or a backend from within one", call::current().name);
    let held = OWN_LOCK.lock().unwrap();
    // This takes each of rdmalloc's locks, and hangs if the caller has one.
    register::stats();
    // The first slots are in use in every case, so their blocks are often registered.
    match (dice.below(4), dice.below(8)) {
        (0, block) => blocks::free(block, false),
        (1, block) => blocks::allocate(block, dice.pick(&[24, 24, 4 * KIB, 200 * KIB]), 16, false),
        _ => {}
    }
    drop(held);
    HAS_LOCK.set(false);
}
