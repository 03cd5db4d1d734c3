//! One thread's stack of a pool's free blocks of one class.

use super::chunk::{Block, Chunk};
use super::classes::{CLASS_COUNT, SIZES};
use super::shape::LINE;
use crate::os::KIB;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

/// How many blocks of each class a bin takes. The classes that are not whole lines are never used.
pub const DEPTHS: [usize; CLASS_COUNT] = {
    let (mut depths, mut class) = ([0; _], 0);
    while class < CLASS_COUNT {
        let size = SIZES[class] as usize;
        // Half of the deepest bin is a whole run of the smallest blocks.
        depths[class] = if size.is_multiple_of(LINE) { 128 } else { 0 };
        while depths[class] > 2 && depths[class] * size > 512 * KIB {
            depths[class] /= 2;
        }
        class += 1;
    }
    depths
};

/// A block, or with no chunk, none.
pub struct Place {
    chunk: AtomicPtr<Chunk>,
    address: AtomicUsize,
}

/// All zeros is a bin that is full. The atomics are relaxed: one thread at a time uses a bin, and only the statistics
/// look on.
#[repr(C, align(16))]
pub struct Bin {
    /// The last of its places that is in use, and the last of all. The first never has a block.
    top: AtomicPtr<Place>,
    last: AtomicPtr<Place>,
}

impl Bin {
    /// Gives a new bin its places, which are one more than it is deep.
    pub fn equip(&self, places: &'static [Place]) {
        self.top.store(places.as_ptr().cast_mut(), Relaxed);
        self.last.store(places.as_ptr().wrapping_add(places.len() - 1).cast_mut(), Relaxed);
    }

    pub fn room(&self) -> usize {
        (self.last.load(Relaxed).addr() - self.top.load(Relaxed).addr()) / size_of::<Place>()
    }

    /// # Safety
    /// It is equipped, and no other thread pushes or pops meanwhile.
    #[inline(always)]
    pub unsafe fn pop(&self) -> Option<Block> {
        let top = self.top.load(Relaxed);
        // SAFETY: the top is one of its places, and has null or a chunk, which lives for good.
        let block =
            unsafe { Block { chunk: (*top).chunk.load(Relaxed).as_ref()?, address: (*top).address.load(Relaxed) } };
        self.top.store(top.wrapping_sub(1), Relaxed);
        Some(block)
    }

    /// False if it is full.
    ///
    /// # Safety
    /// No other thread pushes or pops meanwhile.
    #[inline(always)]
    pub unsafe fn push(&self, block: Block) -> bool {
        let top = self.top.load(Relaxed);
        if top == self.last.load(Relaxed) {
            return false;
        }
        // SAFETY: the top is not the last of its places.
        let place = unsafe { &*top.add(1) };
        place.chunk.store(ptr::from_ref(block.chunk).cast_mut(), Relaxed);
        place.address.store(block.address, Relaxed);
        self.top.store(top.wrapping_add(1), Relaxed);
        true
    }
}
