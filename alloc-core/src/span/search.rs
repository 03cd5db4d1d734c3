//! Chooses the free memory for a request. Resident pages come first, as they cost no fault and no
//! memory. Everything here runs under the store's lock.

use super::free_spans::FreeSpans;
use super::{HUGE, Span, State, map};
use crate::os::{Extent, SLICE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Small,
    Large,
    Pool,
}

impl Purpose {
    pub(super) fn state(self) -> State {
        match self {
            Purpose::Small => State::Small,
            Purpose::Large => State::Large,
            Purpose::Pool => State::Pool,
        }
    }

    /// The states of resident memory that it may take, best first.
    fn resident_states(self) -> &'static [State] {
        if self == Purpose::Large { &[State::Held, State::Dirty] } else { &[State::Dirty] }
    }

    fn may_take(self, span: &Span) -> bool {
        span.state().is_free() && (span.state() != State::Held || self == Purpose::Large)
    }
}

pub(super) enum Found {
    Free(Extent),
    /// The range is free up to `mapped_end`, and not mapped from there.
    Short {
        range: Extent,
        mapped_end: usize,
    },
    Nothing,
}

pub(super) fn find(free: &FreeSpans, length: usize, alignment: usize, purpose: Purpose) -> Found {
    /// Spans that might fit, but for their alignment, are not searched to the end.
    const ALIGNED_TRIES: usize = 4;
    let place_in = |span: &'static Span| {
        let range = Extent::at(span.start().next_multiple_of(alignment), length);
        (span.extent().contains(range) && (length >= HUGE || !is_growing_room(span))).then_some(range)
    };
    let best_fit = |state| match alignment {
        SLICE => free.fitting(state, length).find_map(place_in),
        _ => free
            .fitting(state, length)
            .take(ALIGNED_TRIES)
            .chain(free.fitting(state, length + alignment))
            .find_map(place_in),
    };
    if let Some(range) = purpose.resident_states().iter().find_map(|&state| best_fit(state)) {
        return Found::Free(range);
    }
    match find_partly_resident(free, length, alignment, purpose) {
        Found::Nothing => best_fit(State::Clean).map_or(Found::Nothing, Found::Free),
        found => found,
    }
}

/// Whether the span is all that lies between a huge block and unmapped space. A small block there
/// would keep the next, larger one from reusing the huge block's pages.
fn is_growing_room(span: &Span) -> bool {
    map::span_at(span.extent().end).is_none()
        && map::span_at(span.start() - 1).is_some_and(|before| before.state() == State::Large && before.len() >= HUGE)
}

/// Looks for room around the largest resident spans, each of which is too short alone.
fn find_partly_resident(free: &FreeSpans, length: usize, alignment: usize, purpose: Purpose) -> Found {
    const TRIES: usize = 4;
    let mut found = Found::Nothing;
    for &state in purpose.resident_states() {
        for span in free.largest_first(state).take(TRIES).take_while(|span| span.len() >= length / 8) {
            match find_around(span, length, alignment, purpose) {
                _ if length < HUGE && is_growing_room(span) => {}
                Found::Free(range) => return Found::Free(range),
                short if matches!(found, Found::Nothing) => found = short,
                _ => {}
            }
        }
    }
    found
}

/// Searches every free span, for when the system gives no more.
pub(super) fn find_anywhere(free: &FreeSpans, length: usize, alignment: usize, purpose: Purpose) -> Option<Extent> {
    let states = purpose.resident_states().iter().chain([&State::Clean]);
    states.flat_map(|&state| free.largest_first(state)).find_map(|span| {
        let range = Extent::at(span.start().next_multiple_of(alignment), length);
        (free_run_end(span.start(), range.end, purpose) >= range.end).then_some(range)
    })
}

/// Looks for room in the run of free spans, of any state, that `span` is part of.
fn find_around(span: &Span, length: usize, alignment: usize, purpose: Purpose) -> Found {
    let mut start = span.start();
    let end = free_run_end(start, start.next_multiple_of(alignment) + length, purpose);
    while start.next_multiple_of(alignment) + length > end
        && let Some(before) = map::span_at(start - 1).filter(|before| purpose.may_take(before))
    {
        start = before.start().max(end.saturating_sub(length) & !(alignment - 1));
    }
    let range = Extent::at(start.next_multiple_of(alignment), length);
    if range.end <= end {
        Found::Free(range)
    } else if range.start < end && map::span_at(end).is_none() {
        Found::Short { range, mapped_end: end }
    } else {
        Found::Nothing
    }
}

/// Where the free spans from `start` end. It looks no further than `enough`.
pub(super) fn free_run_end(start: usize, enough: usize, purpose: Purpose) -> usize {
    let mut end = start;
    while end < enough
        && let Some(next) = map::span_at(end).filter(|next| purpose.may_take(next))
    {
        end = next.extent().end;
    }
    end
}
