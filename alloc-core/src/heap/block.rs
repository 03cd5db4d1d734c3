//! Free small blocks, which are chained through their first word.

use core::ptr::NonNull;

/// A small block that is free. Whoever has the value may use its first word.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Block(NonNull<u8>);

impl Block {
    /// # Safety
    /// It is the start of a small block that the program does not have, and that nothing holds.
    #[inline(always)]
    pub unsafe fn at(address: usize) -> Self {
        // SAFETY: no block is at zero.
        Self(unsafe { NonNull::new_unchecked(core::ptr::with_exposed_provenance_mut(address)) })
    }

    #[inline(always)]
    pub fn into_pointer(self) -> NonNull<u8> {
        self.0
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.as_ptr().expose_provenance()
    }

    /// Zero for the end of a chain.
    #[inline(always)]
    pub fn address_of(link: Option<Block>) -> usize {
        link.map_or(0, Block::address)
    }

    /// Only a block that is in a chain has a next one.
    #[inline(always)]
    pub fn next(self) -> Option<Block> {
        // SAFETY: the block is free, mapped and aligned.
        unsafe { self.0.cast().read() }
    }

    #[inline(always)]
    pub fn set_next(self, next: Option<Block>) {
        // SAFETY: the block is free, mapped and aligned.
        unsafe { self.0.cast().write(next) }
    }
}

/// Builds a chain in the order of its blocks.
pub struct Chain<'a> {
    last_link: &'a mut Option<Block>,
}

impl<'a> Chain<'a> {
    /// The chain will start at `head`, and ends when this is dropped.
    #[inline(always)]
    pub fn new(head: &'a mut Option<Block>) -> Self {
        Self { last_link: head }
    }

    #[inline(always)]
    pub fn append(&mut self, block: Block) {
        *self.last_link = Some(block);
        // SAFETY: the block is free, mapped and aligned, and any word is a valid link.
        self.last_link = unsafe { block.0.cast().as_mut() };
    }
}

impl Drop for Chain<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.last_link = None;
    }
}
