//! io_uring's fixed buffers.

use super::{Domain, Options};
use crate::{Error, Result};
use rdmalloc_core::backend::io_uring;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

/// io_uring.
impl Domain {
    /// Opens a domain over a ring. It makes the ring's buffer table, and removes it when it closes.
    ///
    /// A region is one slot, named by [`Keys::buffer_index`](crate::Keys::buffer_index). The domain has
    /// its own descriptor, so the ring may be dropped first. The `io-uring` crate's ring is `AsFd` with
    /// its `io_safety` feature.
    ///
    /// A ring takes no read-only memory, such as a literal (EFAULT), and cannot expose a buffer (EOPNOTSUPP).
    ///
    /// A `SINGLE_ISSUER` ring needs no option. Other threads may hit and drop, which leaves the deregistration to the
    /// ring's own thread: to its next miss or [`progress`](Self::progress). A miss of theirs fails with EEXIST.
    ///
    /// # Errors
    /// The descriptor is not a ring, the ring has a table already, or the kernel is older than 5.19.
    pub fn io_uring(ring: impl AsFd, options: Options) -> Result<Self> {
        Self::over_ring(ring.as_fd(), 0..0, options)
    }

    /// As [`io_uring`](Self::io_uring), over some slots of a table that you or your runtime made. Nothing
    /// else should change those slots until the domain is closed, or transfers through them fail.
    ///
    /// # Errors
    /// The range is empty, the descriptor is not a ring, or its table lacks those slots.
    pub fn io_uring_slots(ring: impl AsFd, slots: Range<u16>, options: Options) -> Result<Self> {
        if slots.is_empty() {
            return Err(Error::new(libc::EINVAL, "the range of slots is empty"));
        }
        Self::over_ring(ring.as_fd(), slots, options)
    }

    /// As [`io_uring`](Self::io_uring), with no descriptor of its own. It is for a runtime that counts on closing its
    /// descriptor to end the ring's operations.
    ///
    /// # Errors
    /// As for `io_uring`.
    ///
    /// # Safety
    /// The descriptor is the ring's whenever the domain calls its backend: until it has closed, or if it
    /// [defers](Options::defer), during every call that names it, its drop included.
    pub unsafe fn io_uring_raw(ring: RawFd, options: Options) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::over_descriptor(ring, 0..0, options, ()) }
    }

    fn over_ring(ring: BorrowedFd<'_>, slots: Range<u16>, options: Options) -> Result<Self> {
        let ring = ring.try_clone_to_owned().map_err(|error| {
            let errno = error.raw_os_error().unwrap_or(libc::EBADF);
            Error::composed(errno, format!("the ring's descriptor cannot be duplicated: {error}"))
        })?;
        // SAFETY: the domain owns the descriptor.
        unsafe { Self::over_descriptor(ring.as_raw_fd(), slots, options, ring) }
    }

    /// # Safety
    /// The descriptor is the ring's whenever the domain calls its backend.
    unsafe fn over_descriptor(
        ring: RawFd,
        slots: Range<u16>,
        options: Options,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        let (first, count) = (slots.start.into(), (slots.end - slots.start).into());
        // SAFETY: the caller's promise. If other code changes a slot, no memory is at risk:
        // the kernel checks every transfer against the range that the slot then has.
        let opened = unsafe { io_uring::open(ring, first, count, &options.to_core()?) };
        let mut domain = Self::adopt(opened, owner)?;
        domain.is_ring = true;
        Ok(domain)
    }

    /// Refuses to expose a buffer through a ring, whose backend ignores rights and would give a key of zero.
    #[inline]
    pub(crate) fn check_has_peers(&self) -> Result<()> {
        let cause = "an io_uring domain has no remote keys, so it cannot expose a buffer; use register";
        if self.is_ring { Err(Error::new(libc::EOPNOTSUPP, cause)) } else { Ok(()) }
    }
}
