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

/// A block, or with no chunk, none. Its words move one at a time: a load of both at once would have to wait until the
/// stores that wrote them had reached the cache.
pub struct Place {
    chunk: AtomicPtr<Chunk>,
    address: AtomicUsize,
}

impl Place {
    #[inline(always)]
    fn get(&self) -> (*mut Chunk, usize) {
        (self.chunk.load(Relaxed), self.address.load(Relaxed))
    }

    #[inline(always)]
    fn set(&self, (chunk, address): (*mut Chunk, usize)) {
        self.chunk.store(chunk, Relaxed);
        self.address.store(address, Relaxed);
    }
}

/// The atomics are relaxed: one thread at a time uses a bin, and only the statistics look on.
#[repr(C, align(32))]
pub struct Bin {
    /// The newest block lies here, so that an allocation has it after one load.
    head: Place,
    /// The first unused place for the older heads, the lowest of which is no block; and the end of those places.
    top: AtomicPtr<Place>,
    end: AtomicPtr<Place>,
}

impl Bin {
    /// For a new bin.
    pub fn equip(&self, places: &'static [Place]) {
        self.top.store(places.as_ptr_range().start.cast_mut(), Relaxed);
        self.end.store(places.as_ptr_range().end.cast_mut(), Relaxed);
    }

    pub fn room(&self) -> usize {
        (self.end.load(Relaxed).addr() - self.top.load(Relaxed).addr()) / size_of::<Place>()
    }

    /// # Safety
    /// No other thread pushes or pops meanwhile.
    #[inline(always)]
    pub unsafe fn pop(&self) -> Option<Block> {
        let (chunk, address) = self.head.get();
        // SAFETY: chunks live for good, and the push of this one has filled the place below the top.
        let (chunk, top) = unsafe { (chunk.as_ref()?, self.top.load(Relaxed).sub(1)) };
        // SAFETY: as above.
        self.head.set(unsafe { &*top }.get());
        self.top.store(top, Relaxed);
        Some(Block { chunk, address })
    }

    /// False if it is full.
    ///
    /// # Safety
    /// As for [`pop`](Self::pop).
    #[inline(always)]
    pub unsafe fn push(&self, block: Block) -> bool {
        let top = self.top.load(Relaxed);
        if top == self.end.load(Relaxed) {
            return false;
        }
        // SAFETY: below the end, the top is one of the bin's places.
        unsafe { &*top }.set(self.head.get());
        self.head.set((ptr::from_ref(block.chunk).cast_mut(), block.address));
        self.top.store(top.wrapping_add(1), Relaxed);
        true
    }
}
