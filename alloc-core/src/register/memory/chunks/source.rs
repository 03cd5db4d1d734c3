//! Where a pool's chunks come from.

use super::UNIT;
use crate::os::placed::{self, MemoryFile, Placement};
use crate::os::{Error, Extent, Limit};
use crate::register::state::{self, Adoption};
use crate::register::types::Kinds;

/// The rest of `rdmalloc_pool_options`. The default is the heap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolMemory {
    /// Reserved ones, as opposed to the transparent ones that the heap may get.
    pub huge_pages: bool,
    /// A memfd.
    pub shared: bool,
    pub node: Option<u32>,
    /// The start of an adopted range.
    pub adopted: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Source {
    /// Each chunk is a span.
    Heap,
    /// Each is a mapping of its own, and a multiple of this many bytes.
    Mapped(Placement, usize),
    /// Each is a part of this range.
    Adopted(&'static Adoption),
}

impl Source {
    /// No lock may be held.
    pub fn open(memory: &PoolMemory) -> Result<Self, Error> {
        let PoolMemory { huge_pages: is_huge, shared, node, adopted } = *memory;
        match (adopted, is_huge || shared || node.is_some()) {
            (None, false) => Ok(Self::Heap),
            (None, true) => {
                let grain = if is_huge { placed::huge_page_size()? } else { UNIT };
                let file = shared.then(|| MemoryFile::create(is_huge)).transpose()?;
                Ok(Self::Mapped(Placement { file, is_huge, node }, grain))
            }
            (Some(start), false) => Self::take_over(start),
            (Some(_), true) => {
                let cause = "a pool in an adopted range takes the pages as they are, so it cannot ask for huge pages, a file or a node";
                Err(Error::new(libc::EINVAL, cause))
            }
        }
    }

    fn take_over(start: usize) -> Result<Self, Error> {
        let mut registry = state::lock();
        let adoption = Adoption::unkept_at(&registry, start)?;
        if adoption.options(&registry).identity.is_some() {
            let cause = "a pool cannot lie in an adopted range that has an identity, as its keys are never checked";
            return Err(Error::new(libc::EINVAL, cause));
        }
        adoption.has_pool.set(&mut registry, true);
        // A hit on one of these would not tell the block's `free` to wait for its lease.
        registry.retire_over(Kinds::OWN_BOUNDED, adoption.extent());
        Ok(Self::Adopted(adoption))
    }

    /// For a pool that has no chunk left. No lock may be held.
    pub fn close(self) {
        match self {
            Self::Heap | Self::Mapped(..) => self.file().into_iter().for_each(MemoryFile::close),
            Self::Adopted(adoption) => adoption.end_pool(&mut state::lock()),
        }
    }

    pub fn file(self) -> Option<MemoryFile> {
        if let Self::Mapped(placement, _) = self { placement.file } else { None }
    }

    /// A chunk's length is a multiple of this.
    pub fn grain(self) -> usize {
        if let Self::Mapped(_, grain) = self { grain } else { UNIT }
    }

    pub fn round_down(self, bytes: usize) -> usize {
        bytes / self.grain() * self.grain()
    }

    /// The addresses that it is confined to, if any.
    pub fn bounds(self) -> Option<Extent> {
        let Self::Adopted(adoption) = self else { return None };
        let Extent { start, end } = adoption.extent();
        let end = self.round_down(end);
        Some(Extent { start: start.min(end).next_multiple_of(UNIT), end })
    }

    pub fn room(self) -> Option<usize> {
        self.bounds().map(Extent::len)
    }

    /// The error of a pool that has this cap.
    pub fn is_full(self, max_bytes: usize) -> Error {
        let cause = match self.room() == Some(max_bytes) {
            true => "the pool's adopted range of {} bytes has no room for the block",
            false => "the pool's max_bytes of {} has no room for the block",
        };
        Error::new(libc::ENOMEM, cause).with(max_bytes).met(Limit::PoolBytes)
    }
}
