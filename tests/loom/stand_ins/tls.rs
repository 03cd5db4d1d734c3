//! Thread-local words, for loom's threads.

use core::cell::Cell;

#[derive(Clone, Copy)]
pub enum Word {
    Heap,
    HeapForFree,
    Heapless,
    LeaseSlot,
    PoolCache,
    InHook,
    LocksHeld,
    BackendDepth,
}

#[repr(C, align(64))]
pub struct NoHeap([u8; 16 * super::KIB]);

pub static NO_HEAP: NoHeap = NoHeap([0; _]);
pub const NO_HEAP_FOR_FREE: usize = 1 << 61;

loom::thread_local! {
    static WORDS: [Cell<usize>; 8] =
        [core::ptr::from_ref(&NO_HEAP).expose_provenance(), NO_HEAP_FOR_FREE, 0, 0, 0, 0, 0, 0].map(Cell::new);
}

impl Word {
    pub fn get(self) -> usize {
        WORDS.with(|words| words[self as usize].get())
    }

    pub fn set(self, value: usize) {
        WORDS.with(|words| words[self as usize].set(value));
    }
}
