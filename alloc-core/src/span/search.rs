//! Chooses the free memory for a request. Resident pages come first, as they cost no fault and no
//! memory. Everything here runs under the store's lock.

use super::free_spans::FreeSpans;
use super::{HUGE, LONG, Request, Span, State, grow, map};
use crate::os::{Extent, SLICE};

pub(super) enum Found {
    Free(Extent),
    /// The range is free up to `mapped_end`, and not mapped from there.
    Short {
        range: Extent,
        mapped_end: usize,
    },
    Nothing,
}

pub(super) fn find(free: &FreeSpans, request: &Request) -> Found {
    if let Some(range) = find_resident(free, request) {
        return Found::Free(range);
    }
    match find_partly_resident(free, request) {
        Found::Nothing => best_fit(free, State::Clean, request)
            .filter(|range| !strays(range.start, request))
            .map_or(Found::Nothing, Found::Free),
        found => found,
    }
}

/// Whether the request has a stretch of its own, and this address is not in it.
fn strays(address: usize, request: &Request) -> bool {
    grow::is_for_long_stretch(request.length) && !grow::is_in_long_stretch(address)
}

pub(super) fn find_resident(free: &FreeSpans, request: &Request) -> Option<Extent> {
    request.resident_states().iter().find_map(|&state| best_fit(free, state, request))
}

fn best_fit(free: &FreeSpans, state: State, request: &Request) -> Option<Extent> {
    /// Spans that might fit, but for their alignment, are not searched to the end.
    const ALIGNED_TRIES: usize = 4;
    let Request { length, alignment, room, node, .. } = *request;
    let place_in = |span: &'static Span| {
        let range = Extent::at(span.start().next_multiple_of(alignment), length);
        (span.extent().contains(range) && !is_growing_room(span, length)).then_some(range)
    };
    let fitting = |length| free.fitting(state, node, length + room);
    match alignment {
        SLICE => fitting(length).find_map(place_in),
        _ => fitting(length).take(ALIGNED_TRIES).chain(fitting(length + alignment)).find_map(place_in),
    }
}

/// Whether the span is all that lies between a long or huge block and unmapped space, and `length` is much less. Such a
/// block there would keep the next, larger one from reusing that block's pages.
fn is_growing_room(span: &Span, length: usize) -> bool {
    let follows_huge =
        || map::span_at(span.start() - 1).is_some_and(|before| before.state() == State::Large && before.len() >= HUGE);
    let follows_long = || span.state() == State::Clean && grow::is_in_long_stretch(span.start());
    map::span_at(span.extent().end).is_none()
        && ((length < HUGE && follows_huge()) || (length < LONG && follows_long()))
}

/// Looks for room around the largest resident spans, each of which is too short alone.
fn find_partly_resident(free: &FreeSpans, request: &Request) -> Found {
    const TRIES: usize = 4;
    let mut found = Found::Nothing;
    for &state in request.resident_states() {
        let largest = free.largest_first(state, request.node).take(TRIES);
        for span in largest.take_while(|span| span.len() >= request.length / 8) {
            match find_around(span, request) {
                _ if is_growing_room(span, request.length) => {}
                _ if strays(span.start(), request) && span.len() < request.length / 4 * 3 => {}
                Found::Free(range) => return Found::Free(range),
                short if matches!(found, Found::Nothing) => found = short,
                _ => {}
            }
        }
    }
    found
}

/// Searches every free span, for when the system gives no more.
pub(super) fn find_anywhere(free: &FreeSpans, request: &Request) -> Option<Extent> {
    free.all().find_map(|span| {
        let range = Extent::at(span.start().next_multiple_of(request.alignment), request.length);
        (free_run_end(span.start(), range.end, request) >= range.end).then_some(range)
    })
}

/// Looks for room in the run of free spans, of any state, that `span` is part of.
fn find_around(span: &Span, request: &Request) -> Found {
    let (length, alignment) = (request.length + request.room, request.alignment);
    let mut start = span.start();
    let end = free_run_end(start, start.next_multiple_of(alignment) + length, request);
    while start.next_multiple_of(alignment) + length > end
        && let Some(before) = map::span_at(start - 1).filter(|before| request.may_take(before))
    {
        // Resident memory is taken from its start, where an MPI library's old regions start too. That library merges
        // one that straddles the block's start into its next requests, which then cannot be cached.
        let just_enough = end.saturating_sub(length) & !(alignment - 1);
        start = if before.state() == State::Clean { before.start().max(just_enough) } else { before.start() };
    }
    let (range, is_open) = (Extent::at(start.next_multiple_of(alignment), request.length), map::span_at(end).is_none());
    if range.end + if is_open { 0 } else { request.room } <= end {
        Found::Free(range)
    } else if range.start < end && is_open {
        Found::Short { range, mapped_end: end }
    } else {
        Found::Nothing
    }
}

/// Where the free spans from `start` that a request may take end. It looks no further than `enough`.
pub(super) fn free_run_end(start: usize, enough: usize, request: &Request) -> usize {
    let mut end = start;
    while end < enough
        && let Some(next) = map::span_at(end).filter(|next| request.may_take(next))
    {
        end = next.extent().end;
    }
    end
}

pub(super) fn is_free(range: Extent, request: &Request) -> bool {
    free_run_end(range.start, range.end, request) >= range.end
}
