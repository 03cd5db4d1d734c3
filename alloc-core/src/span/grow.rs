//! Maps more memory, and chooses where.
//!
//! The kernel packs mappings downward, so none could grow in place. The heap instead picks addresses
//! in empty stretches of the address space, and goes upward. Nothing is reserved, so `ulimit -v` counts only what is in
//! use.

use super::search::{self, Found};
use super::store::{self, Store, Taken};
use super::{HUGE, LONG, Placement, Purpose, Request, Span, State, decay, huge_pages, map, policy, take};
use crate::os::pages::{self, HUGE_PAGE};
use crate::os::radix::{ADDRESS_LIMIT, LEAF_REACH};
use crate::os::{Extent, Guard, Isolated, SLICE, avoided};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// Relaxed: these are hints, and the kernel refuses an address that is taken.
struct Stretch {
    base: AtomicUsize,
    /// No vacancy is known below this.
    cursor: AtomicUsize,
}

/// In the order of their addresses.
static STRETCHES: Isolated<[Stretch; 3]> =
    Isolated([const { Stretch { base: AtomicUsize::new(0), cursor: AtomicUsize::new(0) } }; _]);
const GENERAL: usize = 0;
/// For long blocks in a process whose memory other code registers. A region may keep their pages after `free`, and those are of use
/// to a longer block only if nothing short lies behind them.
const FOR_LONG: usize = 1;
/// For huge blocks, each with a gap behind it.
const FOR_HUGE: usize = 2;

pub(super) fn is_for_long_stretch(length: usize) -> bool {
    (LONG..HUGE).contains(&length) && policy::serves_other_caches()
}

pub(super) fn is_in_long_stretch(address: usize) -> bool {
    (STRETCHES[FOR_LONG].base.load(Relaxed)..STRETCHES[FOR_HUGE].base.load(Relaxed)).contains(&address)
}

/// Where the latest huge block ends if it reused memory of another stretch, or else zero. Relaxed: it is a hint.
static LATEST_HUGE_END: Isolated<AtomicUsize> = Isolated(AtomicUsize::new(0));

