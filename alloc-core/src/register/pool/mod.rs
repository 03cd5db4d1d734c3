//! Pools: memory that a domain registers once, and that is handed out with its keys.
//!
//! [`chunks`](super::memory::chunks) has the memory. Here is what needs the rest of the cache: registering and
//! deregistering chunks, and freeing a block that leases or regions may lie over.

mod freeing;
mod growth;

pub use freeing::free;

use crate::os::Error;
use crate::register::memory::chunks::{Pool, Shape};
use crate::register::types::Keys;
use core::ptr::NonNull;

impl Pool {
    /// A block and its keys. `alignment` is a power of two, or zero for malloc's. The block goes back
    /// through [`heap::free`](crate::heap::free). The backend is called only if the pool must grow.
    #[inline(always)]
    pub fn allocate(&'static self, length: usize, alignment: usize) -> Result<(NonNull<u8>, Keys), Error> {
        self.try_allocate(length, alignment).map_or_else(|| self.allocate_slowly(length, alignment), Ok)
    }

    #[inline(never)]
    fn allocate_slowly(&'static self, length: usize, alignment: usize) -> Result<(NonNull<u8>, Keys), Error> {
        let shape = Shape::of(length, alignment)?;
        self.check_not_inherited()?;
        let (block, shape) = match self.take_from_stock(shape) {
            Some(block) => (block, shape),
            None => self.take_when_short(length, shape)?,
        };
        Ok(block.hand_out(shape.class))
    }
}
