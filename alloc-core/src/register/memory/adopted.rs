//! Adopted memory as an acquire meets it: which allocation is there now, and which regions that makes stale.

use crate::os::{Error, Extent};
use crate::register::state::{self, Adoption, Region, Registry, Search, Selection};
use crate::register::types::{AdoptOptions, Kinds};

/// A place in an adopted range.
#[derive(Clone, Copy)]
pub struct Adopted {
    pub adoption: &'static Adoption,
    /// Of the allocation there. Only [`Visit::place`] fills in this and the next.
    pub identity: u64,
    /// Whether that allocation is all of the range, so that a region may reach beyond its request.
    pub is_whole: bool,
}

impl Adopted {
    /// Good enough for a hit, which checks its region.
    #[inline]
    pub fn guess(range: Extent) -> Option<Self> {
        Adoption::guess(range).map(|adoption| Self { adoption, identity: 0, is_whole: false })
    }
}

/// Whether a region caches an adopted range, and was made for the allocation that is at `range` now.
///
/// # Safety
/// The region's gate has let in a slot of the caller's, which has `range`.
#[inline(always)]
pub unsafe fn serves(region: &Region, range: Extent) -> bool {
    let is_current = |adoption: &Adoption| {
        // SAFETY: as the region contains the range, the slot is a lease on it.
        unsafe {
            let options = adoption.options_unlocked();
            options.identity.is_some() && options.identity_at(range.start) == Ok(region.identity())
        }
    };
    region.is_plainly_adopted() || (region.extent().contains(range) && region.adoption().is_some_and(is_current))
}

/// Keeps a range adopted during an acquire that takes the lock. No lock may be held when it is dropped.
pub struct Visit {
    adoption: &'static Adoption,
    options: AdoptOptions,
}

impl Visit {
    /// `None` unless one adopted range contains this one.
    pub fn begin(registry: &mut Registry, range: Extent) -> Option<Self> {
        let adoption = Adoption::around(registry, range)?;
        adoption.keep(registry);
        Some(Self { adoption, options: adoption.options(registry) })
    }

    /// Asks the owner what is at a range now, and retires the regions of what was there before. No lock may be held.
    pub fn place(&self, range: Extent) -> Result<Adopted, Error> {
        let (adoption, whole) = (self.adoption, self.adoption.extent());
        if self.options.identity.is_none() {
            return Ok(Adopted { adoption, identity: 0, is_whole: true });
        }
        // SAFETY: the visit keeps the range adopted.
        let identity_at = |address| unsafe { self.options.identity_at(address) };
        let identity = identity_at(range.start).inspect_err(|_| retire_others(&mut state::lock(), range, None))?;
        let is_whole = [whole.start, whole.end - 1].into_iter().all(|end| identity_at(end) == Ok(identity));
        let mut registry = state::lock();
        let is_new = *adoption.identity.get(&registry) != identity;
        let is_stale = is_new && self.options.dmabuf.is_some();
        retire_others(&mut registry, if is_stale || (is_new && is_whole) { whole } else { range }, Some(identity));
        if is_stale {
            let cause = "the adopted range has another allocation than its dma-buf; disown it, and adopt it again";
            return Err(Error::new(libc::ESTALE, cause));
        }
        if is_whole {
            adoption.identity.set(&mut registry, identity);
        }
        drop(registry);
        // A hit asks only about its first byte, so no region may reach into a second allocation.
        if !is_whole && identity_at(range.end - 1)? != identity {
            return Err(Error::new(libc::EINVAL, "the range spans two allocations, as its ends differ in identity"));
        }
        Ok(Adopted { adoption, identity, is_whole })
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.adoption.let_go(&mut state::lock());
    }
}

/// Retires the regions over a range, in every domain, but for those of one allocation.
fn retire_others(registry: &mut Registry, range: Extent, identity: Option<u64>) {
    let mut search = Search::overlapping(Selection::in_service(Kinds::OWN_BOUNDED.and(Kinds::RETIRABLE)), range);
    while let Some(region) = registry.regions().next(&mut search) {
        if identity != Some(region.identity()) {
            registry.retire(region);
        }
    }
}
