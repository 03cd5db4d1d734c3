//! The index of free spans: by size, to reuse them, and by age, to give their pages back.

use super::descriptor::{Fate, SizeAdapter};
use super::{QueueAdapter, Span, SpanQueue, State};
use crate::os::numa::Node;
use intrusive_collections::{Bound, RBTree};

pub(super) struct FreeSpans {
    /// One tree for each free [`State`].
    by_size: [RBTree<SizeAdapter>; 3],
    /// One queue for each [`Fate`], oldest first. Clean spans are in none.
    by_age: [SpanQueue; 3],
    /// The bytes of each queue.
    bytes: [usize; 3],
    /// The bytes of each tree.
    bytes_by_state: [usize; 3],
}

impl FreeSpans {
    pub const fn new() -> Self {
        Self {
            by_size: [const { RBTree::new(SizeAdapter::NEW) }; _],
            by_age: [const { SpanQueue::new(QueueAdapter::NEW) }; _],
            bytes: [0; _],
            bytes_by_state: [0; _],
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
        self.count(span, span.len() as isize);
    }

    fn remove_by_size(&mut self, span: &'static Span) {
        // SAFETY: an indexed span is in the tree of its state.
        unsafe { self.by_size[span.state() as usize].cursor_mut_from_ptr(span) }.remove();
        self.count(span, -(span.len() as isize));
    }

    fn count(&mut self, span: &Span, bytes: isize) {
        let add = |total: &mut usize| *total = total.wrapping_add_signed(bytes);
        add(&mut self.bytes_by_state[span.state() as usize]);
        if span.state() != State::Clean {
            add(&mut self.bytes[span.fate.get() as usize]);
        }
    }

    /// The spans of a state that are for a node and have at least `length` bytes, smallest first.
    pub fn fitting(&self, state: State, node: Node, length: usize) -> impl Iterator<Item = &'static Span> {
        let node = state.index_node(node);
        let mut cursor = self.by_size[state as usize].lower_bound(Bound::Included(&(node, length, 0)));
        core::iter::from_fn(move || cursor.clone_pointer().inspect(|_| cursor.move_next()))
            .take_while(move |span| state.index_node(span.node.get()) == node)
    }

    pub fn largest_first(&self, state: State, node: Node) -> impl Iterator<Item = &'static Span> {
        let node = state.index_node(node);
        let mut cursor = self.by_size[state as usize].upper_bound(Bound::Included(&(node, usize::MAX, 0)));
        core::iter::from_fn(move || cursor.clone_pointer().inspect(|_| cursor.move_prev()))
            .take_while(move |span| state.index_node(span.node.get()) == node)
    }

    /// The dirty spans, the large-only ones, and then the clean ones.
    pub fn all(&self) -> impl Iterator<Item = &'static Span> {
        [State::Dirty, State::LargeOnly, State::Clean].into_iter().flat_map(|state| {
            let mut cursor = self.by_size[state as usize].back();
            core::iter::from_fn(move || cursor.clone_pointer().inspect(|_| cursor.move_prev()))
        })
    }

    pub fn oldest(&self, fate: Fate) -> Option<&'static Span> {
        self.by_age[fate as usize].front().clone_pointer()
    }

    pub fn bytes(&self, fate: Fate) -> usize {
        self.bytes[fate as usize]
    }

    pub fn clean_bytes(&self) -> usize {
        self.bytes_by_state[State::Clean as usize]
    }

    pub fn large_only_bytes(&self) -> usize {
        self.bytes_by_state[State::LargeOnly as usize]
    }
}
