//! What is asked of the store.

use super::{Span, State};
use crate::os::numa::Node;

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
}

/// Which pages that have been used before will do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// Those of the node that asks.
    Local,
    /// None, but for registered ones: the program's first touch is to decide whether and where each page exists.
    Unplaced,
    Anywhere,
}

#[derive(Clone, Copy)]
pub struct Request {
    /// Both are whole slices.
    pub length: usize,
    pub alignment: usize,
    /// How many bytes should be free behind it, for a block that is likely to grow.
    pub room: usize,
    pub purpose: Purpose,
    pub node: Node,
    pub placement: Placement,
    /// How much of it its blocks are expected to leave untouched. Huge pages would make that resident.
    pub slack: usize,
}

impl Request {
    /// The states of resident memory that it may take, best first.
    pub(super) fn resident_states(&self) -> &'static [State] {
        match (self.purpose, self.placement) {
            (Purpose::Large, Placement::Unplaced) => &[State::LargeOnly],
            (_, Placement::Unplaced) => &[],
            (Purpose::Large, _) => &[State::LargeOnly, State::Dirty],
            _ => &[State::Dirty],
        }
    }

    pub(super) fn may_take(&self, span: &Span) -> bool {
        match (span.state(), self.placement) {
            (State::Clean, _) | (State::Dirty, Placement::Anywhere) => true,
            (State::Dirty, Placement::Local) => span.node.get() == self.node,
            (State::LargeOnly, _) => self.purpose == Purpose::Large,
            _ => false,
        }
    }
}

/// Whether a range is worth huge pages, if this much of it is never touched.
pub const fn is_little_slack(slack: usize, length: usize) -> bool {
    slack <= length / 24
}
