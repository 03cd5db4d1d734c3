//! A buffer in pieces, which is put together again to be given back or dropped.

use super::{Buffer, BufferMut, Memory, SpareCapacity};
use crate::{Access, Domain, Lease, Mode, Rejected};
use std::mem::ManuallyDrop;

pub(super) struct Held<B: Buffer> {
    memory: Memory<B::Element>,
    owner: ManuallyDrop<B::Owner>,
}

// SAFETY: `Buffer`'s promise.
unsafe impl<B: Buffer + Send> Send for Held<B> {}
// SAFETY: as above.
unsafe impl<B: Buffer + Sync> Sync for Held<B> {}

impl<B: Buffer> Held<B> {
    #[inline(always)]
    pub fn new(buffer: B) -> Self {
        let (memory, owner) = buffer.into_parts();
        Self { memory, owner: ManuallyDrop::new(owner) }
    }

    /// Leases the range of the buffer that `pick` names, or gives the buffer back.
    #[inline(always)]
    pub fn lease(
        buffer: B,
        domain: &Domain,
        pick: impl FnOnce(&Memory<B::Element>) -> *mut [B::Element],
        access: Access,
        mode: Mode,
    ) -> Result<(Lease<'static>, Self), Rejected<B>> {
        let held = Self::new(buffer);
        let range = pick(&held.memory);
        match domain.lease(range.cast_const().cast(), range.len() * size_of::<B::Element>(), access, mode) {
            Ok(lease) => Ok((lease, held)),
            Err(error) => Err(error.giving_back(held.into_inner())),
        }
    }

    #[inline(always)]
    pub fn memory(&self) -> &Memory<B::Element> {
        &self.memory
    }

    #[inline(always)]
    pub fn owner(&self) -> &B::Owner {
        &self.owner
    }

    /// # Safety
    /// As for [`Buffer::from_parts`].
    #[inline(always)]
    pub unsafe fn from_parts(memory: Memory<B::Element>, owner: B::Owner) -> Self {
        Self { memory, owner: ManuallyDrop::new(owner) }
    }

    #[inline(always)]
    pub fn into_parts(self) -> (Memory<B::Element>, B::Owner) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: it is not dropped, so the owner is taken once.
        (this.memory, unsafe { ManuallyDrop::take(&mut this.owner) })
    }

    #[inline(always)]
    pub fn into_inner(self) -> B {
        let (memory, owner) = self.into_parts();
        // SAFETY: they are one buffer's pieces, and only `set_len` changes them.
        unsafe { B::from_parts(memory, owner) }
    }

    /// # Safety
    /// Nothing writes them while the reference lives.
    #[inline(always)]
    pub unsafe fn elements(&self) -> &[B::Element] {
        // SAFETY: `Buffer`'s promise, and the caller's.
        unsafe { &*self.memory.elements() }
    }

    /// # Safety
    /// Nothing else touches them while the reference lives.
    #[inline(always)]
    pub unsafe fn elements_mut(&mut self) -> &mut [B::Element]
    where
        B: BufferMut,
    {
        // SAFETY: `BufferMut`'s promise, and the caller's.
        unsafe { &mut *self.memory.elements() }
    }

    /// # Safety
    /// That many elements are initialized.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn set_len(&mut self, len: usize)
    where
        B: SpareCapacity,
    {
        let capacity = self.memory.capacity;
        assert!(len <= capacity, "the length {len} is beyond the buffer's capacity of {capacity}");
        self.memory.len = len;
    }
}

impl<B: Buffer> Drop for Held<B> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: as in `into_inner`; this is the owner's last use.
        drop(unsafe { B::from_parts(self.memory, ManuallyDrop::take(&mut self.owner)) });
    }
}

/// Shows a buffer's type by where its memory is, never by what it holds, which a device may be changing.
macro_rules! debug_by_memory {
    ($name:ident, |$this:ident| $memory:expr) => {
        impl<B: Buffer> std::fmt::Debug for $name<B> {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $this = self;
                let crate::buffer::Memory { start, len, capacity } = $memory;
                let mut out = out.debug_struct(stringify!($name));
                out.field("start", start).field("len", len).field("capacity", capacity).finish_non_exhaustive()
            }
        }
    };
}
pub(super) use debug_by_memory;

/// The conversions that follow from `Deref` and `DerefMut` to a slice.
macro_rules! as_slices {
    ($name:ident) => {
        impl<B: Buffer> AsRef<[B::Element]> for $name<B> {
            fn as_ref(&self) -> &[B::Element] {
                self
            }
        }

        impl<B: BufferMut> AsMut<[B::Element]> for $name<B> {
            fn as_mut(&mut self) -> &mut [B::Element] {
                self
            }
        }
    };
}
pub(super) use as_slices;
