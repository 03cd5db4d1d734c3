//! A buffer that the local device may be using.

use super::held::{Held, debug_by_memory};
use super::{Buffer, BufferMut, SpareCapacity};
use crate::Keys;
use std::mem::ManuallyDrop;

/// A registered buffer or part that belongs to the device until [`finish`](Self::finish).
///
/// Only the code that polls the device knows when a transfer has ended, so **dropping this leaks the
/// buffer and its lease**. That makes a panic or a cancelled future sound. To lose nothing, have the
/// destructor of your future hand it to whatever polls for completions.
#[must_use = "dropping it leaks the buffer"]
pub struct InFlight<B: Buffer> {
    keys: Keys,
    held: ManuallyDrop<Held<B>>,
}

impl<B: Buffer> InFlight<B> {
    #[inline(always)]
    pub(super) fn new(keys: Keys, buffer: B) -> Self {
        Self { keys, held: ManuallyDrop::new(Held::new(buffer)) }
    }

    pub(super) fn owner(&self) -> &B::Owner {
        self.held.owner()
    }

    /// The keys of its region.
    #[inline]
    #[must_use]
    pub fn keys(&self) -> Keys {
        self.keys
    }

    /// Its elements, for the device to read. The pointer stays valid when this moves.
    #[inline]
    #[must_use]
    pub fn elements(&self) -> *const [B::Element] {
        self.held.memory().elements()
    }

    /// Its elements, for the device to overwrite.
    #[inline]
    #[must_use]
    pub fn elements_mut(&mut self) -> *mut [B::Element]
    where
        B: BufferMut,
    {
        self.held.memory().elements()
    }

    /// The room beyond its elements, for the device to fill.
    #[inline]
    #[must_use]
    pub fn spare_capacity_mut(&mut self) -> *mut [B::Element]
    where
        B: SpareCapacity,
    {
        self.held.memory().spare()
    }

    /// Takes the buffer back from the device.
    ///
    /// # Safety
    /// Every transfer that was posted for it has ended, in success or in failure. To ask for a
    /// cancellation does not end one: its own completion does.
    #[inline]
    #[must_use]
    pub unsafe fn finish(self) -> B {
        ManuallyDrop::into_inner(self.held).into_inner()
    }

    /// As [`finish`](Self::finish), and counts `received` elements of its spare capacity as initialized.
    ///
    /// # Panics
    /// If it has less spare capacity than that.
    ///
    /// # Safety
    /// As for `finish`, and the device has written that many elements.
    #[inline]
    #[must_use]
    #[track_caller]
    pub unsafe fn finish_receiving(self, received: usize) -> B
    where
        B: SpareCapacity,
    {
        let mut held = ManuallyDrop::into_inner(self.held);
        // SAFETY: the caller's promise.
        unsafe { held.set_len(held.memory().len.saturating_add(received)) };
        held.into_inner()
    }
}

debug_by_memory!(InFlight, |this| this.held.memory());
