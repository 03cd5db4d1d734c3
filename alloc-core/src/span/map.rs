//! The address map: from any address to its span, in constant time and with no lock.
//!
//! Every slice of every span has an entry. A small span's slices also have a tag, which is all that
//! the fast path of `free` reads. So do those of a pool's chunk, which need be no span.

use super::{Span, Strays};
use crate::os::pages::HUGE_PAGE;
use crate::os::radix::{self, ADDRESS_LIMIT, LEAF_REACH, LEAF_SLICES, Radix, slice_index};
use crate::os::{Extent, Isolated, SLICE};
use core::num::NonZeroUsize;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

/// The bits of a tag that say that the span has a [`HoldTable`](super::HoldTable), or [`Strays`]. Either keeps `free` off
/// its fast path. The heap owns the others.
pub const HAS_HOLDS: usize = 1 << 63;
pub const HAS_STRAYS: usize = 1 << 62;
pub const FLAGS: usize = HAS_HOLDS | HAS_STRAYS;

/// The bit that marks a pool's tag. Every other tag is an aligned address.
const POOLED: usize = 1;

/// The tag of a slice that a pool's chunk touches: the address of the holder's record of that.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct PoolTag(usize);

impl PoolTag {
    #[inline(always)]
    pub fn of(tag: usize) -> Option<Self> {
        (tag & POOLED != 0).then_some(Self(tag))
    }

    #[inline(always)]
    pub fn record(self) -> NonZeroUsize {
        // SAFETY: `set_pool_tags` has added the bit to such an address.
        unsafe { NonZeroUsize::new_unchecked(self.0 - POOLED) }
    }
}

#[repr(C)]
struct Leaf {
    /// Relaxed: a tag is set before its blocks are handed out, and marked as having holds before they are freed. For those who have no
    /// block there, release and acquire publish a pool's record.
    tags: [AtomicUsize; LEAF_SLICES],
    /// Acquire and release publish the descriptor.
    spans: [AtomicPtr<Span>; LEAF_SLICES],
    /// Written under the lock of the span's thread heap. Acquire and release publish the table.
    strays: [AtomicPtr<Strays>; LEAF_SLICES],
    /// See [`colour`]. Relaxed: only the thread that has the slice uses it.
    colours: [AtomicU8; LEAF_SLICES],
    /// The record of each huge page, which [`huge_pages`](super::huge_pages) changes under its lock. Relaxed: only
    /// estimates rest on a look without that lock.
    huge_pages: [AtomicU8; LEAF_REACH / HUGE_PAGE],
    /// See [`canaries`](super::canaries).
    canaries: [AtomicU8; LEAF_REACH / HUGE_PAGE],
}

// SAFETY: it has only atomics.
unsafe impl radix::Leaf for Leaf {}

// SAFETY: each has only atomics, for which zeros are valid.
static MAP: Isolated<Radix<Leaf>> = Isolated(unsafe { core::mem::zeroed() });

/// The leaf in which the heap starts, and most stay. At a fixed address, it saves `free` a load on
/// which all of its stores wait.
// SAFETY: as above.
static HOME: Isolated<Leaf> = Isolated(unsafe { core::mem::zeroed() });

/// Which leaf [`HOME`] is. Relaxed: it is set once, and only offers a shorter way.
static HOME_NUMBER: Isolated<AtomicUsize> = Isolated(AtomicUsize::new(usize::MAX));

/// Names an address near which small spans will lie. Call it at most once.
pub(super) fn choose_home(address: usize) {
    if MAP.install(address, &HOME) {
        HOME_NUMBER.store(address / LEAF_REACH, Relaxed);
    }
}

/// Only a branch depends on the load, so the entry can be fetched meanwhile.
#[inline(always)]
fn home_slice(address: usize) -> Option<usize> {
    (address / LEAF_REACH == HOME_NUMBER.load(Relaxed)).then_some(slice_index(address))
}

/// The leaf that has an address, and its slice there.
#[inline(always)]
fn locate(address: usize) -> Option<(&'static Leaf, usize)> {
    home_slice(address).map(|slice| (&HOME.0, slice)).or_else(|| {
        crate::os::unlikely();
        Some((MAP.leaf(address)?, slice_index(address)))
    })
}

/// Makes room for a range's entries. It may map, so no lock may be held.
#[must_use]
pub fn cover(range: Extent) -> bool {
    MAP.cover(range)
}

/// Zero, unless the address is in a small span or a pool.
#[inline(always)]
pub fn tag(address: usize) -> usize {
    locate(address).map_or(0, |(leaf, slice)| leaf.tags[slice].load(Relaxed))
}

