//! Ranges of addresses.

/// The addresses from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub start: usize,
    pub end: usize,
}

impl Extent {
    /// Every address.
    pub const ALL: Self = Self { start: 0, end: usize::MAX };

    #[inline]
    pub const fn at(start: usize, length: usize) -> Self {
        Self { start, end: start + length }
    }

    /// A range from a caller; `None` if it wraps around, or would when rounded to slices.
    #[inline]
    pub fn checked(start: usize, length: usize) -> Option<Self> {
        let end = start.checked_add(length)?;
        (length == 0 || end <= usize::MAX - super::SLICE).then_some(Self { start, end })
    }

    #[inline]
    pub const fn len(self) -> usize {
        self.end - self.start
    }

    #[inline]
    pub const fn is_empty(self) -> bool {
        self.start >= self.end
    }

    #[inline]
    pub const fn as_ptr(self) -> *mut u8 {
        core::ptr::with_exposed_provenance_mut(self.start)
    }

    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    #[inline]
    pub const fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// The shortest range that contains both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// The part that lies within `bounds`, which may be empty.
    pub fn clip(self, bounds: Self) -> Self {
        let start = self.start.max(bounds.start);
        Self { start, end: self.end.min(bounds.end).max(start) }
    }

    /// Widened to multiples of `unit`, a power of two.
    pub const fn round_out(self, unit: usize) -> Self {
        Self { start: self.start & !(unit - 1), end: self.end.saturating_add(unit - 1) & !(unit - 1) }
    }

    /// The start of each `unit`-sized, aligned piece that the range touches.
    pub fn steps(self, unit: usize) -> impl Iterator<Item = usize> {
        (self.start & !(unit - 1)..self.end).step_by(unit)
    }
}
