//! Which of rdmalloc's functions each thread is in, and what that one may do (guarantee 7).

use super::Reusable;
use crate::script::DOMAINS;
use rdmalloc_core::os::Extent;
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub static COUNT: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub name: &'static str,
    pub may_release_pages: bool,
    pub may_call_backends: bool,
    /// The devices whose domains it names.
    pub names: [Option<usize>; DOMAINS],
    /// Differs for each call that is run.
    pub number: u64,
    pub request: Option<Request>,
}

/// What an acquire may register.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub range: Extent,
    /// What the region may cover at most, unless it is kept.
    pub bounds: Extent,
    pub reusable: Reusable,
}

/// What happened outside rdmalloc during a call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Events {
    pub faults: u32,
    /// Registrations that a device refused of its own accord.
    pub refusals: u32,
    pub registrations: u32,
    /// Whether a registration has failed with EINVAL.
    pub was_invalid: bool,
}

impl Call {
    /// rdmalloc's own thread, and the test's own code.
    const NONE: Self = Self::busy("no call");

    pub const fn quiet(name: &'static str) -> Self {
        Self { name, may_release_pages: false, may_call_backends: false, names: [None; _], number: 0, request: None }
    }

    pub const fn busy(name: &'static str) -> Self {
        Self { may_release_pages: true, may_call_backends: true, ..Self::quiet(name) }
    }

    pub const fn naming(name: &'static str, device: usize) -> Self {
        Self { names: [Some(device); _], ..Self::busy(name) }
    }

    pub fn run<T>(self, work: impl FnOnce() -> T) -> (T, Events) {
        let number = COUNT.fetch_add(1, Relaxed) + 1;
        let outer = (CURRENT.replace(Some(Self { number, ..self })), EVENTS.take());
        let result = work();
        CURRENT.set(outer.0);
        (result, EVENTS.replace(outer.1))
    }
}

thread_local! {
    static CURRENT: Cell<Option<Call>> = const { Cell::new(None) };
    static EVENTS: Cell<Events> = const { Cell::new(Events { faults: 0, refusals: 0, registrations: 0, was_invalid: false }) };
}

pub fn current() -> Call {
    CURRENT.get().unwrap_or(Call::NONE)
}

pub fn is_running() -> bool {
    CURRENT.get().is_some()
}

pub fn note(change: impl FnOnce(&mut Events)) {
    let mut events = EVENTS.get();
    change(&mut events);
    EVENTS.set(events);
}
