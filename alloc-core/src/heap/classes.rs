//! Size classes: steps of 16 bytes up to 256, and then four for each doubling.

use crate::os::{KIB, SLICE};
use crate::span::MAX_BLOCKS;

pub const MIN_ALIGNMENT: usize = 16;
/// The largest small block. Every block of 128 KiB or more must be large.
pub const MAX_SMALL: usize = 112 * KIB;
pub const CLASS_COUNT: usize = 51;
/// The longest span of small blocks, in slices.
pub const MAX_SPAN_SLICES: usize = 8;

pub struct Class {
    pub size: u32,
    pub span_length: u32,
    /// The bytes of a span that whole blocks fill.
    pub capacity: u32,
    /// Every block's offset is a multiple of two to this power.
    pub shift: u32,
    /// How many freed blocks a bin takes.
    pub bin_limit: u16,
    /// How many blocks go to another thread at once.
    pub batch: u16,
}

pub static CLASSES: [Class; CLASS_COUNT] = {
    let mut classes = [const { describe(MIN_ALIGNMENT) }; CLASS_COUNT];
    let mut class = 0;
    while class < CLASS_COUNT {
        classes[class] = describe(size_of_class(class));
        class += 1;
    }
    classes
};

/// The class of each size, in units of [`MIN_ALIGNMENT`]. One look-up costs less than a branch that
/// mixed sizes would mispredict, and only the lines for sizes in use are ever loaded.
static CLASS_OF_UNITS: [u8; MAX_SMALL / MIN_ALIGNMENT + 1] = {
    let mut table = [0; _];
    let (mut units, mut class) = (0, 0);
    while units < table.len() {
        if units * MIN_ALIGNMENT > size_of_class(class) {
            class += 1;
        }
        table[units] = class as u8;
        units += 1;
    }
    assert!(class == CLASS_COUNT - 1 && size_of_class(class) == MAX_SMALL);
    table
};

const fn size_of_class(class: usize) -> usize {
    match class.checked_sub(16) {
        None => (class + 1) * MIN_ALIGNMENT,
        Some(step) => ((5 + step % 4) * 64) << (step / 4),
    }
}

const fn describe(size: usize) -> Class {
    const fn clamp(value: usize, low: usize, high: usize) -> u16 {
        (if value < low {
            low
        } else if value > high {
            high
        } else {
            value
        }) as u16
    }
    // The shortest span that has a few blocks and wastes no more than a sixteenth.
    let mut length = SLICE;
    while length / size < 4 || length % size > length / 16 {
        length += SLICE;
    }
    assert!(
        length <= MAX_SPAN_SLICES * SLICE
            && length >> size.trailing_zeros() <= MAX_BLOCKS
            && size.is_multiple_of(MIN_ALIGNMENT)
    );
    Class {
        size: size as u32,
        span_length: length as u32,
        capacity: (length - length % size) as u32,
        shift: size.trailing_zeros(),
        bin_limit: clamp(128 * KIB / size, 4, 1024),
        batch: clamp(32 * KIB / size, 1, 128),
    }
}

/// The class of a small size.
#[inline(always)]
pub fn class_of(size: usize) -> usize {
    #[expect(clippy::manual_div_ceil, reason = "`div_ceil` takes three more instructions")]
    let class = CLASS_OF_UNITS[(size + MIN_ALIGNMENT - 1) / MIN_ALIGNMENT] as usize;
    // SAFETY: the table's initialiser asserts this.
    unsafe { core::hint::assert_unchecked(class < CLASS_COUNT) };
    class
}

/// A size whose blocks all have this alignment; `None` if only a large block will do.
///
/// Spans start on a slice, and the class of a multiple of a power of two is a multiple of it too.
#[inline(always)]
pub fn size_for(size: usize, alignment: usize) -> Option<usize> {
    debug_assert!(alignment.is_power_of_two());
    if alignment <= MIN_ALIGNMENT {
        return Some(size);
    }
    (alignment <= SLICE && size <= MAX_SMALL).then(|| (size.max(1) + alignment - 1) & !(alignment - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_least_class_that_fits() {
        for size in 0..=MAX_SMALL {
            let class = class_of(size);
            assert!(CLASSES[class].size as usize >= size);
            assert!(class == 0 || (CLASSES[class - 1].size as usize) < size);
        }
    }

    #[test]
    fn a_padded_size_has_an_aligned_class() {
        for alignment in (0..=SLICE.ilog2()).map(|shift| 1 << shift) {
            for padded in (0..=MAX_SMALL).filter_map(|size| size_for(size, alignment)).filter(|&size| size <= MAX_SMALL)
            {
                assert_eq!(CLASSES[class_of(padded)].size as usize % alignment, 0, "{padded} at {alignment}");
            }
        }
    }
}