#[inline(always)]
pub fn pool_tag(address: usize) -> Option<PoolTag> {
    locate(address).and_then(|(leaf, slice)| PoolTag::of(leaf.tags[slice].load(Acquire)))
}

/// Has the slices that a range touches lead to a record of the holder's, or to nothing. The range is covered.
pub fn set_pool_tags(range: Extent, record: Option<NonZeroUsize>) {
    let tag = record.map_or(0, |record| record.get() + POOLED);
    MAP.runs(range, |leaf, slices| leaf.tags[slices].iter().for_each(|entry| entry.store(tag, Release)));
}

/// As [`tag`], if the short way leads there.
#[inline(always)]
pub fn home_tag(address: usize) -> Option<usize> {
    home_slice(address).map(|slice| HOME.tags[slice].load(Relaxed))
}

/// The answer stays true under the store's lock, or while the caller has a block in the span.
#[inline(always)]
pub fn span_at(address: usize) -> Option<&'static Span> {
    // SAFETY: an entry is null or a descriptor, which lives for good.
    locate(address).and_then(|(leaf, slice)| unsafe { leaf.spans[slice].load(Acquire).as_ref() })
}

/// The first span that overlaps the range.
pub fn first_span_in(range: Extent) -> Option<&'static Span> {
    let mut address = range.start & !(SLICE - 1);
    while address < range.end.min(ADDRESS_LIMIT) {
        match (MAP.leaf(address), span_at(address)) {
            (_, Some(span)) => return Some(span),
            (Some(_), None) => address += SLICE,
            (None, None) => address = (address / LEAF_REACH + 1) * LEAF_REACH,
        }
    }
    None
}

pub(super) fn point(range: Extent, span: Option<&'static Span>) {
    let span = span.map_or(ptr::null_mut(), |span| ptr::from_ref(span).cast_mut());
    MAP.runs(range, |leaf, slices| leaf.spans[slices].iter().for_each(|entry| entry.store(span, Release)));
}

fn each_tag(span: &Span, change: impl Fn(&AtomicUsize)) {
    MAP.runs(span.extent(), |leaf, slices| leaf.tags[slices].iter().for_each(&change));
}

/// Under the store's lock.
pub fn clear_tag(span: &Span) {
    each_tag(span, |entry| entry.store(0, Relaxed));
}

/// Keeps the [`FLAGS`], one of which another thread may set meanwhile.
pub fn set_tag(span: &Span, tag: usize) {
    each_tag(span, |entry| {
        let _ = entry.fetch_update(Relaxed, Relaxed, |old| Some(old & FLAGS | tag));
    });
}

pub(super) fn mark_holds(span: &Span) {
    each_tag(span, |entry| {
        entry.fetch_or(HAS_HOLDS, Relaxed);
    });
}

pub(super) fn mark_strays(span: &Span, has_any: bool) {
    each_tag(span, |entry| {
        _ = if has_any { entry.fetch_or(HAS_STRAYS, Relaxed) } else { entry.fetch_and(!HAS_STRAYS, Relaxed) };
    });
}

#[inline(always)]
pub(super) fn strays(address: usize) -> Option<&'static Strays> {
    // SAFETY: an entry is null or a table in metadata.
    locate(address).and_then(|(leaf, slice)| unsafe { leaf.strays[slice].load(Acquire).as_ref() })
}

pub(super) fn set_strays(span: &Span, table: Option<&'static Strays>) {
    let table = table.map_or(ptr::null_mut(), |table| ptr::from_ref(table).cast_mut());
    MAP.runs(span.extent(), |leaf, slices| leaf.strays[slices].iter().for_each(|entry| entry.store(table, Release)));
}

/// Where the heap notes how far it staggers a large block that starts in a span's first slice.
#[inline]
pub fn colour(span: &Span) -> &'static AtomicU8 {
    let (leaf, slice) = locate(span.start()).expect("a span has its entries");
    &leaf.colours[slice]
}

pub(super) fn huge_page_record(address: usize) -> Option<&'static AtomicU8> {
    Some(&MAP.leaf(address)?.huge_pages[address % LEAF_REACH / HUGE_PAGE])
}

pub(super) fn canaries(address: usize) -> Option<&'static AtomicU8> {
    Some(&MAP.leaf(address)?.canaries[address % LEAF_REACH / HUGE_PAGE])
}

/// Whether the heap has ever asked for a huge page at this address.
pub fn was_advised_huge(address: usize) -> bool {
    huge_page_record(address).is_some_and(|record| record.load(Relaxed) != 0)
}
