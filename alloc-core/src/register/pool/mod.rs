//! Pools: memory that some domains register once, and that is handed out with its keys.
//!
//! [`chunks`](super::memory::chunks) has the memory. Here is what needs the rest of the cache: adding and
//! removing domains and chunks, and freeing a block that leases or regions may lie over.

mod freeing;
mod growth;
mod lifetime;
mod supply;

pub use freeing::free;

use crate::os::Error;
use crate::register::memory::chunks::{Block, Chunk, Pool, Shape};
use crate::register::state::{self, Domain};
use crate::register::types::Keys;
use core::ffi::c_int;
use core::ptr::NonNull;

impl Pool {
    /// A block. `alignment` is a power of two, or zero for malloc's. The block goes back through
    /// [`heap::free`](crate::heap::free). A backend is called only if the pool must grow.
    #[inline(always)]
    pub fn allocate_block(&'static self, length: usize, alignment: usize) -> Result<NonNull<u8>, Error> {
        self.try_allocate(length, alignment)
            .map_or_else(|| self.allocate_slowly(length, alignment), Ok)
            .map(Block::pointer)
    }

    /// The same, with its keys in the domain that the pool was opened on.
    #[inline]
    pub fn allocate(&'static self, length: usize, alignment: usize) -> Result<(NonNull<u8>, Keys), Error> {
        let block = self.allocate_block(length, alignment)?;
        Ok((block, self.keys_or_free(block)?))
    }

    /// For a block that was just allocated, and is of no use without its keys.
    pub fn keys_or_free(&'static self, block: NonNull<u8>) -> Result<Keys, Error> {
        // SAFETY: nobody has seen the block.
        self.keys(block.as_ptr()).inspect_err(|_| unsafe { crate::heap::free(block.as_ptr()) })
    }

    #[inline(never)]
    fn allocate_slowly(&'static self, length: usize, alignment: usize) -> Result<Block, Error> {
        if let Some(block) = self.try_allocate_again(length, alignment) {
            return Ok(block);
        }
        let shape = Shape::of(length, alignment)?;
        self.check_not_inherited()?;
        let (block, shape) = match self.take_from_stock(shape) {
            Some(block) => (block, shape),
            None => self.take_when_short(length, shape)?,
        };
        Ok(block.hand_out(shape.class))
    }

    /// The keys of any address in one of its blocks, in the domain that it was opened on.
    #[inline]
    pub fn keys(&self, address: *const u8) -> Result<Keys, Error> {
        self.keys_at(0, address)
    }

    /// The same in any domain that it serves.
    #[inline]
    pub fn keys_in(&self, domain: &Domain, address: *const u8) -> Result<Keys, Error> {
        let index = self.members.index_of(domain);
        self.keys_at(index.ok_or(Error::new(libc::EINVAL, "the domain is not attached to this pool"))?, address)
    }

    fn keys_at(&self, index: usize, address: *const u8) -> Result<Keys, Error> {
        let block = self.block_at(address)?;
        block.keys(index).map_or_else(|| self.register_late(block, index), Ok)
    }

    #[inline]
    fn block_at(&self, address: *const u8) -> Result<Block, Error> {
        self.check_not_inherited()?;
        let chunk = Chunk::at(address.addr()).filter(|chunk| core::ptr::eq(chunk.pool(), self));
        let block = chunk.and_then(|chunk| chunk.block_in_use(address.addr()));
        block.ok_or(Error::new(libc::ENOENT, "the address is in no block of this pool"))
    }

    /// A shared pool's descriptor, which closes with it.
    pub fn descriptor(&self) -> Result<c_int, Error> {
        self.check_not_inherited()?;
        let file = self.setup(&state::lock()).ok_or(Self::CLOSED)?.source.file();
        file.map(|file| file.0).ok_or(Error::new(libc::EINVAL, "the pool was not opened as shared, so it has no file"))
    }

    /// Where any address in one of a shared pool's blocks lies in its file.
    pub fn file_offset(&self, address: *const u8) -> Result<u64, Error> {
        let chunk = self.descriptor().and_then(|_| self.block_at(address))?.chunk;
        Ok((chunk.file_offset() + (address.addr() - chunk.extent().start)) as u64)
    }

    /// Makes a region that a chunk in use lacks.
    #[cold]
    fn register_late(&self, block: Block, index: usize) -> Result<Keys, Error> {
        let _growth = self.lock_growth()?;
        let member = self.members.get(index).ok_or(Self::CLOSED)?;
        if block.keys(index).is_none() && member.is_bound_elsewhere() {
            let refusal = block.chunk.refusal.get(&state::lock()).filter(|&(refuser, _)| refuser == index);
            member.ask_for_regions();
            let cause = "the pool has grown, and a SINGLE_ISSUER ring has keys for the new memory only once its own thread has made progress";
            return Err(refusal.map_or(Error::new(libc::EAGAIN, cause), |(_, error)| error));
        }
        block.chunk.register_in(member)?;
        block.keys(index).ok_or(Self::CLOSED)
    }
}
