//! Size classes.
//!
//! Below 4 KiB there are steps of 16 bytes up to 256, and then four for each doubling. From there on, blocks are often
//! arrays, and equal arrays that start at the same offset in a page compete for one cache set. So each alignment from 64
//! to 2,048 has a *family* of classes, sixteen for each doubling, whose sizes are odd multiples of that alignment: every
//! block then starts at another offset than the one before. The last family is whole pages.

use crate::os::{KIB, SLICE};
use crate::span::{MAX_BLOCKS, is_little_slack};

pub const MIN_ALIGNMENT: usize = 16;
/// The largest request for a small block. Every block of 128 KiB or more must be large.
pub const MAX_SMALL: usize = 112 * KIB;
/// A cache line: the least step by which blocks are staggered.
pub const LINE: usize = 64;
/// The distance at which addresses fall into the same set of a first-level cache.
pub const PAGE: usize = 4 * KIB;

/// The classes that are in no family.
pub const SHORT_CLASSES: usize = 31;
const LARGEST_SHORT: usize = stepped_size(SHORT_CLASSES - 1);
/// For alignments of `LINE`, twice that, and so on up to `PAGE`.
const FAMILIES: usize = (PAGE / LINE).ilog2() as usize + 1;
/// The finest spacing of a family's sizes.
const GRAIN: usize = PAGE / 16;
const MAX_SPAN_SLICES: usize = 16;

#[derive(Clone, Copy)]
pub struct Class {
    pub size: u32,
    /// An offset times this, over 2³², is the number of the block there.
    pub reciprocal: u32,
    /// The length at which a span has little slack.
    full_span_length: u32,
    /// The alignment of its family; zero if it has none, or is whole pages.
    pub stagger: u16,
    /// The most freed blocks that a bin may come to take.
    pub max_bin_limit: u16,
    /// The most blocks that go to another thread at once.
    pub batch: u16,
    /// How many blocks may lie unused without being missed. The limits of inboxes and of unpaid bins follow from it.
    pub spare_blocks: u16,
    /// How many blocks fill a page; at least one.
    pub blocks_in_page: u16,
}

/// Steps of 16 bytes up to 256, and then four for each doubling.
pub const fn stepped_size(number: usize) -> usize {
    match number.checked_sub(16) {
        None => (number + 1) * MIN_ALIGNMENT,
        Some(step) => ((5 + step % 4) * 64) << (step / 4),
    }
}

/// A family's sizes are round ones, plus this.
const fn stagger_of(family: usize) -> usize {
    (LINE << family) % PAGE
}

/// Whether a family has a class at a multiple of [`GRAIN`].
const fn has_class_at(family: usize, round: usize) -> bool {
    let stagger = stagger_of(family);
    round >= PAGE
        && round.is_multiple_of(1 << (round.ilog2() - 4))
        && round.is_multiple_of(if stagger == 0 { PAGE } else { 2 * stagger })
}

const GRAINS: usize = MAX_SMALL / GRAIN + 1;

/// For each family and each number of grains, the least class whose round size is at least that.
static CLASS_IN_FAMILY: [[u16; GRAINS]; FAMILIES] = {
    let mut table = [[0; _]; _];
    let (mut family, mut class) = (0, SHORT_CLASSES);
    while family < FAMILIES {
        let mut grains = 0;
        while grains < GRAINS {
            table[family][grains] = class as u16;
            class += has_class_at(family, grains * GRAIN) as usize;
            grains += 1;
        }
        assert!(has_class_at(family, MAX_SMALL));
        family += 1;
    }
    table
};

pub const CLASS_COUNT: usize = CLASS_IN_FAMILY[FAMILIES - 1][GRAINS - 1] as usize + 1;

pub static CLASSES: [Class; CLASS_COUNT] = {
    let mut classes = [describe(MIN_ALIGNMENT, 0); _];
    let mut number = 0;
    while number < SHORT_CLASSES {
        classes[number] = describe(stepped_size(number), 0);
        number += 1;
    }
    let mut place = 0;
    while place < FAMILIES * GRAINS {
        let (family, grains) = (place / GRAINS, place % GRAINS);
        if has_class_at(family, grains * GRAIN) {
            let stagger = stagger_of(family);
            classes[CLASS_IN_FAMILY[family][grains] as usize] = describe(grains * GRAIN + stagger, stagger);
        }
        place += 1;
    }
    classes
};

/// The class of each size, in units of [`MIN_ALIGNMENT`]. One look-up costs less than a branch that
/// mixed sizes would mispredict, and only the lines for sizes in use are ever loaded.
static CLASS_OF_UNITS: [u8; MAX_SMALL / MIN_ALIGNMENT + 1] = {
    let mut table = [0; _];
    let (mut units, mut class) = (0, 0);
    while units < table.len() {
        if units * MIN_ALIGNMENT > CLASSES[class as usize].size as usize {
            class += 1;
        }
        table[units] = class;
        units += 1;
    }
    table
};

