//! The size classes of a pool's small blocks. They are fewer than the heap's, and none is staggered.

pub use crate::heap::classes::MAX_SMALL;
use crate::heap::classes::{LINE, stepped_size};

pub const CLASS_COUNT: usize = 51;
const _: () = assert!(stepped_size(CLASS_COUNT - 1) == MAX_SMALL);

pub static SIZES: [u32; CLASS_COUNT] = {
    let (mut sizes, mut class) = ([0; _], 0);
    while class < CLASS_COUNT {
        sizes[class] = stepped_size(class) as u32;
        class += 1;
    }
    sizes
};

static CLASS_OF_LINES: [u8; MAX_SMALL / LINE + 1] = {
    let (mut table, mut lines, mut class) = ([0; _], 0, 0);
    while lines < table.len() {
        while lines * LINE > stepped_size(class) || stepped_size(class) < LINE {
            class += 1;
        }
        table[lines] = class as u8;
        lines += 1;
    }
    table
};

/// The class of a small size, once it is rounded up to whole lines.
#[inline(always)]
pub fn class_of(size: usize) -> usize {
    let class = CLASS_OF_LINES[size.wrapping_add(LINE - 1) / LINE] as usize;
    // SAFETY: the table ends at the last class's size.
    unsafe { core::hint::assert_unchecked(class < CLASS_COUNT) };
    class
}
