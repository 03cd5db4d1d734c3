//! The holder's side of a held block's `free`: the block waits, unwritten, until it is let go.
//!
//! The holder calls these under its own lock, which comes before the store's.

use super::block::Block;
use super::inbox::Inbox;
use super::tag::Tag;
use super::{checked, heap_pool};
use crate::os::{Extent, text};
use crate::span::release::Policy;
use crate::span::store::{self, Store};
use crate::span::{Span, State, Strays, map};

/// What may become of freed memory, the strictest last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Reuse,
    ReuseForLargeBlocks,
    Wait,
}

/// What the holder is asked about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freed {
    SmallBlock,
    LargeBlock,
    /// Free already, but for large blocks only.
    LargeOnlySpan,
}

/// Marks a block that the holder was given as waiting.
pub fn begin_waiting(span: &'static Span, block: Extent) {
    match span.holds() {
        Some(holds) => match Strays::at(block.start).filter(|strays| strays.has(block.start)) {
            Some(strays) if strays.is_waiting(block) => text::misuse(block.start, "double free"),
            Some(strays) => strays.flip_waiting(block),
            None => holds.waiting.insert(span.block_index(block.start)),
        },
        None => {
            let _store = store::lock();
            if span.state() != State::Large {
                text::misuse(block.start, "double free");
            }
            span.set_state(State::Waiting);
        }
    }
}

/// Cuts off the start of a large block that the holder was given, as another such block. `None` if that would be all of
/// it, or if there is no memory. It may map, so no lock may be held.
pub fn split_front(span: &'static Span, end: usize) -> Option<&'static Span> {
    let mut store = store::lock_to_split().filter(|_| end < span.extent().end)?;
    let front = store.split_front(span, end);
    [front, span].into_iter().for_each(|piece| piece.set_payload(piece.extent()));
    Some(front)
}

/// Asks `judge` about all freed memory that overlaps the range, and acts on each verdict.
/// Returns the bytes that have stopped waiting.
pub fn reconsider(range: Extent, policy: &Policy, mut judge: impl FnMut(Freed, Extent) -> Verdict) -> usize {
    let mut store = store::lock();
    let (mut rest, mut let_go) = (range, 0);
    while let Some(span) = map::first_span_in(rest) {
        let extent = span.extent();
        match span.state() {
            State::Small => let_go += reconsider_small(span, rest.clip(extent), &mut judge),
            State::Waiting => match judge(Freed::LargeBlock, extent) {
                Verdict::Wait => store.keep_waiting(span, rest.clip(extent).len(), policy.now),
                verdict => let_go += let_go_large(&mut store, span, policy, verdict),
            },
            State::LargeOnly if judge(Freed::LargeOnlySpan, extent) == Verdict::Reuse => {
                _ = store.restate(span, State::Dirty)
            }
            _ => {}
        }
        rest.start = extent.end;
    }
    let_go
}

/// Takes back a large block that was in transit to shed pages, and acts on its verdict. Returns the bytes that have
/// stopped waiting.
pub fn after_shedding(span: &'static Span, shed: usize, policy: &Policy, verdict: Verdict) -> usize {
    let mut store = store::lock();
    span.set_state(State::Waiting);
    let newly_shed = shed - span.shed.replace(shed);
    newly_shed + if verdict == Verdict::Wait { 0 } else { let_go_large(&mut store, span, policy, verdict) }
}

fn let_go_large(store: &mut Store, span: &'static Span, policy: &Policy, verdict: Verdict) -> usize {
    let waited = store.stop_waiting(span);
    store.give_large(span, if verdict == Verdict::Reuse { State::Dirty } else { State::LargeOnly }, policy);
    waited
}

fn reconsider_small(span: &Span, part: Extent, judge: &mut impl FnMut(Freed, Extent) -> Verdict) -> usize {
    let (Some(holds), Some(tag)) = (span.holds(), Tag::at(part.start)) else { return 0 };
    let mut let_go = 0;
    for index in span.blocks_in(part) {
        let extent = span.block(index);
        if holds.waiting.contains(index) && judge(Freed::SmallBlock, extent) != Verdict::Wait {
            holds.waiting.remove(index);
            holds.held.remove(index);
            let_go += let_go_small(extent, tag.inbox());
        }
    }
    let Some(strays) = Strays::at(part.start) else { return let_go };
    for stray in strays.waiting(span).filter(|stray| !stray.clip(part).is_empty()) {
        if judge(Freed::SmallBlock, stray) != Verdict::Wait {
            strays.flip_waiting(stray);
            let_go += let_go_small(stray, tag.owner().backing.stray_inbox());
        }
    }
    let_go
}

fn let_go_small(extent: Extent, inbox: &Inbox) -> usize {
    // SAFETY: the program freed the block, and the holder has let it go.
    let block = unsafe { Block::at(extent.start) };
    if checked::is_on() {
        checked::mark_freed(block);
    }
    // Through the inbox, as this may be any thread, and the store is locked.
    inbox.push(block, block, 1);
    extent.len()
}

/// Whether the range has no block that is both in use and held.
pub fn is_all_freed(range: Extent) -> bool {
    store::lock().spans_in(range).all(|span| match span.state() {
        State::Small => span.holds().is_none_or(|holds| holds.held.is_empty()),
        state => state.is_free(),
    })
}

/// In a forked child: gives up every span that overlaps a range of pages that are absent.
pub fn give_up_absent(range: Extent) {
    let mut store = store::lock();
    let mut rest = range;
    while let Some(span) = map::first_span_in(rest) {
        match span.state() {
            state if state.is_free() => store.withdraw(span, State::Lost),
            State::Small => {
                map::clear_tag(span);
                heap_pool::lose_all();
            }
            // It may be in a thread's cache.
            State::InTransit => heap_pool::lose_all(),
            _ => {}
        }
        span.set_state(State::Lost);
        rest.start = span.extent().end;
    }
}
