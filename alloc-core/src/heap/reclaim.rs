//! Takes back the free memory that lies with other threads: before the heap grows, as it decays, and in a trim.
//!
//! A thread that needs new memory first visits some heaps, the next in turn, and more of them the more that it needs. So
//! the whole heap cannot grow by more than a little for each thread before every heap has been visited twice. It also
//! visits a heap that has lately begun to cache spans.

use super::backing::{Backing, Eviction};
use super::checked;
use super::heap_pool;
use super::span_cache;
use super::span_lists::Refill;
use super::tag::Tag;
use super::thread_heap::ThreadHeap;
use crate::os::{Isolated, KIB, MIB, numa};
use crate::span::policy::Policy;
use crate::span::purge::Purge;
use crate::span::store::Taken;
use crate::span::{Purpose, Request, decay, take};
use core::cell::Cell;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

const GROWTH_FOR_A_VISIT: usize = 32 * KIB;
const GROWTH_FOR_A_SWEEP: usize = 2 * MIB;

/// The heap that was visited last. Threads that race here only visit one twice; release and acquire pass on the heap's
/// publication.
static LAST_VISITED: Isolated<AtomicPtr<ThreadHeap>> = Isolated(AtomicPtr::new(ptr::null_mut()));

/// Heaps that have lately begun to cache spans, each in the place of its number. Release and acquire are as above.
static NEW_CACHES: Isolated<[AtomicPtr<ThreadHeap>; 32]> = Isolated([const { AtomicPtr::new(ptr::null_mut()) }; _]);

/// How one thread's heap has grown. Only that thread uses it.
pub struct Growth {
    /// What the last growth added to the store's resident memory, beyond the span that was asked for.
    unpaid_bytes: Cell<usize>,
    bytes_since_sweep: Cell<usize>,
    /// The heap that last had spans to spare, which may well have more.
    donor: Cell<Option<&'static ThreadHeap>>,
}

/// At most `count` heaps, and each at most once.
fn next_in_turn(count: usize) -> impl Iterator<Item = &'static ThreadHeap> {
    let next = || {
        // SAFETY: null, or a heap, which lives for good.
        let last = unsafe { LAST_VISITED.load(Acquire).as_ref() };
        let heap = last.and_then(|last| last.links.older()).or_else(|| heap_pool::all().next())?;
        LAST_VISITED.store(ptr::from_ref(heap).cast_mut(), Release);
        Some(heap)
    };
    core::iter::from_fn(next).take(count.min(heap_pool::count()))
}

pub fn note_new_cache(heap: &ThreadHeap) {
    NEW_CACHES[heap.links.number() % NEW_CACHES.len()].store(ptr::from_ref(heap).cast_mut(), Release);
}

/// Where threads take turns, these few heaps have all the free memory, and a heap that grew until they were next to be
/// visited would do so again and again. Each thread starts at another place.
fn with_new_caches(own: &ThreadHeap) -> impl Iterator<Item = &'static ThreadHeap> {
    let (before, after) = NEW_CACHES.split_at(own.links.number() % NEW_CACHES.len());
    // SAFETY: each is null, or a heap, which lives for good.
    let heaps = after.iter().chain(before).filter_map(|heap| unsafe { heap.load(Acquire).as_ref() });
    heaps.filter(|heap| heap.backing.has_grant())
}

