//! Keeps our mappings out of adopted ranges, which the kernel may take for vacant.
//!
//! They are not reserved for good: the owner may map over a reservation unseen, so it could never be undone safely.

use super::{Extent, Isolated, order, pages};
use libc::{PROT_NONE, PROT_READ, PROT_WRITE};
use once_cell::race::OnceRef;

/// Finds the first range to avoid that overlaps a given one. No lock may be held.
pub type Search = fn(Extent) -> Option<Extent>;

static SEARCH: Isolated<OnceRef<'static, Search>> = Isolated(OnceRef::new());

/// There is room for one.
pub fn install(search: &'static Search) {
    SEARCH.get_or_init(|| search);
}

pub fn first_in(range: Extent) -> Option<Extent> {
    // A signal handler that has interrupted the cache would wait for its own thread's lock.
    SEARCH.get().filter(|_| !order::is_inside_cache())?(range)
}

/// A mapping that only keeps others away, until it is dropped.
pub struct Plug(Extent);

impl Plug {
    /// `None` unless these whole pages are vacant.
    pub fn over(range: Extent) -> Option<Self> {
        pages::mmap_exactly(range, PROT_NONE).ok().map(|()| Self(range))
    }

    /// Tries `most` bytes, and then halves.
    fn longest(most: usize, place: impl Fn(usize) -> Extent) -> Option<Self> {
        let counts = core::iter::successors(Some(most / pages::size()), |count| Some(count / 2));
        counts.take_while(|&count| count > 0).find_map(|count| Self::over(place(count * pages::size())))
    }
}

impl Drop for Plug {
    fn drop(&mut self) {
        // SAFETY: it was mapped for this, and nobody has seen it.
        unsafe { pages::unmap_unused(self.0) }
    }
}

/// A place that the kernel chose and may not have. The record lies in that mapping, since they can be many.
struct Rejected {
    older: *const Rejected,
    _plugs: [Option<Plug>; 3],
}

/// Has the kernel choose until it is clear of them all, and gives `then` the new mapping while the others are in the way.
pub(super) fn map_clear<T>(length: usize, then: impl FnOnce(Option<Extent>) -> T) -> T {
    let mut newest = core::ptr::null::<Rejected>();
    let mapping = loop {
        let mapping = pages::mmap(Extent::at(0, length), PROT_READ | PROT_WRITE).ok();
        let Some((mapping, avoided)) = mapping.and_then(|mapping| Some((mapping, first_in(mapping)?))) else {
            break mapping;
        };
        let Extent { start, end } = mapping.round_out(pages::size());
        let below = Plug::longest(start.saturating_sub(avoided.start), |length| Extent::at(start - length, length));
        let above = Plug::longest(avoided.end.saturating_sub(end), |length| Extent::at(end, length));
        let record = mapping.as_ptr().cast::<Rejected>();
        // SAFETY: the mapping is new, and a page or more.
        unsafe { record.write(Rejected { older: newest, _plugs: [below, above, Some(Plug(mapping))] }) };
        newest = record;
    };
    let outcome = then(mapping);
    while !newest.is_null() {
        // SAFETY: it was written above, and is moved out once, before its mapping goes.
        newest = unsafe { newest.read() }.older;
    }
    outcome
}

/// Runs other code that maps about this many bytes wherever the kernel likes.
pub(super) fn steer<T>(length: usize, work: impl FnOnce() -> T) -> T {
    if SEARCH.get().is_none() {
        return work();
    }
    map_clear(length, |vacancy| {
        drop(vacancy.map(Plug));
        work()
    })
}
