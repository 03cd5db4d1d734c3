//! Large blocks: each is a span of its own.

use super::free::pass_to_holder;
use super::roster;
use super::thread_heap::ThreadHeap;
use crate::os::radix::ADDRESS_LIMIT;
use crate::os::{Extent, KIB, SLICE, text};
use crate::span::release::{self, Policy};
use crate::span::{Purpose, Span, State, background, store};
use core::ptr;

/// The span length for a size; `None` if no address space could hold it.
pub fn length_for(size: usize) -> Option<usize> {
    (size < ADDRESS_LIMIT).then(|| size.max(1).next_multiple_of(SLICE))
}

#[inline(never)]
pub fn allocate(size: usize, alignment: usize, zeroed: bool) -> *mut u8 {
    let Some(length) = length_for(size).filter(|_| alignment < ADDRESS_LIMIT) else { return ptr::null_mut() };
    match ThreadHeap::current() {
        Some(heap) => heap.note_growth(SLICE),
        None => super::start(),
    }
    let take = || store::take(length, alignment.max(SLICE), Purpose::Large);
    let retry = || {
        roster::flush_own_and_idle();
        take()
    };
    let Some(taken) = take().or_else(retry) else { return ptr::null_mut() };
    if zeroed {
        clear(taken.dirty.clip(Extent::at(taken.span.start(), size.next_multiple_of(CHUNK))));
    }
    taken.span.extent().as_ptr()
}

const CHUNK: usize = 4 * KIB;

/// Zeroes a range of a new block. Memory that was freed may never have been touched, and reading it
/// keeps it so: a write would make it resident, on this thread's NUMA node.
fn clear(range: Extent) {
    for start in range.steps(CHUNK) {
        // SAFETY: the chunk lies in a mapped block that nobody else has yet.
        let lines = unsafe { &mut *Extent::at(start, CHUNK).as_ptr().cast::<[[u64; 16]; CHUNK / 128]>() };
        if lines.iter().any(|line| line.iter().fold(0, |bits, word| bits | word) != 0) {
            lines.fill([0; _]);
        }
    }
}

pub fn free(span: &'static Span) {
    if span.is_held() {
        return pass_to_holder(span, span.extent());
    }
    release::expect_block(span.len());
    let policy = Policy::current();
    let mut store = store::lock();
    if span.state() != State::Large {
        text::misuse(span.start(), "double free");
    }
    store.large_bytes -= span.len();
    store.give_large(span, State::Dirty, &policy);
    let has_surplus = store.has_surplus(&policy);
    drop(store);
    if has_surplus {
        release::tidy();
    }
    background::start_if_asked();
}