/// Places the stretches in the middle of the address space, whose size a stack address tells. They
/// take their randomness from that address and from this library's.
fn choose_stretches() {
    let probe = 0u8;
    let top = (&raw const probe).addr().min(ADDRESS_LIMIT);
    let random = (top ^ (&raw const STRETCHES).addr().rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16;
    let scatter = random % (top / 16);
    // The general stretch starts early in a leaf of the address map, so that most heaps stay in that one.
    let general = (top / 8 * 3 + scatter).next_multiple_of(LEAF_REACH) + random % (LEAF_REACH / 16);
    for (index, (stretch, base)) in
        STRETCHES.iter().zip([general, top / 16 * 7 + scatter, top / 2 + scatter]).enumerate()
    {
        // The first mapping is then too short for a huge page, which a small process does not want.
        let base = base.next_multiple_of(HUGE_PAGE) + HUGE_PAGE / 2;
        if stretch.base.compare_exchange(0, base, Relaxed, Relaxed).is_ok() {
            if index == GENERAL {
                map::choose_home(base);
            }
            stretch.cursor.store(base, Relaxed);
        }
    }
}

/// Lets the addresses of an unmapped range be used again.
pub(super) fn note_vacancy(range: Extent) {
    LATEST_HUGE_END.store(0, Relaxed);
    let distance = |stretch: &&Stretch| range.start.wrapping_sub(stretch.base.load(Relaxed));
    if let Some(stretch) = STRETCHES.iter().min_by_key(distance).filter(|stretch| distance(stretch) < ADDRESS_LIMIT) {
        stretch.cursor.fetch_min(range.start, Relaxed);
    }
}

/// The first address from `start` with `room` bytes that are not ours, adopted, or a huge block's gap.
fn find_vacancy(mut start: usize, room: usize, alignment: usize) -> Option<usize> {
    let end_of_gap = |span: &Span| span.extent().end + if span.len() >= HUGE { span.len() } else { 0 };
    loop {
        start = start.max(map::span_at(start.wrapping_sub(1)).map_or(0, end_of_gap)).next_multiple_of(alignment);
        match map::first_span_in(Extent::at(start, room)) {
            _ if start + room > ADDRESS_LIMIT => return None,
            Some(span) => start = end_of_gap(span).max(start + SLICE),
            None => match avoided::first_in(Extent::at(start, room)) {
                Some(adopted) => start = adopted.end.min(ADDRESS_LIMIT),
                None => return Some(start),
            },
        }
    }
}

/// What to map at `start` so that at least `length` bytes are had, best first. More than was asked
/// saves system calls, and makes whole huge pages.
fn sizes_at(start: usize, length: usize, mapped: usize) -> [Extent; 2] {
    /// Even when it is rounded up, such a mapping does not count as huge.
    const MOST_AHEAD: usize = HUGE - 2 * HUGE_PAGE;
    let ample =
        if length >= HUGE || is_in_long_stretch(start) { length } else { length.max((mapped / 4).min(MOST_AHEAD)) };
    [Extent { start, end: (start + ample).next_multiple_of(HUGE_PAGE) }, Extent::at(start, length)]
}

/// Maps at least `length` bytes at `start`.
fn map_from(start: usize, length: usize) -> Result<Extent, i32> {
    let [ample, exact] = sizes_at(start, length, store::lock().mapped_bytes);
    let map = |range| pages::map_at(range).map(|()| range);
    map(ample).or_else(|_| map(exact))
}

/// Maps at least `length` bytes at a multiple of `alignment`.
pub(super) fn map_anywhere(length: usize, alignment: usize) -> Option<Extent> {
    const TRIES: usize = 3;
    let is_huge = length >= HUGE;
    let stretch = &STRETCHES[match length {
        HUGE.. => FOR_HUGE,
        _ if is_for_long_stretch(length) => FOR_LONG,
        _ => GENERAL,
    }];
    if stretch.cursor.load(Relaxed) == 0 {
        choose_stretches();
    }
    let (room, alignment) = if is_huge { (2 * length, alignment.max(HUGE_PAGE)) } else { (length, alignment) };
    let mut from = stretch.cursor.load(Relaxed);
    for _ in 0..TRIES {
        let Some(start) = find_vacancy(from, room, alignment).filter(|&start| start != 0) else { break };
        match map_from(start, length) {
            Ok(mapped) => {
                stretch.cursor.store(mapped.end, Relaxed);
                return Some(mapped);
            }
            // What is there may be another thread's new mapping, and this is past the longest of those.
            Err(libc::EEXIST) => from = start + room.max(HUGE),
            Err(_) => break,
        }
    }
    pages::map_aligned(length, alignment)
}

/// Gives a new mapping a span, in transit. On failure the mapping is undone.
pub(super) fn describe_new(mapping: Extent) -> Option<&'static Span> {
    let store = map::cover(mapping).then(store::lock_to_split).flatten();
    let Some(mut store) = store else {
        // SAFETY: the mapping is new.
        unsafe { pages::unmap_unused(mapping) };
        return None;
    };
    store.mapped_bytes += mapping.len();
    let (span, mapped_bytes) = (store.describe(mapping, State::InTransit), store.mapped_bytes);
    drop(store);
    map::point(mapping, Some(span));
    huge_pages::note_mapping(mapping);
    decay::note_mapped(mapped_bytes);
    policy::note_mapped(mapped_bytes);
    Some(span)
}

/// Adds a new mapping to the free spans, and returns with the lock still held.
fn adopt(mapping: Extent) -> Option<Guard<'static, Store>> {
    let span = describe_new(mapping)?;
    let ready = store::lock_to_split();
    let can_split = ready.is_some();
    let mut store = ready.unwrap_or_else(store::lock);
    store.give(span, State::Clean, 0);
    can_split.then_some(store)
}

pub(super) fn note_huge_block(range: Extent) {
    LATEST_HUGE_END.store(if range.end < STRETCHES[FOR_HUGE].base.load(Relaxed) { range.end } else { 0 }, Relaxed);
}

