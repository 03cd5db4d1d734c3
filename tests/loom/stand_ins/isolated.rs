//! Statics that start each execution as they started the process.

#[repr(C, align(65536))]
pub struct Isolated<T>(pub T);

impl<T> core::ops::Deref for Isolated<T> {
    type Target = T;

    fn deref(&self) -> &T {
        crate::execution::restore_afterwards(core::ptr::from_ref(self).expose_provenance(), size_of::<T>());
        &self.0
    }
}
