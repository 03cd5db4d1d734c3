//! Large blocks: each is a span of its own.

use super::classes::{LINE, PAGE};
use super::free::pass_to_holder;
use super::thread_heap::ThreadHeap;
use super::{heap_pool, reclaim, span_cache, stagger, usage, zeros};
use crate::os::radix::ADDRESS_LIMIT;
use crate::os::{Extent, SLICE, clock, numa, text};
use crate::span::policy::{self, Policy};
use crate::span::store::Taken;
use crate::span::{
    Placement, Purpose, Request, Span, State, background, canaries, decay, recycle, registered, release, store, take,
};
use core::ptr;

/// A new block's span, and the part of it that may not be zeros.
pub struct New {
    pub span: &'static Span,
    pub dirty: Extent,
    is_from_store: bool,
}

/// What a new block is likely to be used for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outlook {
    Plain,
    Sparse,
    Growing,
}

impl Outlook {
    #[inline]
    fn of(size: usize, is_from_calloc: bool) -> Self {
        if recycle::is_likely_sparse(size, is_from_calloc) { Self::Sparse } else { Self::Plain }
    }
}

/// Where a block of this size ends. One that is aligned to a page is whole pages, as `pvalloc` needs.
#[inline]
pub fn end_of(start: usize, size: usize, alignment: usize) -> usize {
    // `next_multiple_of` would divide, which takes longer than all the rest of a cached allocation.
    ((start + size.max(1) - 1) | (alignment.clamp(PAGE, SLICE) - 1)) + 1
}

#[inline(never)]
pub fn allocate(size: usize, alignment: usize) -> *mut u8 {
    let Some(new) = take_block(size, alignment, Outlook::of(size, false)) else { return ptr::null_mut() };
    if new.is_from_store {
        // SAFETY: the block is new, and not `calloc`'s.
        unsafe { canaries::plant(new.span) };
    }
    new.span.payload().as_ptr()
}

#[inline(never)]
pub fn allocate_zeroed(size: usize, alignment: usize) -> *mut u8 {
    let Some(New { span, dirty, .. }) = take_block(size, alignment, Outlook::of(size, true)) else {
        return ptr::null_mut();
    };
    // SAFETY: the block is new, and ends on a line.
    let written = unsafe { zeros::clear(dirty.clip(Extent::at(span.base(), size.next_multiple_of(LINE)))) };
    span.update_history(|history| history.may_be_sparse = written <= size / 16);
    span.payload().as_ptr()
}

/// How a block is to lie in its span.
#[derive(Clone, Copy)]
struct Fit {
    size: usize,
    alignment: usize,
    /// The step in which it is staggered within a page, and the bytes through which it may move by whole pages.
    step: usize,
    spare: usize,
    /// The span's.
    length: usize,
}

impl Fit {
    #[inline(always)]
    fn of(size: usize, alignment: usize, outlook: Outlook) -> Self {
        let step = stagger::step_for_large(size, alignment);
        let needed = size.max(1) + (PAGE - step);
        let is_moved_by_pages = step < PAGE && outlook != Outlook::Growing && !policy::program_registers();
        // One more slice to move in is next to nothing for a long block.
        let length =
            (needed + if is_moved_by_pages && size >= 64 * SLICE { SLICE - PAGE } else { 0 }).next_multiple_of(SLICE);
        Self { size, alignment, step, spare: if is_moved_by_pages { length - needed } else { 0 }, length }
    }

    #[inline(always)]
    fn start_in(&self, span: &Span) -> usize {
        span.start() + stagger::offset_in(span, self.step, self.spare)
    }

    /// Returns the bytes that the block has.
    #[inline(always)]
    fn place(&self, span: &Span, start: usize) -> isize {
        // A region covers no more than its block, and should still serve it after a `realloc` in place.
        let end =
            if policy::program_registers() { span.extent().end } else { end_of(start, self.size, self.alignment) };
        span.set_payload(Extent { start, end });
        (end - start) as isize
    }
}

