//! What kind of memory a range is, which decides how it may be cached.

use super::region::Kind;
use super::registry::SHARED;
use super::{Access, pool};
use crate::os::{Extent, KIB, SLICE};
use crate::span::{Span, State, holder, map};

#[derive(Clone, Copy)]
pub enum Place {
    /// Within one small block.
    Small(&'static Span, Extent),
    /// Within one large block.
    Large(&'static Span, Extent),
    /// Within one block of a pool.
    Pooled(pool::Block),
    /// All of a chunk that a pool is about to add.
    NewChunk,
    /// Within one of the executable's data segments.
    Static(Extent),
    /// In mappings of the program's that the notifier has just vouched for.
    Watched,
    /// Not known to be stable: a stack, a mapping of the program's, a range across blocks.
    Unknown,
}

impl Place {
    #[inline]
    pub fn of(range: Extent) -> Self {
        let Some(span) = map::span_at(range.start) else {
            let segments = SHARED.static_data.get().into_iter().flatten();
            return segments.copied().find(|segment| segment.contains(range)).map_or(Place::Unknown, Place::Static);
        };
        match (span.state(), span.block_around(range)) {
            (State::Small, Some(block)) => Place::Small(span, block),
            (State::Large, Some(block)) => Place::Large(span, block),
            (State::Pool, _) => {
                let block = pool::Chunk::of(span).and_then(|chunk| chunk.block_in_use(range.start));
                block.filter(|block| block.extent().contains(range)).map_or(Place::Unknown, Place::Pooled)
            }
            _ => Place::Unknown,
        }
    }

    /// Has the heap report the block's `free`, if that takes no lock.
    #[inline]
    #[must_use]
    pub fn try_hold(self) -> bool {
        match self {
            Place::Small(span, block) | Place::Large(span, block) => holder::try_hold(span, block.start),
            Place::Pooled(block) => {
                block.hold();
                true
            }
            Place::NewChunk | Place::Static(_) | Place::Watched => true,
            Place::Unknown => false,
        }
    }

    /// Whether a cached region of this kind can be trusted here. A watched one may have outlived its
    /// mapping, with the news yet to come, and the heap may have that address by now.
    pub fn may_share(self, kind: Kind) -> bool {
        match self {
            Place::NewChunk => false,
            Place::Unknown => kind == Kind::OnDemand,
            Place::Watched => kind == Kind::Watched,
            _ => kind != Kind::Watched,
        }
    }

    /// Outside the heap no block bounds a remote key, so only the very bytes that were asked do.
    #[inline]
    pub fn needs_exact_bounds(self, access: Access) -> bool {
        matches!(self, Place::Static(_) | Place::Watched) && access.is_remote()
    }

    /// The key under which a domain's memo files the regions for this range.
    #[inline]
    pub fn memo_key(self, range: Extent, access: Access) -> usize {
        match self {
            Place::Small(_, block) => block.start,
            Place::Pooled(block) => block.extent().start,
            Place::Large(..) => range.start & !(SLICE - 1),
            _ if access.is_remote() => range.start,
            _ => range.start & !(4 * KIB - 1),
        }
    }
}
