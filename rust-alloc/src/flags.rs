//! Access rights, and ways to acquire.

use crate::{Error, Result};
use rdmalloc_core::register;

bitflags::bitflags! {
    /// What a device may do with memory. The bits are those of `ibv_access_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
    pub struct Access: u32 {
        /// The local device may write it: a receive, an RDMA READ, a read from a file.
        const LOCAL_WRITE = 1;
        /// A peer may write it. This implies `LOCAL_WRITE`.
        const REMOTE_WRITE = 2;
        /// A peer may read it.
        const REMOTE_READ = 4;
        /// A peer may use atomic operations on it. This implies `LOCAL_WRITE`.
        const REMOTE_ATOMIC = 8;
        /// The device may reorder its writes to it.
        const RELAXED_ORDERING = 1 << 20;
    }

    /// How to acquire a lease. The empty set is the usual way.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
    pub struct Mode: u32 {
        /// A key for only these bytes, which no other lease shares meanwhile. It follows
        /// [`Reuse::Revoke`](crate::Reuse::Revoke) under either policy.
        const EXACT = 1;
        /// A hit, or an error of the kind `WouldBlock`. It never calls or waits for the backend.
        const TRY = 2;
        /// A region with more rights may serve, so the key may open more to a peer than was asked. A miss registers
        /// what was asked. [`Access::RELAXED_ORDERING`] is no right, and must still match.
        const AT_LEAST = 8;
    }
}

impl Access {
    /// The local device may read it, which every lease allows.
    pub const LOCAL_READ: Self = Self::empty();

    pub(crate) fn from_core(access: register::Access) -> Self {
        Self::from_bits_retain(access.bits())
    }

    pub(crate) fn to_core(self) -> Result<register::Access> {
        register::Access::from_bits(self.bits()).map_err(Error::from_core)
    }
}

impl Mode {
    /// The core takes [`AT_LEAST`](Self::AT_LEAST) with the rights.
    pub(crate) fn to_core(self, access: Access) -> Result<(register::Access, register::Mode)> {
        let access = access.to_core()?;
        if Self::from_bits(self.bits()).is_none() {
            return Err(Error::new(libc::EINVAL, "the mode has unknown bits"));
        }
        let mode =
            register::Mode { exact: self.contains(Self::EXACT), hit_only: self.contains(Self::TRY), loose: false };
        Ok((if self.contains(Self::AT_LEAST) { access.or_more() } else { access }, mode))
    }
}
