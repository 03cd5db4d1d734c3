//! The large blocks that wait for the holder, and still have pages that nothing may need.
//!
//! A waiting block keeps all of its addresses, but it *sheds* the pages that nothing pins, by the rules for free memory:
//! when it is old, when too much is kept, and in a trim. Most waits end sooner, and the block is then reused warm.

use super::policy::Policy;
use super::store::Store;
use super::{QueueAdapter, Span, SpanQueue, State, huge_pages};
use crate::os::{Extent, pages};

pub(super) struct Waiting {
    /// Oldest first.
    queue: SpanQueue,
    /// The sum of their `sheddable`.
    bytes: usize,
}

impl Waiting {
    pub const fn new() -> Self {
        Self { queue: SpanQueue::new(QueueAdapter::NEW), bytes: 0 }
    }

    fn remove(&mut self, span: &'static Span) {
        // SAFETY: a waiting span is in no other queue, and the callers know that it is in one.
        unsafe { self.queue.cursor_mut_from_ptr(span) }.remove();
        self.bytes -= span.sheddable.take();
    }

    #[inline]
    pub fn next_due(&self, policy: &Policy) -> Option<&'static Span> {
        let oldest = self.queue.front().clone_pointer()?;
        (self.bytes > policy.keep || policy.is_old(oldest.freed_at.get())).then_some(oldest)
    }
}

impl Store {
    /// Notes that a block goes on waiting, though up to `bytes` more of it may be pinned by nothing.
    pub fn keep_waiting(&mut self, span: &'static Span, bytes: usize, now: u64) {
        if !span.is_queued() {
            span.freed_at.set(now);
            self.waiting.queue.push_back(span);
        }
        let added = bytes.min(span.len() - span.sheddable.get());
        span.sheddable.set(span.sheddable.get() + added);
        self.waiting.bytes += added;
    }

    /// Ends a block's wait, and returns the bytes that it has not shed.
    pub fn stop_waiting(&mut self, span: &'static Span) -> usize {
        if span.is_queued() {
            self.waiting.remove(span);
        }
        let shed = span.shed.take();
        span.update_history(|history| history.goes_back |= shed > span.len() / 2);
        span.len() - shed
    }

    /// The next block that is due to shed. It stays waiting, and comes up again only after [`Self::keep_waiting`].
    pub fn next_to_shed(&mut self, policy: &Policy) -> Option<&'static Span> {
        let due = core::iter::from_fn(|| self.waiting.next_due(policy).inspect(|span| self.waiting.remove(span)));
        // In a forked child, some may have been lost.
        { due }.find(|span| span.state() == State::Waiting)
    }
}

/// Gives back the pages of a part of a waiting block, and says whether the system took them.
///
/// # Safety
/// The caller has the block in transit, and nothing pins or leases that part.
pub unsafe fn shed(part: Extent) -> bool {
    huge_pages::withdraw(part);
    // SAFETY: the caller's promise.
    let has_gone = unsafe { pages::discard(part) };
    if has_gone {
        huge_pages::forget(part);
    }
    has_gone
}
