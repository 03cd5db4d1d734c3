//! What [`Registered`](super::Registered) and [`MultiRegistered`](super::MultiRegistered) have in common.

/// The methods of a buffer that no peer has a key to, and that keeps its memory in a field `held`.
macro_rules! local_buffer {
    ($name:ident) => {
        impl<B: Buffer> $name<B> {
            /// How many elements there is room for.
            #[inline]
            #[must_use]
            pub fn capacity(&self) -> usize {
                self.held.memory().capacity
            }

            /// Splits its elements into two owned parts, which stay registered.
            ///
            /// # Panics
            /// If `middle` is beyond its length.
            #[must_use]
            #[track_caller]
            pub fn into_split(self, middle: usize) -> (Part<Self>, Part<Self>) {
                Part::new(self).into_split(middle)
            }
        }

        impl<B: SpareCapacity> $name<B> {
            /// The room beyond its elements.
            #[inline]
            pub fn spare_capacity_mut(&mut self) -> &mut [MaybeUninit<B::Element>] {
                // SAFETY: `BufferMut`'s promise; this borrows the only way to it.
                unsafe { &mut *(self.held.memory().spare() as *mut [MaybeUninit<B::Element>]) }
            }

            /// Sets its length, as after a receive into its spare capacity.
            ///
            /// # Panics
            /// If `len` is beyond its capacity.
            ///
            /// # Safety
            /// That many elements are initialized.
            #[inline]
            #[track_caller]
            pub unsafe fn set_len(&mut self, len: usize) {
                // SAFETY: the caller's promise.
                unsafe { self.held.set_len(len) }
            }

            /// Shortens it to at most `len` elements.
            #[inline]
            pub fn truncate(&mut self, len: usize) {
                // SAFETY: it does not grow.
                unsafe { self.set_len(len.min(self.len())) }
            }

            /// Makes all its capacity spare.
            #[inline]
            pub fn clear(&mut self) {
                self.truncate(0);
            }
        }

        impl<B: Buffer> Deref for $name<B> {
            type Target = [B::Element];

            #[inline]
            fn deref(&self) -> &Self::Target {
                // SAFETY: no peer has a key, and a transfer takes `unsafe` code that answers for it.
                unsafe { self.held.elements() }
            }
        }

        impl<B: BufferMut> DerefMut for $name<B> {
            #[inline]
            fn deref_mut(&mut self) -> &mut Self::Target {
                // SAFETY: as in `deref`.
                unsafe { self.held.elements_mut() }
            }
        }

        // SAFETY: as the buffer within.
        unsafe impl<B: BufferMut> BufferMut for $name<B> {}
        // SAFETY: as the buffer within.
        unsafe impl<B: SpareCapacity> SpareCapacity for $name<B> {}
    };
}
pub(super) use local_buffer;