/// A huge block follows one that lies in another stretch. When both are freed, one larger block can then reuse
/// them, which matters where registrations keep their pages from being released.
fn behind_latest_huge(request: &Request) -> Option<Found> {
    let latest = Some(LATEST_HUGE_END.load(Relaxed)).filter(|&end| end != 0 && request.length >= HUGE)?;
    let range = Extent::at(latest.next_multiple_of(request.alignment.max(HUGE_PAGE)), request.length);
    let _store = store::lock();
    let mapped_end = search::free_run_end(range.start, range.end, request);
    (mapped_end < range.end && map::span_at(mapped_end).is_none()).then_some(Found::Short { range, mapped_end })
}

/// Undoes a new mapping if another thread has made room for the request meanwhile. Threads that start together all find
/// the heap full. If each kept its mapping, the heap would grow by a quarter for each, and their spans would lie far apart.
fn take_instead_of(mapping: Extent, request: &Request) -> Option<Taken> {
    let mut store = store::lock_to_split()?;
    let Found::Free(range) = search::find(&store.free, request) else { return None };
    let taken = store.hand_out(range, request);
    drop(store);
    // SAFETY: the mapping is new.
    unsafe { pages::unmap_unused(mapping) };
    note_vacancy(mapping);
    Some(taken)
}

/// Takes a range that begins in free spans and ends in a new mapping, unless another thread has taken those spans.
fn take_across(mapping: Extent, range: Extent, request: &Request) -> Option<Taken> {
    let mut store = adopt(mapping)?;
    search::is_free(range, request).then(|| store.hand_out(range, request))
}

fn take_from(mapping: Extent, request: &Request) -> Option<Taken> {
    let mut store = adopt(mapping)?;
    // The clean rest of the last mapping may lie just before this one, and is used first.
    let clean_start = map::span_at(mapping.start).map_or(mapping.start, Span::start);
    let start = if request.length >= HUGE { mapping.start } else { clean_start.next_multiple_of(request.alignment) };
    let is_new_mapping = start == mapping.start;
    Some(Taken { is_new_mapping, ..store.hand_out(Extent::at(start, request.length), request) })
}

/// Takes a span when no free one will do.
#[cold]
pub(super) fn take_new(found: Found, request: &Request) -> Option<Taken> {
    let Request { length, alignment, .. } = *request;
    let found = if let Found::Nothing = found { behind_latest_huge(request) } else { Some(found) };
    if let Some(Found::Short { range, mapped_end }) = found
        && let Ok(mapping) = map_from(mapped_end, range.end - mapped_end)
        && let Some(taken) = take_instead_of(mapping, request).or_else(|| take_across(mapping, range, request))
    {
        return Some(taken);
    }
    if let Some(mapping) = map_anywhere(length, alignment)
        && let Some(taken) = take_instead_of(mapping, request).or_else(|| take_from(mapping, request))
    {
        return Some(taken);
    }
    policy::forget_limits();
    let mut store = store::lock_to_split()?;
    let range = search::find_anywhere(&store.free, &Request { placement: Placement::Anywhere, ..*request })?;
    Some(store.hand_out(range, request))
}

/// What a large block that grows to `length` bytes asks for. Any node's pages are better than a copy.
pub(super) fn growth_of(span: &Span, length: usize) -> Request {
    let (purpose, placement) = (Purpose::Large, Placement::Anywhere);
    Request { length, alignment: SLICE, room: 0, purpose, node: span.node.get(), placement, slack: 0 }
}

/// Grows a large block to `length` bytes where it is, into free spans and unmapped space.
pub(super) fn extend(span: &'static Span, length: usize) -> Option<()> {
    let (addition, request) =
        (Extent { start: span.extent().end, end: span.start() + length }, growth_of(span, length));
    let mut store = store::lock_to_split()?;
    let mapped_end = search::free_run_end(addition.start, addition.end, &request);
    if mapped_end < addition.end {
        let is_vacant = map::span_at(mapped_end).is_none();
        drop(store);
        let mapping = is_vacant.then(|| map_from(mapped_end, addition.end - mapped_end).ok())??;
        store = adopt(mapping)?;
    }
    let [dirty, hole] = search::is_free(addition, &request).then(|| store.extend_large(span, addition))?;
    drop(store);
    take::undo_leftovers(span, addition);
    take::choose_page_size(addition, dirty, hole, &request);
    Some(())
}
