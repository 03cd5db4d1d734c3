//! The store's invariants, for the checked profile and the model test.

use super::descriptor::Fate;
use super::store::Store;
use super::{Span, State, map};
use crate::os::SLICE;

impl Store {
    /// Panics unless the free spans, their index and the address map agree.
    pub fn validate(&self) {
        let (mut clean_bytes, mut bytes) = (0, [0; 3]);
        for span in self.free.all() {
            let (state, extent) = (span.state(), span.extent());
            assert!(state.is_free() && span.block_size() == 0 && span.holds().is_none(), "{extent:x?} is in use");
            assert_eq!(span.is_queued(), state != State::Clean, "only resident spans are queued by age");
            for slice in [extent.start, (extent.start + extent.len() / 2) & !(SLICE - 1), extent.end - SLICE] {
                assert!(map::span_at(slice).is_some_and(|found| core::ptr::eq(found, span)), "{slice:#x} is mismapped");
                assert_eq!(map::tag(slice), 0, "a free slice has a tag");
            }
            let is_alike = |next: &Span| next.merges_with(state, span.node.get(), span.fate.get());
            assert!(!map::span_at(extent.end).is_some_and(is_alike), "{extent:x?} is not merged with the next span");
            *if state == State::Clean { &mut clean_bytes } else { &mut bytes[span.fate.get() as usize] } += span.len();
        }
        assert_eq!(clean_bytes, self.free.clean_bytes());
        assert_eq!(bytes, [Fate::Kept, Fate::Due, Fate::Blocked].map(|fate| self.free.bytes(fate)));
        assert!(clean_bytes + self.kept_bytes() <= self.mapped_bytes, "more is free than is mapped");
    }
}