#[inline(always)]
pub fn take_block(size: usize, alignment: usize, outlook: Outlook) -> Option<New> {
    if size.max(alignment) >= ADDRESS_LIMIT {
        return None;
    }
    let (fit, heap) = (Fit::of(size, alignment, outlook), heap_pool::own());
    if let Some(heap) = heap.filter(|_| fit.length <= span_cache::MAX_LENGTH && alignment <= SLICE)
        && outlook != Outlook::Growing
        && !recycle::arrives_unplaced(fit.length)
        && let Some(span) = heap.backing.take_large(fit.length)
    {
        usage::count_large_in(heap, fit.place(span, fit.start_in(span)));
        span.history.set(Default::default());
        span.set_state(State::Large);
        return Some(New { span, dirty: span.extent(), is_from_store: false });
    }
    take_from_store(heap, fit, outlook)
}

#[inline(never)]
fn take_from_store(heap: Option<&ThreadHeap>, fit: Fit, outlook: Outlook) -> Option<New> {
    let Fit { size, alignment, step, length, .. } = fit;
    if heap.is_none() {
        super::start();
    }
    numa::survey();
    let request = Request {
        length,
        alignment: alignment.max(SLICE),
        // A block that grows would else be copied from one tight gap to the next.
        room: if outlook == Outlook::Growing && length <= span_cache::MAX_LENGTH { length } else { 0 },
        purpose: Purpose::Large,
        node: numa::observe(),
        placement: if recycle::arrives_unplaced(length) { Placement::Unplaced } else { Placement::Local },
        slack: if outlook == Outlook::Sparse { length } else { length - size },
    };
    let least_step = if step == PAGE { SLICE } else { step }.max(alignment);
    let where_registered = (outlook == Outlook::Plain).then(|| registered::take(size.max(1), least_step, &request));
    let (Taken { span, dirty, .. }, start) = where_registered.flatten().or_else(|| {
        let taken = take_span(heap, &request)?;
        let start = fit.start_in(taken.span);
        Some((taken, start))
    })?;
    usage::count_large(fit.place(span, start));
    span.update_history(|history| history.has_grown = outlook == Outlook::Growing);
    Some(New { span, dirty, is_from_store: true })
}

fn take_span(heap: Option<&ThreadHeap>, request: &Request) -> Option<Taken> {
    take::take_resident(request).or_else(|| {
        match heap {
            Some(heap) => _ = reclaim::before_growth(heap, request, None),
            None => reclaim::before_growth_without_heap(request),
        }
        reclaim::take_any(heap, request)
    })
}

/// A span whose blocks the holder hands out. Both the length and the alignment are whole slices.
pub fn take_for_pool(length: usize, alignment: usize) -> Option<Taken> {
    let (purpose, node, placement) = (Purpose::Pool, numa::observe(), Placement::Local);
    take_span(ThreadHeap::current(), &Request { length, alignment, room: 0, purpose, node, placement, slack: 0 })
}

pub fn free(span: &'static Span) {
    let bytes = span.payload().len() as isize;
    recycle::examine(span);
    // The next block that grows will look in the store, where this span can merge into room for it.
    let history = span.history.get();
    let is_cacheable =
        span.len() <= span_cache::MAX_LENGTH && !(span.is_held() || history.goes_back || history.has_grown);
    let Some(heap) = ThreadHeap::current().filter(|heap| is_cacheable && heap.node() == span.node.get()) else {
        usage::count_large(-bytes);
        return give_up(span);
    };
    usage::count_large_in(heap, -bytes);
    heap.lookout.restart();
    let now = clock::coarse();
    let is_granted = heap.backing.put_large(span, now);
    if is_granted == Some(false) {
        reclaim::after_refusal();
    }
    if is_granted.is_some() || decay::is_due(now) {
        release::tidy();
        background::start_if_asked();
    }
}

/// Gives the store, or the holder, a large block that has been examined and is no longer counted as in use.
pub fn give_up(span: &'static Span) {
    ThreadHeap::current().inspect(|heap| heap.lookout.restart());
    if span.is_held() {
        return pass_to_holder(span, span.extent());
    }
    policy::expect_to_keep(span.len());
    let policy = Policy::current();
    let mut store = store::lock();
    if span.state() != State::Large {
        text::misuse(span.start(), "double free");
    }
    store.give_large(span, State::Dirty, &policy);
    let has_surplus = store.has_surplus(&policy);
    drop(store);
    if has_surplus || decay::is_due(policy.now) {
        release::tidy();
    }
    background::start_if_asked();
}
