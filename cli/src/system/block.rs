//! Blocks from a chosen heap. The program's own allocations come from the system's malloc.

use anyhow::{Context, Result};
use rdmalloc_core::heap;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy)]
pub enum Heap {
    System,
    Rdmalloc,
}

/// Untouched until it is written, as an array in C or Fortran is.
pub struct Block {
    start: NonNull<u8>,
    length: usize,
    heap: Heap,
}

impl Heap {
    pub fn allocate(self, length: usize) -> Result<Block> {
        let start = match self {
            // SAFETY: no preconditions.
            Self::System => unsafe { libc::malloc(length) }.cast(),
            Self::Rdmalloc => heap::allocate(length),
        };
        let start = NonNull::new(start).with_context(|| format!("there is no memory for a block of {length} bytes"))?;
        Ok(Block { start, length, heap: self })
    }
}

impl Block {
    pub fn address(&self) -> usize {
        self.start.addr().get()
    }

    /// Writes a message that this process has never written before. The length is a multiple of 8.
    pub fn compose(&mut self, offset: usize, length: usize) -> &mut [u8] {
        static WORDS_WRITTEN: AtomicU64 = AtomicU64::new(1);
        assert!(offset + length <= self.length && length.is_multiple_of(8));
        // Relaxed: it only has to differ each time.
        let first = WORDS_WRITTEN.fetch_add(length as u64 / 8, Ordering::Relaxed);
        // SAFETY: the range lies in the block, and all of it is written before it becomes a slice.
        unsafe {
            let start = self.start.add(offset);
            (0..length / 8).for_each(|word| start.cast::<u64>().add(word).write_unaligned(first + word as u64));
            NonNull::slice_from_raw_parts(start, length).as_mut()
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block came from this heap.
        unsafe {
            match self.heap {
                Heap::System => libc::free(self.start.as_ptr().cast()),
                Heap::Rdmalloc => heap::free(self.start.as_ptr()),
            }
        }
    }
}
