//! The heap's runs of pages.

use rdmalloc_core::register;
use std::ops::Range;

/// What a span holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum SpanState {
    /// Nothing.
    Free,
    /// Small blocks of one size.
    Small,
    /// One large block.
    Large,
    /// The blocks of a pool.
    Pool,
    /// A freed block that a lease or a region holds back.
    Waiting,
}

/// A run of the heap's pages, as it was when it was looked at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Span {
    /// Its addresses.
    pub range: Range<usize>,
    /// The block at the address that was asked about, or its first. A small one may not be in use.
    pub block: Option<Range<usize>>,
    /// What it holds.
    pub state: SpanState,
    /// How many of rdmalloc's regions overlap it.
    pub regions: usize,
    /// How many of other code's regions overlap it.
    pub foreign_regions: usize,
}

impl Span {
    fn from_core(span: register::SpanInfo) -> Self {
        Self {
            range: span.span..span.span + span.span_length,
            block: (span.block != 0).then_some(span.block..span.block + span.block_length),
            state: match span.state {
                register::SpanState::Free => SpanState::Free,
                register::SpanState::Small => SpanState::Small,
                register::SpanState::Large => SpanState::Large,
                register::SpanState::Pool => SpanState::Pool,
                register::SpanState::Waiting => SpanState::Waiting,
            },
            regions: span.regions as usize,
            foreign_regions: span.foreign_regions as usize,
        }
    }
}

/// The span at any address, which is not read; `None` if that is not in the heap.
#[must_use]
pub fn query<T: ?Sized>(address: *const T) -> Option<Span> {
    register::query(address.cast()).ok().map(Span::from_core)
}

/// Every span, by address. No lock is held between steps, so what changes meanwhile may be missed.
pub fn spans() -> impl Iterator<Item = Span> {
    register::spans().map(Span::from_core)
}
