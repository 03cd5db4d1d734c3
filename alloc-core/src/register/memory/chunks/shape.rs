//! How a request is rounded. Small blocks have those of the size classes that are whole lines.

use super::classes::{self, CLASS_COUNT, MAX_SMALL, SIZES};
use crate::os::{Error, KIB, Limit};

/// Blocks are whole cache lines, so a device never writes to a line that another block has.
pub const LINE: usize = 64;
/// A chunk is cut into runs of whole units. A run has one large block, or small ones of one class.
pub const UNIT: usize = 4 * KIB;
/// A chunk's units are numbered in 32 bits.
pub const MAX_CHUNK: usize = UNIT << 31;

#[derive(Clone, Copy)]
pub struct Shape {
    /// `None` for a large block.
    pub class: Option<usize>,
    /// The length and alignment of a run that has such a block.
    pub run_length: usize,
    pub alignment: usize,
    /// How many holes that are long enough, but not aligned, are looked at.
    pub tries: usize,
}

impl Shape {
    pub fn of(length: usize, alignment: usize) -> Result<Self, Error> {
        if !alignment.max(1).is_power_of_two() {
            return Err(Error::new(libc::EINVAL, "the alignment {} is not a power of two").with(alignment));
        }
        if length.max(alignment) > MAX_CHUNK {
            let cause = "no pool has room for a length or an alignment of {} bytes";
            return Err(Error::new(libc::ENOMEM, cause).with(length.max(alignment)).met(Limit::Memory));
        }
        let class = class_for(length, alignment);
        let run_length = class.map_or(length.max(1).next_multiple_of(UNIT), |class| RUN_LENGTHS[class]);
        Ok(Self { class, run_length, alignment: alignment.max(UNIT), tries: 8 })
    }

    /// The same request as a large block, which may fit where a whole run of its class does not. It is the last try
    /// before the pool grows, so it looks at every hole.
    pub fn tightest(length: usize, shape: Self) -> Self {
        Self { class: None, run_length: length.max(1).next_multiple_of(UNIT), tries: usize::MAX, ..shape }
    }
}

/// Whether an alignment is zero, or a power of two that is at most a line.
#[inline(always)]
pub fn is_met_by_lines(alignment: usize) -> bool {
    alignment & (alignment.wrapping_sub(1) | !(2 * LINE - 1)) == 0
}

/// The class of a small block; `None` for a large one, and for a bad alignment.
#[inline(always)]
pub fn class_for(length: usize, alignment: usize) -> Option<usize> {
    if length > MAX_SMALL {
        return None;
    } else if is_met_by_lines(alignment) {
        return Some(classes::class_of(length));
    } else if alignment > UNIT || alignment & (alignment - 1) != 0 {
        return None;
    }
    // The class of a multiple of a power of two is a multiple of it too.
    Some(classes::class_of((length.saturating_sub(1) | (alignment - 1)) + 1))
}

#[inline(always)]
pub fn block_length(class: usize) -> usize {
    SIZES[class] as usize
}

/// A bit for each block in a run of a class.
#[inline]
pub fn all_blocks(class: usize) -> u64 {
    u64::MAX >> (u64::BITS as usize - index_in_run(class, RUN_LENGTHS[class]))
}

/// Divides an offset in a run by the length of its blocks. A spill does this for each block, so it multiplies.
#[inline]
pub fn index_in_run(class: usize, offset: usize) -> usize {
    const SHIFT: u32 = 40;
    static INVERSES: [usize; CLASS_COUNT] = {
        let (mut inverses, mut class) = ([0; _], 0);
        while class < CLASS_COUNT {
            inverses[class] = (1usize << SHIFT).div_ceil(SIZES[class] as usize);
            class += 1;
        }
        inverses
    };
    (offset * INVERSES[class]) >> SHIFT
}

/// For each class, the shortest run that wastes no more than an eighth.
static RUN_LENGTHS: [usize; CLASS_COUNT] = {
    let mut lengths = [UNIT; CLASS_COUNT];
    let mut class = 0;
    while class < CLASS_COUNT {
        let size = SIZES[class] as usize;
        while lengths[class] % size > lengths[class] / 8 {
            lengths[class] += UNIT;
        }
        // A word has a bit for each block of a run.
        assert!(!size.is_multiple_of(LINE) || lengths[class] / size <= u64::BITS as usize);
        class += 1;
    }
    assert!(MAX_SMALL.is_multiple_of(UNIT));
    lengths
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiplying_finds_each_block_of_a_run() {
        for (class, length) in RUN_LENGTHS.into_iter().enumerate() {
            assert!((0..=length).step_by(LINE).all(|at| index_in_run(class, at) == at / block_length(class)));
        }
    }

    #[test]
    fn a_small_block_fits_and_is_whole_aligned_lines() {
        for alignment in (0..=UNIT.ilog2()).map(|shift| 1 << shift).chain([0]) {
            for length in 0..=MAX_SMALL {
                let block = block_length(class_for(length, alignment).expect("it is small"));
                assert!(block >= length && block.is_multiple_of(alignment.max(LINE)), "{length} at {alignment}");
            }
        }
    }
}
