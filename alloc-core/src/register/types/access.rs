//! Access rights.

use crate::os::Error;
use core::ops::BitOr;

/// A valid set of `ibv_access_flags`, in which remote write and atomic imply local write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Access(u32);

impl Access {
    pub const LOCAL_READ: Self = Self(0);
    pub const LOCAL_WRITE: Self = Self(1);
    pub const REMOTE_WRITE: Self = Self(2 | 1);
    pub const REMOTE_READ: Self = Self(4);
    pub const REMOTE_ATOMIC: Self = Self(8 | 1);
    pub const RELAXED_ORDERING: Self = Self(1 << 20);

    const REMOTE_CHANGE: u32 = 2 | 8;
    const REMOTE: u32 = Self::REMOTE_CHANGE | Self::REMOTE_READ.0;
    const KNOWN: u32 = Self::LOCAL_WRITE.0 | Self::REMOTE | Self::RELAXED_ORDERING.0;

    pub const fn from_bits(bits: u32) -> Result<Self, Error> {
        match bits & !Self::KNOWN {
            0 if bits & Self::REMOTE_CHANGE != 0 => Ok(Self(bits | Self::LOCAL_WRITE.0)),
            0 => Ok(Self(bits)),
            unknown => Err(Error::new(libc::EINVAL, "access has unknown bits, of value {}").with(unknown as usize)),
        }
    }

    #[inline(always)]
    pub const fn bits(self) -> u32 {
        self.0
    }

    pub const fn is_remote(self) -> bool {
        self.0 & Self::REMOTE != 0
    }

    /// The same set in five bits.
    pub(in crate::register) const fn packed(self) -> u16 {
        (self.0 & 0xf) as u16 | ((self.0 & Self::RELAXED_ORDERING.0 != 0) as u16) << 4
    }

    /// What a cached region is registered with. Local write is always among it, so that one region
    /// serves sends and receives, and a hit is one comparison.
    #[inline(always)]
    pub(in crate::register) const fn for_cache(self) -> Self {
        Self(self.0 | Self::LOCAL_WRITE.0)
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
