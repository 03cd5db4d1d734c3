//! Buffers with more alignment than their elements need.

use super::StableAllocator;
use crate::{Error, Result};
use allocator_api2::alloc::{AllocError, Allocator, Global};
use std::alloc::Layout;
use std::ptr::NonNull;

/// A `Vec` that keeps an alignment, also when it grows.
pub type AlignedVec<T> = allocator_api2::vec::Vec<T, Aligned>;

/// The global allocator, with a least alignment for every block.
///
/// ```
/// use rdmalloc::buffer::{Aligned, AlignedVec};
///
/// let block = AlignedVec::<u8>::with_capacity_in(512, Aligned::DIRECT_IO);
/// assert_eq!(block.as_ptr().addr() % 4096, 0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Aligned(usize);

impl Aligned {
    /// 4 KiB, which is enough for `O_DIRECT` unless `statx` reports a larger `stx_dio_mem_align`.
    pub const DIRECT_IO: Self = Self(4096);

    /// An alignment in bytes.
    ///
    /// # Errors
    /// It is not a power of two.
    pub fn to(bytes: usize) -> Result<Self> {
        let refusal = || Error::composed(libc::EINVAL, format!("the alignment {bytes} is not a power of two"));
        bytes.is_power_of_two().then_some(Self(bytes)).ok_or_else(refusal)
    }

    fn raise(self, layout: Layout) -> Result<Layout, AllocError> {
        layout.align_to(self.0).map_err(|_| AllocError)
    }
}

// SAFETY: every call is `Global`'s, with layouts that are raised alike.
unsafe impl Allocator for Aligned {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        Global.allocate(self.raise(layout)?)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        Global.allocate_zeroed(self.raise(layout)?)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise; the layout was raised when the block was made.
        unsafe { Global.deallocate(block, self.raise(layout).unwrap_unchecked()) }
    }

    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller's promise.
        unsafe { Global.grow(block, self.raise(old)?, self.raise(new)?) }
    }

    unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: the caller's promise.
        unsafe { Global.shrink(block, self.raise(old)?, self.raise(new)?) }
    }
}

// SAFETY: its blocks are `Global`'s.
unsafe impl StableAllocator for Aligned {}
