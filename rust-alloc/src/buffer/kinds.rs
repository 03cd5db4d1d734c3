//! What can be a buffer.

use allocator_api2::alloc::{Allocator, Global};
use bytemuck::Pod;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// Where a [`Buffer`]'s elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory<T> {
    /// The first element.
    pub start: NonNull<T>,
    /// How many are initialized.
    pub len: usize,
    /// How many there is room for.
    pub capacity: usize,
}

impl<T> Memory<T> {
    #[inline(always)]
    fn new(start: *const T, len: usize, capacity: usize) -> Self {
        Self { start: NonNull::new(start.cast_mut()).expect("a buffer's pointer is never null"), len, capacity }
    }

    #[inline(always)]
    pub(super) fn elements(&self) -> *mut [T] {
        ptr::slice_from_raw_parts_mut(self.start.as_ptr(), self.len)
    }

    #[inline(always)]
    pub(super) fn spare(&self) -> *mut [T] {
        ptr::slice_from_raw_parts_mut(self.start.as_ptr().wrapping_add(self.len), self.capacity - self.len)
    }

    #[inline(always)]
    pub(super) fn all(&self) -> *mut [T] {
        ptr::slice_from_raw_parts_mut(self.start.as_ptr(), self.capacity)
    }
}

/// Something that owns a run of plain data, and can be taken apart and put together with no copy.
///
/// It is held in pieces because a `Box` claims to be the only way to its memory whenever it is moved.
///
/// # Safety
/// - From `into_parts` until `from_parts`, the memory stays valid and at its address, and nothing else
///   writes it. If `from_parts` is never called, that holds for good, however the owner is leaked.
/// - `len` is at most `capacity`, and that many elements are initialized.
/// - The pieces may be sent to, or shared with, another thread if `Self` may.
pub unsafe trait Buffer: Sized {
    /// Plain data, so that any bytes that a device writes are a valid value.
    type Element: Pod;
    /// What else it takes to put the buffer together.
    type Owner;
    /// True only for a [`BufferMut`]; it is then registered for writing.
    const IS_WRITABLE: bool;
    /// True if it is all of a block of the global allocator, which its drop frees. It is false for memory that
    /// something else may recycle.
    const IS_WHOLE_BLOCK: bool = false;
    /// For the one exception of [`Exposed::into_inner`](super::Exposed::into_inner).
    #[doc(hidden)]
    const IS_VEC: bool = false;

    /// Takes it apart.
    fn into_parts(self) -> (Memory<Self::Element>, Self::Owner);

    /// Puts it together.
    ///
    /// # Safety
    /// These are the pieces of one call of `into_parts`. Only a [`SpareCapacity`] may have another `len`.
    unsafe fn from_parts(memory: Memory<Self::Element>, owner: Self::Owner) -> Self;
}

/// A [`Buffer`] that may be written.
///
/// # Safety
/// While it is apart, all its capacity may be written through `start`, and nothing else reads it.
pub unsafe trait BufferMut: Buffer {}

/// A [`BufferMut`] whose length may change within its capacity, as a `Vec`'s may.
///
/// # Safety
/// `from_parts` takes any `len` up to the capacity, if that many elements are initialized.
pub unsafe trait SpareCapacity: BufferMut {}

/// An allocator whose `Vec`s and `Box`es can be [`Buffer`]s.
///
/// # Safety
/// A block that is never deallocated stays valid for good if the allocator value is leaked. A borrowed
/// arena does not qualify, as its owner may still drop or reset it.
pub unsafe trait StableAllocator: Allocator {}

// SAFETY: its blocks depend on nothing.
unsafe impl StableAllocator for Global {}

// SAFETY: a `Vec` that is not dropped leaves its block alone.
unsafe impl<T: Pod> Buffer for Vec<T> {
    type Element = T;
    type Owner = ();
    const IS_WRITABLE: bool = true;
    const IS_WHOLE_BLOCK: bool = true;
    const IS_VEC: bool = true;

    #[inline(always)]
    fn into_parts(self) -> (Memory<T>, ()) {
        let mut vec = ManuallyDrop::new(self);
        (Memory::new(vec.as_mut_ptr(), vec.len(), vec.capacity()), ())
    }

    #[inline(always)]
    unsafe fn from_parts(memory: Memory<T>, (): ()) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::from_raw_parts(memory.start.as_ptr(), memory.len, memory.capacity) }
    }
}
// SAFETY: it owned its block alone.
unsafe impl<T: Pod> BufferMut for Vec<T> {}
// SAFETY: `from_raw_parts` takes any such length.
unsafe impl<T: Pod> SpareCapacity for Vec<T> {}

// SAFETY: as for `Vec`.
unsafe impl<T: Pod> Buffer for Box<[T]> {
    type Element = T;
    type Owner = ();
    const IS_WRITABLE: bool = true;
    const IS_WHOLE_BLOCK: bool = true;

    #[inline(always)]
    fn into_parts(self) -> (Memory<T>, ()) {
        let elements = Self::into_raw(self);
        (Memory::new(elements.cast(), elements.len(), elements.len()), ())
    }

