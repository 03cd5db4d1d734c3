//! Verbs in the types of [`rdma_sys`].

use crate::{Access, Domain, Error, Keys, Options, Result};
use rdma_sys::{ibv_access_flags, ibv_context, ibv_mr, ibv_pd, ibv_sge};
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

pub use rdma_sys;

/// An `ibv_pd` that is deallocated when this is dropped, which a [`Domain`] delays until it is closed.
#[derive(Debug)]
pub struct ProtectionDomain(NonNull<ibv_pd>);

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for ProtectionDomain {}
// SAFETY: as above.
unsafe impl Sync for ProtectionDomain {}

impl ProtectionDomain {
    /// Allocates one.
    ///
    /// # Errors
    /// Those of `ibv_alloc_pd`.
    ///
    /// # Safety
    /// The context is open, and stays so until this is dropped. [`Arc::into_inner`] tells when it can be.
    pub unsafe fn new(context: NonNull<ibv_context>) -> io::Result<Self> {
        // SAFETY: the caller's promise.
        NonNull::new(unsafe { rdma_sys::ibv_alloc_pd(context.as_ptr()) }).map(Self).ok_or_else(io::Error::last_os_error)
    }

    /// Takes one over.
    ///
    /// # Safety
    /// Nothing else deallocates it, and its context stays open until this is dropped.
    #[must_use]
    pub unsafe fn from_raw(pd: NonNull<ibv_pd>) -> Self {
        Self(pd)
    }

    /// For making queue pairs and the like, which you destroy before this is dropped.
    #[must_use]
    pub fn as_ptr(&self) -> *mut ibv_pd {
        self.0.as_ptr()
    }
}

impl Drop for ProtectionDomain {
    fn drop(&mut self) {
        // SAFETY: this owns it. If anything still uses it, the call fails and changes nothing.
        unsafe { rdma_sys::ibv_dealloc_pd(self.as_ptr()) };
    }
}

/// With the `rdma-sys` feature.
impl Domain {
    /// Opens a domain over a protection domain, which it keeps until it is closed.
    ///
    /// # Errors
    /// The device cannot be queried, or lacks an option.
    pub fn verbs(pd: Arc<ProtectionDomain>, options: Options) -> Result<Self> {
        // SAFETY: the owner keeps the PD, and its maker promised to keep the context.
        unsafe { Self::verbs_raw(pd.as_ptr().cast(), pd, options) }
    }
}

/// With the `rdma-sys` feature.
impl Keys {
    /// The scatter-gather entry for memory under these keys. Leave that of no bytes out of your list:
    /// some devices read a length of zero as 2 GiB.
    ///
    /// # Errors
    /// EINVAL if the region does not cover the memory, EMSGSIZE if its length does not fit 32 bits.
    #[inline]
    pub fn sge<T>(&self, memory: *const [T]) -> Result<ibv_sge> {
        let (region, size) = (self.region(), memory.len().saturating_mul(size_of::<T>()));
        let room = region.len().checked_sub(memory.addr().wrapping_sub(region.addr()));
        if size > room.unwrap_or(0) {
            return Err(Error::new(libc::EINVAL, "the memory is not all under these keys"));
        }
        let too_long = |_| Error::new(libc::EMSGSIZE, "a scatter-gather entry holds less than 4 GiB");
        Ok(ibv_sge {
            addr: memory.expose_provenance() as u64,
            length: size.try_into().map_err(too_long)?,
            lkey: self.lkey(),
        })
    }

    /// In a verbs domain, the region, which is rdmalloc's to deregister. It is null for an empty range.
    #[inline]
    #[must_use]
    pub fn mr(&self) -> *mut ibv_mr {
        self.handle().cast()
    }
}

impl From<Access> for ibv_access_flags {
    fn from(access: Access) -> Self {
        Self(access.to_core().map_or(access.bits(), |implied| implied.bits()))
    }
}

impl TryFrom<ibv_access_flags> for Access {
    type Error = Error;

    fn try_from(flags: ibv_access_flags) -> Result<Self> {
        Self::from_bits_retain(flags.0).to_core().map(Self::from_core)
    }
}
