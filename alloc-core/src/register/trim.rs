//! The calls that act on the heap and on every domain at once.

use super::memory::chunks;
use super::ops::{Permit, do_due};
use super::policy::{budget, evict};
use super::state::{self, Domain, Queue, Registry};
use crate::heap;
use crate::span::background;

fn in_each_domain(change: impl Fn(&mut Registry, &Domain)) {
    for id in state::each_open_domain() {
        let mut registry = state::lock();
        if id.is_current() {
            change(&mut registry, id.domain);
        }
    }
}

/// Deregisters and gives back all freed memory that it can, and returns how many bytes that was.
pub fn trim() -> usize {
    background::paused(|| {
        in_each_domain(|registry, domain| {
            // Programs trim often, so a backend that keeps refusing gets only a few. Each stranded one that goes has the
            // next tried.
            [Queue::Stranded, Queue::Delayed].into_iter().for_each(|queue| registry.retry_some(domain, queue));
            evict::expire(registry, domain);
        });
        do_due(Permit::ALL_BACKENDS.waiting());
        chunks::unmap_leaving();
        if cfg!(debug_assertions) {
            state::lock().validate();
        }
        // The first pass retires the regions over free pages, and the second finds them gone.
        let released = heap::trim();
        released + if do_due(Permit::ALL_BACKENDS.waiting()) { heap::trim() } else { 0 }
    })
}

/// Acts on settings that have changed.
pub fn apply_settings() {
    budget::read_defaults();
    in_each_domain(evict::apply_limits);
    do_due(Permit::ALL_BACKENDS.waiting().releasing_pages());
}
