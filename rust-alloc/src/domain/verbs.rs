//! Verbs, through any binding.

use super::{Domain, Options};
use crate::{Error, Result};
use rdmalloc_core::backend::verbs;
use std::ffi::c_void;
use std::ptr::NonNull;

/// Verbs.
impl Domain {
    /// Opens a domain over a protection domain of any binding, loading `libibverbs.so.1` to call it.
    ///
    /// `owner` is whatever keeps the PD alive, such as an `Arc` of the binding's own type, or `()`. It
    /// is dropped once the domain is closed, on whichever thread closes it.
    ///
    /// # Errors
    /// The PD is null, libibverbs cannot be loaded, or the device lacks an option.
    ///
    /// # Safety
    /// `pd` is null, or an `ibv_pd` of the process's `libibverbs.so.1` that stays allocated, with its
    /// context open, until `owner` is dropped.
    pub unsafe fn verbs_raw(pd: *mut c_void, owner: impl Send + 'static, options: Options) -> Result<Self> {
        let pd = NonNull::new(pd).ok_or_else(|| Error::new(libc::EINVAL, "the protection domain is null"))?;
        // SAFETY: the caller's promise, and the domain keeps the owner.
        Self::adopt(unsafe { verbs::open(pd.cast(), &options.to_core()?) }, owner)
    }
}