/// For a thread that has found no resident memory for a request. If it wants a small span for the bin that `tag`
/// names, another heap may have one with room, and the result is blocks from that. No lock may be held.
#[cold]
pub fn before_growth(own: &ThreadHeap, request: &Request, tag: Option<Tag>) -> Option<Refill> {
    let growth = &own.growth;
    let take_over = |donor: &'static ThreadHeap| {
        let tag = tag.filter(|_| donor.node() == own.node())?;
        own.backing.take_over(&donor.backing, donor.links.has_thread(), tag).inspect(|_| growth.donor.set(Some(donor)))
    };
    if let Some(refill) = growth.donor.take().and_then(take_over) {
        return Some(refill);
    }
    let (bytes, policy) = (request.length.saturating_add(growth.unpaid_bytes.take()), Policy::current());
    growth.bytes_since_sweep.set(growth.bytes_since_sweep.get().saturating_add(bytes));
    if growth.bytes_since_sweep.get() >= GROWTH_FOR_A_SWEEP {
        growth.bytes_since_sweep.set(0);
        numa::survey();
        own.sweep();
        heap_pool::flush_idle();
        if own.backing.mark_stale_classes() {
            own.lookout.restart();
            decay::hasten();
        }
    }
    numa::observe();
    // A request short enough to be cached is probably one of several work arrays, whose other spans the thread still needs.
    let will_be_cached = request.length <= span_cache::MAX_LENGTH && request.purpose != Purpose::Pool;
    own.visit(if will_be_cached { Eviction::Unused } else { Eviction::All }, &policy);
    // The first visit only marks a heap's spans, and this request would add to the peak meanwhile. So it visits
    // twice, unless its thread has just been robbed itself: two busy threads would go on taking each other's arrays.
    let visits = if own.backing.was_just_robbed(policy.now) { 1 } else { 2 };
    let is_other = |&heap: &&ThreadHeap| !ptr::eq(heap, own);
    with_new_caches(own).filter(is_other).take(2).any(|other| rob(other, visits, &policy));
    next_in_turn(bytes / GROWTH_FOR_A_VISIT).filter(is_other).find_map(|other| {
        rob(other, visits, &policy);
        take_over(other)
    })
}

/// Takes the spans that a heap can spare, and says whether there were any.
fn rob(heap: &ThreadHeap, visits: usize, policy: &Policy) -> bool {
    (0..visits).any(|_| heap.visit(Eviction::Spare, policy))
}

/// The same for a large block, in a thread that has no heap and so cannot be robbed in turn.
#[cold]
pub fn before_growth_without_heap(request: &Request) {
    let policy = Policy::current();
    next_in_turn(request.length / GROWTH_FOR_A_VISIT).for_each(|other| _ = rob(other, 2, &policy));
}

/// For a thread whose cache was refused a grant: other threads may have grants that they do not use.
#[cold]
pub fn after_refusal() {
    let policy = Policy::current();
    next_in_turn(2).for_each(|heap| _ = heap.visit(Eviction::Spare, &policy));
}

/// Takes a span, new if need be. If the system has no more, every heap first gives up what it can.
pub fn take_any(own: Option<&ThreadHeap>, request: &Request) -> Option<Taken> {
    let taken = take::take_any(request).or_else(|| (everything(), take::take_any(request)).1)?;
    own.inspect(|own| own.growth.unpaid_bytes.set(taken.bytes_ahead));
    Some(taken)
}

/// The heaps' part of a round of decay.
pub fn old(policy: &Policy) {
    heap_pool::flush_idle();
    heap_pool::all().for_each(|heap| _ = heap.visit(Eviction::Old, policy));
    purge_with(Purge::begin_unasked, Backing::take_stale_classes);
}

/// Gives back the free pages in every heap's spans that are in use, and returns how many bytes that was.
pub fn purge() -> usize {
    purge_with(Purge::begin, Backing::classes_in_use)
}

fn purge_with<Classes: Iterator<Item = usize>>(
    begin: fn() -> Option<Purge>,
    classes: fn(&'static Backing) -> Classes,
) -> usize {
    // The checked mode keeps a mark in each free block.
    let backings = heap_pool::all().map(|heap| &heap.backing).filter(|backing| !backing.is_lost() && !checked::is_on());
    let each_class = backings.flat_map(|backing| classes(backing).map(move |class| (backing, class)));
    each_class.map_while(|(backing, class)| Some(backing.purge(&begin()?, class))).sum()
}

/// Leaves no free memory with any heap, but for what is in other threads' bins and outboxes.
pub fn everything() {
    ThreadHeap::current().map(ThreadHeap::flush);
    heap_pool::flush_idle();
    let policy = Policy::current();
    // A heap passes on the blocks of spans that it has lost, so all get a second turn.
    for _ in 0..2 {
        heap_pool::all().for_each(|heap| _ = heap.visit(Eviction::All, &policy));
    }
}
