//! The index of free spans: by size, to reuse them, and by age, to give their pages back.

use super::descriptor::{Fate, SizeAdapter};
use super::{QueueAdapter, Span, SpanQueue, State};
use intrusive_collections::{Bound, RBTree};

pub(super) struct FreeSpans {
    /// One tree for each free [`State`].
    by_size: [RBTree<SizeAdapter>; 3],
    /// One queue for each [`Fate`], oldest first. Clean spans are in none.
    by_age: [SpanQueue; 3],
    bytes: [usize; 3],
}

impl FreeSpans {
    pub const fn new() -> Self {
        Self {
            by_size: [const { RBTree::new(SizeAdapter::NEW) }; _],
            by_age: [const { SpanQueue::new(QueueAdapter::NEW) }; _],
            bytes: [0; _],
        }
    }

    /// Adds a span as the youngest of its fate.
    pub fn insert(&mut self, span: &'static Span) {
        self.insert_by_size(span);
        if span.state() != State::Clean {
            self.by_age[span.fate.get() as usize].push_back(span);
        }
    }

    pub fn remove(&mut self, span: &'static Span) {
        self.remove_by_size(span);
        if span.state() != State::Clean {
            // SAFETY: an indexed span that is not clean is in the queue of its fate.
            unsafe { self.by_age[span.fate.get() as usize].cursor_mut_from_ptr(span) }.remove();
        }
    }

    /// Changes a span's range, and leaves its place by age.
    pub fn resize(&mut self, span: &'static Span, extent: crate::os::Extent) {
        self.remove_by_size(span);
        span.set_extent(extent);
        self.insert_by_size(span);
    }

    fn insert_by_size(&mut self, span: &'static Span) {
        self.by_size[span.state() as usize].insert(span);
        self.bytes[span.fate.get() as usize] += resident_bytes(span);
    }

    fn remove_by_size(&mut self, span: &'static Span) {
        // SAFETY: an indexed span is in the tree of its state.
        unsafe { self.by_size[span.state() as usize].cursor_mut_from_ptr(span) }.remove();
        self.bytes[span.fate.get() as usize] -= resident_bytes(span);
    }

    /// The spans of a state that have at least `length` bytes, smallest first.
    pub fn fitting(&self, state: State, length: usize) -> impl Iterator<Item = &'static Span> {
        let mut cursor = self.by_size[state as usize].lower_bound(Bound::Included(&(length, 0)));
        let first = cursor.clone_pointer();
        first.into_iter().chain(core::iter::from_fn(move || {
            first?;
            cursor.move_next();
            cursor.clone_pointer()
        }))
    }

    pub fn largest_first(&self, state: State) -> impl Iterator<Item = &'static Span> {
        let mut cursor = self.by_size[state as usize].cursor();
        core::iter::from_fn(move || {
            cursor.move_prev();
            cursor.clone_pointer()
        })
    }

    pub fn oldest(&self, fate: Fate) -> Option<&'static Span> {
        self.by_age[fate as usize].front().clone_pointer()
    }

    pub fn bytes(&self, fate: Fate) -> usize {
        self.bytes[fate as usize]
    }
}

fn resident_bytes(span: &Span) -> usize {
    if span.state() == State::Clean { 0 } else { span.len() }
}
