//! Takes a chunk's memory from a pool's source, and gives it back.

use super::growth::Motive;
use crate::os::pages::{self, HUGE_PAGE};
use crate::os::placed::Placement;
use crate::os::settings::HUGE_PAGES;
use crate::os::{Error, Extent, Limit, SLICE};
use crate::register::memory::chunks::{Chunk, Pool, Source};
use crate::register::ops::reuse;
use crate::register::state::{self, Registry, Selection};
use crate::register::types::Kinds;
use crate::span::{Span, State, map, store};

impl Source {
    /// A chunk that has no region yet. The caller holds the growth mutex.
    pub(super) fn take(self, pool: &'static Pool, length: usize, alignment: usize) -> Result<&'static Chunk, Error> {
        match (self, self.bounds()) {
            (Self::Mapped(placement, grain), _) => map_chunk(pool, placement, length, alignment.max(grain)),
            (_, Some(bounds)) => {
                let extent = Chunk::vacancy_within(bounds, length, alignment).ok_or(self.is_full(bounds.len()))?;
                let extent = clear_vacancy(pool, Extent { start: extent.start, ..bounds }, length, alignment)?;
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

/// A vacancy that is clear of the regions which its domains could not overlap: those of chunks that have gone, and are
/// not deregistered yet.
fn clear_vacancy(pool: &Pool, bounds: Extent, length: usize, alignment: usize) -> Result<Extent, Error> {
    let end_of_obstacle = |vacancy: Extent| {
        let registry = state::lock();
        let forbids_overlap =
            |domain| pool.members.index_of(domain).is_some() && domain.setup(&registry).flags.no_overlap;
        let mut regions = registry.regions().overlapping(Selection::any(Kinds::OWN_BOUNDED), vacancy);
        regions.find(|region| region.domain().is_some_and(forbids_overlap)).map(|region| region.extent().end)
    };
    let find = || {
        let mut rest = bounds;
        loop {
            let vacancy = Chunk::vacancy_within(rest, length, alignment)?;
            let Some(end) = end_of_obstacle(vacancy) else { return Some(vacancy) };
            rest.start = end.next_multiple_of(pages::size()).min(rest.end);
        }
    };
    let find_after_retry = || {
        for member in pool.members.iter() {
            state::lock().retry_stranded(member.domain);
            member.drain();
        }
        find()
    };
    let cause = "regions must not overlap, and the adopted range has room only under one that is leased or not \
                 deregistered yet; make progress and try again";
    find().or_else(find_after_retry).ok_or(Error::new(libc::EBUSY, cause).met(Limit::PoolBytes))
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
    let mapping = pages::map_aligned(mapped_length, alignment).ok_or(Error::NO_MEMORY)?;
    if is_advised {
        pages::advise_huge(mapping, true);
    }
    let begin = |()| Chunk::begin(pool, Extent::at(mapping.start, length), offset, false).ok_or(Error::NO_MEMORY);
    // SAFETY: the mapping is new.
    let chunk = unsafe { placement.apply(mapping, offset) }.and_then(begin);
    // SAFETY: nobody has seen the mapping.
    chunk.inspect_err(|_| unsafe { pages::unmap_unused(mapping) })
}