const fn describe(size: usize, stagger: usize) -> Class {
    const fn clamp(value: usize, low: usize, high: usize) -> u16 {
        (if value < low {
            low
        } else if value > high {
            high
        } else {
            value
        }) as u16
    }
    /// A span's blocks, as they move through its slack, should reach more than half of the offsets in a page.
    const fn is_good(length: usize, size: usize, stagger: usize) -> bool {
        is_little_slack(length % size, length) && (stagger == 0 || length / size * stagger + length % size > PAGE / 2)
    }
    // The shortest good span that has a few blocks, or else the one with the least slack.
    let (mut length, mut best) = (SLICE * (4 * size).div_ceil(SLICE), 0);
    while length <= MAX_SPAN_SLICES * SLICE && (best == 0 || !is_good(best, size, stagger)) {
        if best == 0 || is_good(length, size, stagger) || length % size * best < best % size * length {
            best = length;
        }
        length += SLICE;
    }
    assert!(best / size <= MAX_BLOCKS && size.is_multiple_of(MIN_ALIGNMENT) && size < 128 * KIB);
    let spare_blocks = clamp(if size < PAGE { 128 } else { 64 } * KIB / size, 4, 4096);
    Class {
        size: size as u32,
        reciprocal: ((1 << 32) / size + 1) as u32,
        full_span_length: best as u32,
        stagger: stagger as u16,
        // A subroutine may have a dozen work arrays of one size.
        max_bin_limit: if spare_blocks < 16 { 16 } else { spare_blocks },
        batch: clamp(if size < PAGE { 8 } else { 32 } * KIB / size, 1, 128),
        spare_blocks,
        blocks_in_page: clamp(PAGE / size, 1, usize::MAX),
    }
}

impl Class {
    /// The number of the block that has the byte at this distance from the first.
    #[inline(always)]
    pub fn number_at(&self, offset: usize) -> usize {
        offset.wrapping_mul(self.reciprocal as usize) >> 32
    }

    /// The length of a heap's next span. They are as short as can be until they add up to two long ones: many a thread has
    /// only a few blocks of a size, and the rest of a span may be resident from an earlier use.
    pub fn span_length(&self, bytes_owned: usize) -> usize {
        if bytes_owned < 2 * self.full_span_length as usize {
            (self.size as usize).next_multiple_of(SLICE)
        } else {
            self.full_span_length as usize
        }
    }

    /// Where the first block of a span starts, after this many bytes of blocks in earlier ones. As far as the span's slack
    /// allows, the offsets go on from where the last span's ended.
    pub fn first_offset(&self, span_length: usize, bytes_before: usize) -> usize {
        let slack = span_length % self.size as usize;
        match self.stagger as usize {
            0 => 0,
            step => bytes_before % PAGE % (slack / step * step + step),
        }
    }
}

/// The class of a small size, for alignments up to [`LINE`].
#[inline(always)]
pub fn class_of(size: usize) -> usize {
    #[expect(clippy::manual_div_ceil, reason = "`div_ceil` takes three more instructions")]
    let class = CLASS_OF_UNITS[(size + MIN_ALIGNMENT - 1) / MIN_ALIGNMENT] as usize;
    // SAFETY: the table's initialiser has indexed the classes with each entry.
    unsafe { core::hint::assert_unchecked(class < CLASS_COUNT) };
    class
}

/// The least class whose blocks have this size and alignment; `None` if only a large block will do.
#[inline(always)]
pub fn class_for(size: usize, alignment: usize) -> Option<usize> {
    debug_assert!(alignment.is_power_of_two());
    if size > MAX_SMALL || alignment > SLICE {
        return None;
    }
    if alignment <= MIN_ALIGNMENT {
        return Some(class_of(size));
    }
    // Spans start on a slice, and a short class, or one of whole pages, is a multiple of what its request is.
    let padded = (size.max(1) + alignment - 1) & !(alignment - 1);
    if padded <= LARGEST_SHORT {
        return Some(class_of(padded));
    }
    let family = (alignment.clamp(LINE, PAGE) / LINE).ilog2() as usize;
    let grains = (padded - stagger_of(family)).div_ceil(GRAIN);
    CLASS_IN_FAMILY[family].get(grains).map(|&class| class.into())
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
            assert!(size < PAGE || CLASSES[class].size as usize <= size + size / 16, "{size} is rounded too far");
        }
    }

    #[test]
    fn every_block_of_a_class_has_the_alignment_that_it_was_chosen_for() {
        for alignment in (0..=SLICE.ilog2()).map(|shift| 1 << shift) {
            for (size, class) in (0..=MAX_SMALL).filter_map(|size| Some((size, &CLASSES[class_for(size, alignment)?])))
            {
                let is_aligned = |bytes: usize| bytes.is_multiple_of(alignment);
                assert!(class.size as usize >= size && is_aligned(class.size as usize), "{size} at {alignment}");
                assert!(
                    is_aligned(
                        class.first_offset(class.span_length(size % 2 * usize::MAX), size * class.size as usize)
                    ),
                    "{size} at {alignment}"
                );
            }
        }
    }

    #[test]
    fn blocks_lie_in_their_span_and_their_numbers_come_back() {
        for (class, length) in
            CLASSES.iter().flat_map(|class| [0, usize::MAX].map(|owned| (class, class.span_length(owned))))
        {
            let (size, count) = (class.size as usize, length / class.size as usize);
            assert!(
                count > 0 && (0..64).all(|blocks| class.first_offset(length, blocks * size) + count * size <= length)
            );
            assert!((0..count).all(|block| class.number_at(block * size) == block), "{size}");
        }
    }

    #[test]
    fn a_short_class_has_spans_of_one_slice_and_finds_the_block_of_any_byte() {
        for class in &CLASSES[..SHORT_CLASSES] {
            assert_eq!((class.span_length(usize::MAX), class.stagger), (SLICE, 0));
            assert!((0..=SLICE).all(|offset| class.number_at(offset) == offset / class.size as usize));
        }
    }
}
