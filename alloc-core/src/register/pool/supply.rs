//! Takes a chunk's memory from a pool's source, and gives it back.

use super::growth::Motive;
use crate::os::pages::{self, HUGE_PAGE};
use crate::os::placed::Placement;
use crate::os::settings::HUGE_PAGES;
use crate::os::{Error, Extent, SLICE};
use crate::register::memory::chunks::{Chunk, Pool, Source};
use crate::register::ops::reuse;
use crate::register::state::{self, Registry};
use crate::register::types::Kinds;
use crate::span::{Span, State, map, store};

impl Source {
    /// A chunk that has no region yet. The caller holds the growth mutex.
    pub(super) fn take(self, pool: &'static Pool, length: usize, alignment: usize) -> Result<&'static Chunk, Error> {
        match (self, self.bounds()) {
            (Self::Mapped(placement, grain), _) => map_chunk(pool, placement, length, alignment.max(grain)),
            (_, Some(bounds)) => {
                let extent = Chunk::vacancy_within(bounds, length, alignment).ok_or(self.is_full(bounds.len()))?;
                Chunk::begin(pool, extent, 0, true).ok_or(Error::NO_MEMORY)
            }
            (_, None) => take_span(pool, length, alignment).ok_or(Error::NO_MEMORY),
        }
    }

    /// For a chunk that has no block. Its memory waits for whatever regions lie over it.
    pub(super) fn give_back(self, registry: &mut Registry, chunk: &'static Chunk, motive: Motive) {
        // A domain whose regions must not overlap may have one over all of it. The heap sees to those by itself.
        if !matches!(self, Self::Heap) {
            registry.retire_over(Kinds::OWN_BOUNDED, chunk.extent());
        }
        match self {
            Self::Heap => {
                let span = map::span_at(chunk.extent().start).expect("the heap's chunk has a span");
                span.update_history(|history| history.goes_back = motive == Motive::Trim);
                chunk.end(registry);
                free_span(registry, span);
            }
            Self::Mapped(..) => chunk.leave(registry, self.file().is_some() && motive != Motive::Close),
            Self::Adopted(_) => chunk.end(registry),
        }
    }
}

fn take_span(pool: &'static Pool, length: usize, alignment: usize) -> Option<&'static Chunk> {
    let store::Taken { span, dirty, .. } =
        crate::heap::take_for_pool(length.next_multiple_of(SLICE), alignment.max(SLICE))?;
    // A peer must not read what the heap had here, and a domain with remote rights may be attached later.
    // SAFETY: the span is mapped, and is ours.
    unsafe { dirty.as_ptr().write_bytes(0, dirty.len()) };
    let chunk = Chunk::begin(pool, Extent::at(span.start(), length), 0, false);
    if chunk.is_none() {
        free_span(&mut state::lock(), span);
    }
    chunk
}

/// Frees it as a large block.
fn free_span(registry: &mut Registry, span: &'static Span) {
    let (extent, store) = (span.extent(), store::lock());
    span.set_state(State::Waiting);
    drop(store);
    reuse::wait(registry, extent);
    reuse::reconsider(registry, extent);
}

fn map_chunk(
    pool: &'static Pool,
    placement: Placement,
    length: usize,
    alignment: usize,
) -> Result<&'static Chunk, Error> {
    let (mapped_length, mut offset) = (length.next_multiple_of(SLICE), 0);
    if let Some(file) = placement.file {
        offset = pool.vacancy_in_file(mapped_length);
        file.extend_to(offset + mapped_length)?;
    }
    // It is all about to be pinned, so transparent huge pages cost nothing.
    let is_advised = length >= HUGE_PAGE && !placement.is_huge && placement.file.is_none() && !HUGE_PAGES.is("off");
    let alignment = alignment.max(if is_advised { HUGE_PAGE } else { SLICE });
    let mapping = crate::span::map_off_heap(mapped_length, alignment).ok_or(Error::NO_MEMORY)?;
    if is_advised {
        pages::advise_huge(mapping, true);
    }
    let begin = |()| Chunk::begin(pool, Extent::at(mapping.start, length), offset, false).ok_or(Error::NO_MEMORY);
    // SAFETY: the mapping is new.
    let chunk = unsafe { placement.apply(mapping, offset) }.and_then(begin);
    // SAFETY: nobody has seen the mapping.
    chunk.inspect_err(|_| unsafe { pages::unmap_unused(mapping) })
}