    #[inline(always)]
    unsafe fn from_parts(memory: Memory<T>, (): ()) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::from_raw(memory.elements()) }
    }
}
// SAFETY: as for `Vec`.
unsafe impl<T: Pod> BufferMut for Box<[T]> {}

// SAFETY: as for `Vec`, and the allocator's promise.
unsafe impl<T: Pod, A: StableAllocator> Buffer for allocator_api2::vec::Vec<T, A> {
    type Element = T;
    type Owner = A;
    const IS_WRITABLE: bool = true;

    #[inline(always)]
    fn into_parts(self) -> (Memory<T>, A) {
        let (start, len, capacity, allocator) = self.into_raw_parts_with_alloc();
        (Memory::new(start, len, capacity), allocator)
    }

    #[inline(always)]
    unsafe fn from_parts(memory: Memory<T>, allocator: A) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::from_raw_parts_in(memory.start.as_ptr(), memory.len, memory.capacity, allocator) }
    }
}
// SAFETY: as for `Vec`.
unsafe impl<T: Pod, A: StableAllocator> BufferMut for allocator_api2::vec::Vec<T, A> {}
// SAFETY: as for `Vec`.
unsafe impl<T: Pod, A: StableAllocator> SpareCapacity for allocator_api2::vec::Vec<T, A> {}

// SAFETY: as for `Vec`, and the allocator's promise.
unsafe impl<T: Pod, A: StableAllocator> Buffer for allocator_api2::boxed::Box<[T], A> {
    type Element = T;
    type Owner = A;
    const IS_WRITABLE: bool = true;

    #[inline(always)]
    fn into_parts(self) -> (Memory<T>, A) {
        let (elements, allocator) = Self::into_raw_with_allocator(self);
        (Memory::new(elements.cast(), elements.len(), elements.len()), allocator)
    }

    #[inline(always)]
    unsafe fn from_parts(memory: Memory<T>, allocator: A) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::from_raw_in(memory.elements(), allocator) }
    }
}
// SAFETY: as for `Vec`.
unsafe impl<T: Pod, A: StableAllocator> BufferMut for allocator_api2::boxed::Box<[T], A> {}

// SAFETY: as for `Vec`. It is read-only, so it stays UTF-8.
unsafe impl Buffer for String {
    type Element = u8;
    type Owner = ();
    const IS_WRITABLE: bool = false;

    #[inline(always)]
    fn into_parts(self) -> (Memory<u8>, ()) {
        Buffer::into_parts(self.into_bytes())
    }

    #[inline(always)]
    unsafe fn from_parts(memory: Memory<u8>, (): ()) -> Self {
        // SAFETY: the caller's promise; nothing has written the bytes.
        unsafe { Self::from_utf8_unchecked(<Vec<u8> as Buffer>::from_parts(memory, ())) }
    }
}

// SAFETY: no other handle can write or free the elements while this one lives or is leaked.
unsafe impl<T: Pod> Buffer for Arc<[T]> {
    type Element = T;
    type Owner = Self;
    const IS_WRITABLE: bool = false;

    #[inline(always)]
    fn into_parts(self) -> (Memory<T>, Self) {
        (Memory::new(Self::as_ptr(&self).cast(), self.len(), self.len()), self)
    }

    #[inline(always)]
    unsafe fn from_parts(_: Memory<T>, shared: Self) -> Self {
        shared
    }
}

// SAFETY: its bytes neither move nor change while any handle to them lives.
#[cfg(feature = "bytes")]
unsafe impl Buffer for bytes::Bytes {
    type Element = u8;
    type Owner = Self;
    const IS_WRITABLE: bool = false;

    #[inline(always)]
    fn into_parts(self) -> (Memory<u8>, Self) {
        (Memory::new(self.as_ptr(), self.len(), self.len()), self)
    }

    #[inline(always)]
    unsafe fn from_parts(_: Memory<u8>, bytes: Self) -> Self {
        bytes
    }
}

// SAFETY: its capacity is its own, and a handle that was split from it reclaims that only once this one is gone.
#[cfg(feature = "bytes")]
unsafe impl Buffer for bytes::BytesMut {
    type Element = u8;
    type Owner = Self;
    const IS_WRITABLE: bool = true;

    #[inline(always)]
    fn into_parts(mut self) -> (Memory<u8>, Self) {
        let len = self.len();
        // Only with no length does it give one pointer to all its capacity.
        self.clear();
        let all = self.spare_capacity_mut();
        (Memory::new(all.as_mut_ptr().cast(), len, all.len()), self)
    }

    #[inline(always)]
    unsafe fn from_parts(memory: Memory<u8>, mut bytes: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { bytes.set_len(memory.len) };
        bytes
    }
}
// SAFETY: no other handle reaches its capacity.
#[cfg(feature = "bytes")]
unsafe impl BufferMut for bytes::BytesMut {}
// SAFETY: `set_len` takes any such length.
#[cfg(feature = "bytes")]
unsafe impl SpareCapacity for bytes::BytesMut {}
