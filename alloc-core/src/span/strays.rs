//! The blocks in use that a span has kept from an earlier size class.
//!
//! A few survivors would keep a whole span for a size that the program has turned away from. So the span may be given to
//! another class, and its survivors become *strays*. They stay where they are, with the size that they had. The blocks of
//! the new class that they lie on are *covered*, and count as in use until those strays have gone.

use super::{MAX_BLOCKS, Span, map};
use crate::os::meta::Slab;
use crate::os::{Extent, Isolated, SLICE, set_bits_in};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

/// Every block is made of these.
const UNIT: usize = SLICE / MAX_BLOCKS;

static TABLES: Isolated<Slab<Strays>> = Isolated(Slab::new());

/// A bit for each unit of a slice. Relaxed: [`Strays`] has the fences.
struct Units([AtomicU64; MAX_BLOCKS / 64]);

impl Default for Units {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }
}

impl Units {
    #[inline(always)]
    fn has(&self, address: usize) -> bool {
        let unit = address % SLICE / UNIT;
        self.0[unit / 64].load(Relaxed) >> (unit % 64) & 1 != 0
    }

    /// The offset in the slice of a range's lowest unit that has its bit.
    fn lowest(&self, range: Extent) -> Option<usize> {
        let found = self.bits(range).find(|&(_, bits)| bits != 0);
        found.map(|(index, bits)| (index * 64 + bits.trailing_zeros() as usize) * UNIT)
    }

    fn highest(&self, range: Extent) -> Option<usize> {
        self.bits(range).rfind(|&(_, bits)| bits != 0).map(|(index, bits)| (index * 64 + bits.ilog2() as usize) * UNIT)
    }

    fn bits(&self, range: Extent) -> impl DoubleEndedIterator<Item = (usize, u64)> {
        masks(range).map(|(index, mask)| (index, self.0[index].load(Relaxed) & mask))
    }

    fn flip(&self, range: Extent) {
        masks(range).for_each(|(index, mask)| self.0[index].store(self.0[index].load(Relaxed) ^ mask, Relaxed));
    }

    fn offsets(&self) -> impl Iterator<Item = usize> {
        set_bits_in(self.0.iter().map(|word| word.load(Relaxed))).map(|unit| unit * UNIT)
    }
}

/// The number of each word of [`Units`] that has some of a range's bits, and the mask of those.
fn masks(range: Extent) -> impl DoubleEndedIterator<Item = (usize, u64)> {
    let (first, last) = (range.start % SLICE / UNIT, (range.end - 1) % SLICE / UNIT);
    (first / 64..last / 64 + 1).map(move |index| {
        let (below, above) = (first.saturating_sub(index * 64), (index * 64 + 63).saturating_sub(last));
        (index, u64::MAX << below & u64::MAX >> above)
    })
}

/// The strays of one span, which is one slice long. They change under the lock of its thread heap.
///
/// Whoever has a block in the span may ask about that block without the lock, even while the span changes class. A
/// reader first loads the span's tag or layout, and then asks here. The writer goes the other way round. So a block that
/// proves to be no stray is of the class that was read.
#[derive(Default)]
pub struct Strays {
    all: Units,
    /// The first and the last unit of each.
    firsts: Units,
    lasts: Units,
    /// The first unit of each that was freed, and that the holder has not let go. It changes under the holder's lock.
    waiting: Units,
}

impl Strays {
    /// An empty table. It may map, so no lock may be held.
    pub fn spare() -> Option<SpareTable> {
        TABLES.take().map(|table| SpareTable(Some(table)))
    }

    /// The table of the span at an address, if it has had strays since it was last empty.
    #[inline(always)]
    pub fn at(address: usize) -> Option<&'static Self> {
        // Acquire: this pairs with `publish`, for what the caller has read of the span.
        fence(Acquire);
        map::strays(address)
    }

    /// Takes the table off a span that has no block in use.
    pub fn drop_table(span: &Span) {
        if let Some(table) = map::strays(span.start()) {
            debug_assert!(table.is_empty());
            map::set_strays(span, None);
            drop(SpareTable(Some(table)));
        }
    }

    #[inline(always)]
    pub fn has(&self, address: usize) -> bool {
        self.all.has(address)
    }

    /// The stray at any address of a block that the caller has.
    #[inline]
    pub fn block_at(address: usize) -> Option<Extent> {
        Self::at(address).filter(|strays| strays.has(address))?.find_ends(address)
    }

    #[cold]
    fn find_ends(&self, address: usize) -> Option<Extent> {
        // Acquire: this pairs with `insert`.
        fence(Acquire);
        let slice = Extent::at(address, 1).round_out(SLICE);
        let first = self.firsts.highest(Extent { end: address + 1, ..slice })?;
        let last = self.lasts.lowest(Extent { start: address, ..slice })?;
        Some(Extent { start: slice.start + first, end: slice.start + last + UNIT })
    }

    pub fn overlap(&self, range: Extent) -> bool {
        self.all.lowest(range).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.firsts.offsets().next().is_none()
    }

    /// In the order of their addresses.
    pub fn blocks(&self, span: &Span) -> impl Iterator<Item = Extent> {
        let (start, ends) = (span.start(), self.firsts.offsets().zip(self.lasts.offsets()));
        ends.map(move |(first, last)| Extent { start: start + first, end: start + last + UNIT })
    }

    pub fn insert(&self, block: Extent) {
        debug_assert!(!self.overlap(block));
        self.flip_ends(block);
        // Release: whoever sees a part of the block finds its ends.
        fence(Release);
        self.all.flip(block);
    }

    /// Call this after the insertions, and before the span's tag or layout changes.
    pub fn publish(&self, span: &Span) {
        fence(Release);
        map::mark_strays(span, true);
    }

    pub fn remove(&self, span: &Span, block: Extent) {
        debug_assert!(Self::block_at(block.start) == Some(block));
        self.all.flip(block);
        self.flip_ends(block);
        if self.is_empty() {
            map::mark_strays(span, false);
        }
    }

    pub fn is_waiting(&self, block: Extent) -> bool {
        self.waiting.has(block.start)
    }

    /// Begins or ends a stray's wait.
    pub fn flip_waiting(&self, block: Extent) {
        self.waiting.flip(Extent::at(block.start, UNIT));
    }

    pub fn waiting(&self, span: &Span) -> impl Iterator<Item = Extent> {
        self.waiting.offsets().filter_map(|offset| self.find_ends(span.start() + offset))
    }

    fn flip_ends(&self, block: Extent) {
        self.firsts.flip(Extent::at(block.start, UNIT));
        self.lasts.flip(Extent::at(block.end - UNIT, UNIT));
    }
}

/// An empty table, which goes back unless a span has taken it.
pub struct SpareTable(Option<&'static Strays>);

impl SpareTable {
    /// The span's own table, or else this one, which becomes that.
    pub fn table_for(&mut self, span: &Span) -> Option<&'static Strays> {
        debug_assert!(span.len() == SLICE);
        map::strays(span.start()).or_else(|| self.0.take().inspect(|&table| map::set_strays(span, Some(table))))
    }
}

impl Drop for SpareTable {
    fn drop(&mut self) {
        // SAFETY: it came from this slab, and no span has it.
        self.0.inspect(|table| unsafe { TABLES.put(table) });
    }
}
