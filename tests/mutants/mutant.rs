//! What a woven core calls. `hunt` adds this file to the `os` layer of its copy.

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32};

const MOST: usize = 4096;

/// All are relaxed: threads that race store the same values.
static IS_READ: AtomicBool = AtomicBool::new(false);
static TRACE: AtomicI32 = AtomicI32::new(0);
static CHOSEN: [AtomicBool; MOST] = [const { AtomicBool::new(false) }; _];
static REACHED: [AtomicBool; MOST] = [const { AtomicBool::new(false) }; _];

fn numbers_in(variable: &CStr) -> impl Iterator<Item = u16> {
    // SAFETY: no test changes these variables.
    let value = unsafe { libc::getenv(variable.as_ptr()).as_ref().map(|value| CStr::from_ptr(value)) };
    value.and_then(|value| value.to_str().ok()).unwrap_or_default().split(' ').filter_map(|word| word.parse().ok())
}

/// Notes a function's first call on the descriptor in `$MUTANT_TRACE`.
#[inline(never)]
pub fn enter(function: u16) {
    if !IS_READ.load(Relaxed) {
        numbers_in(c"MUTANTS").for_each(|number| CHOSEN[usize::from(number)].store(true, Relaxed));
        numbers_in(c"MUTANT_TRACE").for_each(|descriptor| TRACE.store(descriptor.into(), Relaxed));
        IS_READ.store(true, Relaxed);
    }
    // No swap, since some tests look for atomic instructions.
    if TRACE.load(Relaxed) != 0 && !REACHED[usize::from(function)].load(Relaxed) {
        REACHED[usize::from(function)].store(true, Relaxed);
        // SAFETY: the number has that many bytes.
        unsafe { libc::write(TRACE.load(Relaxed), (&raw const function).cast(), size_of::<u16>()) };
    }
}

/// Whether `$MUTANTS` lists it.
pub fn is_chosen(number: usize) -> bool {
    CHOSEN[number].load(Relaxed)
}

pub enum Or<A, B> {
    A(A),
    B(B),
}

impl<A: Iterator, B: Iterator<Item = A::Item>> Iterator for Or<A, B> {
    type Item = A::Item;

    fn next(&mut self) -> Option<A::Item> {
        match self {
            Or::A(iterator) => iterator.next(),
            Or::B(iterator) => iterator.next(),
        }
    }
}
