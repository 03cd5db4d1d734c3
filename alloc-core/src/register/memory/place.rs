//! What kind of memory a range is, which decides how it may be cached.

use super::adopted::Adopted;
use super::chunks::{Block, Chunk};
use super::stack::Stack;
use crate::os::image::{self, Segments};
use crate::os::{Extent, Isolated, KIB, Once, SLICE};
use crate::register::types::{Access, Kinds, Mode, Pinning, Trust, kinds_where};
use crate::span::{Span, State, holder, map};

static STATIC_DATA: Isolated<Once<Segments>> = Isolated(Once::empty());

/// Call this before the first domain opens. No lock may be held.
pub fn find_static_data() {
    if STATIC_DATA.get().is_none() {
        STATIC_DATA.offer(image::writable_segments());
    }
}

/// What an acquire asks for, and in what memory.
#[derive(Clone, Copy)]
pub struct Request {
    pub range: Extent,
    pub place: Place,
    pub access: Access,
    pub mode: Mode,
}

impl Request {
    /// Whether a region that holds no pages serves it. Such a region would reach outside an adopted range.
    pub fn is_local_on_demand(&self, pinning: Pinning) -> bool {
        pinning.is_on_demand() && !self.access.is_remote() && !self.mode.exact && !self.place.is_adopted()
    }
}

#[derive(Clone, Copy)]
pub enum Place {
    /// Within one small block.
    Small(&'static Span, Extent),
    /// Within one large block.
    Large(&'static Span, Extent),
    /// Within one block of a pool.
    Pooled(Block),
    /// All of a chunk that a pool is about to add.
    NewChunk,
    /// Within one of the executable's data segments.
    Static(Extent),
    /// Within one adopted range.
    Adopted(Adopted),
    /// On the calling thread's stack. Only a domain whose regions must not overlap tells this from unknown memory.
    Stack(Stack),
    /// In mappings of the program's that the notifier has just vouched for.
    Watched,
    /// Not known to be stable: a stack, a mapping of the program's, a range across blocks.
    Unknown,
}

impl Place {
    #[inline]
    pub fn of(range: Extent) -> Self {
        let Some(span) = map::span_at(range.start) else {
            let adopted = || Adopted::guess(range).map(Place::Adopted);
            return Self::pooled(range).or_else(adopted).unwrap_or_else(|| Self::unadopted(range));
        };
        match (span.state(), span.block_around(range)) {
            (State::Small, Some(block)) => Place::Small(span, block),
            (State::Large, Some(block)) => Place::Large(span, block),
            (State::Pool, _) => Self::pooled(range).unwrap_or(Place::Unknown),
            _ => Place::Unknown,
        }
    }

    #[inline]
    fn pooled(range: Extent) -> Option<Self> {
        let block = Chunk::at(range.start)?.block_in_use(range.start)?;
        block.extent().contains(range).then_some(Place::Pooled(block))
    }

    /// Whether it is in an adopted range, perhaps in a pool there, so that no key may reach outside that.
    #[inline]
    pub fn is_adopted(self) -> bool {
        matches!(self, Place::Adopted(_)) || matches!(self, Place::Pooled(block) if block.chunk.is_adopted())
    }

    /// For a range that is neither the heap's nor adopted.
    #[inline]
    pub fn unadopted(range: Extent) -> Self {
        let segments = STATIC_DATA.get().into_iter().flatten();
        segments.copied().find(|segment| segment.contains(range)).map_or(Place::Unknown, Place::Static)
    }

    /// The identity that a region made here has.
    pub fn identity(self) -> u64 {
        if let Place::Adopted(adopted) = self { adopted.identity } else { 0 }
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
            Place::NewChunk | Place::Static(_) | Place::Adopted(_) | Place::Stack(_) | Place::Watched => true,
            Place::Unknown => false,
        }
    }

    /// The kinds of cached region whose keys are known to be right here.
    pub fn trusted_kinds(self) -> Kinds {
        match self {
            Place::Pooled(_) if self.is_adopted() => kinds_where!(rules => matches!(rules.trust, Trust::Stable)),
            Place::Small(..) | Place::Large(..) | Place::Pooled(_) | Place::Static(_) => {
                kinds_where!(rules => matches!(rules.trust, Trust::Stable | Trust::Anywhere))
            }
            // An exact region is the very range that is asked, so it was made in this adopted range too.
            Place::Adopted(_) => kinds_where!(rules => matches!(rules.trust, Trust::Owned) || !rules.found.is_shared()),
            Place::Watched => kinds_where!(rules => matches!(rules.trust, Trust::Vouched)),
            Place::Unknown => kinds_where!(rules => matches!(rules.trust, Trust::Anywhere)),
            Place::NewChunk | Place::Stack(_) => Kinds::default(),
        }
    }

    /// Outside the heap no block bounds a remote key, so only the very bytes that were asked do.
    #[inline]
    pub fn needs_exact_bounds(self, access: Access) -> bool {
        matches!(self, Place::Static(_) | Place::Watched) && access.is_remote()
    }

    /// The key under which a domain's hash index files the regions for this range.
    #[inline]
    pub fn hash_key(self, range: Extent, access: Access) -> usize {
        match self {
            Place::Small(_, block) => block.start,
            Place::Pooled(block) => block.extent().start,
            Place::Large(..) => range.start & !(SLICE - 1),
            Place::Adopted(adopted) => adopted.adoption.region_key(range.start),
            Place::NewChunk | Place::Static(_) | Place::Stack(_) | Place::Watched | Place::Unknown => {
                if access.is_remote() { range.start } else { range.start & !(4 * KIB - 1) }
            }
        }
    }
}
