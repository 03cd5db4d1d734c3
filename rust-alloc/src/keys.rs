//! The names by which a device knows a region.

use crate::{Error, Result};
use rdmalloc_core::register;
use std::ffi::c_void;
use std::{fmt, ptr};

/// The keys of one region. They are valid while a lease on it is held. Those of an empty range are zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Keys(pub(crate) register::Keys);

impl Keys {
    /// The keys that a [`Backend`](crate::Backend) returns. rdmalloc fills in the region's range.
    #[must_use]
    pub const fn new(lkey: u32, rkey: u64) -> Self {
        Self(register::Keys { lkey, rkey, ..register::Keys::ZERO })
    }

    /// Adds a pointer of the backend's own, which rdmalloc only carries.
    #[must_use]
    pub const fn with_handle(self, handle: *mut c_void) -> Self {
        Self(register::Keys { handle, ..self.0 })
    }

    /// The local key.
    #[inline]
    #[must_use]
    pub const fn lkey(&self) -> u32 {
        self.0.lkey
    }

    /// The remote key. Those of verbs have 32 bits.
    #[inline]
    #[must_use]
    pub const fn rkey(&self) -> u64 {
        self.0.rkey
    }

    /// In an io_uring domain, the `buf_index` for a fixed read or write. An empty buffer has none; see
    /// [`checked_buffer_index`](Self::checked_buffer_index).
    #[inline]
    #[must_use]
    pub const fn buffer_index(&self) -> u16 {
        self.0.lkey as u16
    }

    /// As [`buffer_index`](Self::buffer_index), for a buffer that may be empty.
    ///
    /// # Errors
    /// EINVAL if it is. It then has no slot, and the kernel would fail even a transfer of no bytes with EFAULT.
    #[inline]
    pub fn checked_buffer_index(&self) -> Result<u16> {
        let cause = "an empty buffer has no slot in the ring; skip the transfer, or use an operation that is not fixed";
        if self.0.length == 0 { Err(Error::new(libc::EINVAL, cause)) } else { Ok(self.buffer_index()) }
    }

    /// The `ibv_mr`, or the backend's own pointer. It may be null.
    #[inline]
    #[must_use]
    pub const fn handle(&self) -> *mut c_void {
        self.0.handle
    }

    /// All that the region covers, which may be more than was asked.
    #[inline]
    #[must_use]
    pub const fn region(&self) -> *const [u8] {
        ptr::slice_from_raw_parts(self.0.addr.cast(), self.0.length)
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let register::Keys { lkey, rkey, handle, addr, length, .. } = &self.0;
        let mut out = out.debug_struct("Keys");
        out.field("lkey", lkey).field("rkey", rkey).field("handle", handle);
        out.field("address", addr).field("length", length).finish()
    }
}
