//! Access rights.

use crate::os::Error;
use core::ops::BitOr;

/// A valid set of `ibv_access_flags`, in which remote write and atomic imply local write. In a request it may be a
/// [lower bound](Self::or_more).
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
    const OR_MORE: u32 = 1 << 31;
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
        self.0 & !Self::OR_MORE
    }

    /// For a request that a region with further rights may serve. Relaxed ordering is no right, and still has to match.
    pub const fn or_more(self) -> Self {
        Self(self.0 | Self::OR_MORE)
    }

    /// The rights alone.
    pub(in crate::register) const fn exactly(self) -> Self {
        Self(self.bits())
    }

    /// Whether a cached region with these rights serves a request for `self`.
    #[inline]
    pub(in crate::register) const fn is_met_by(self, granted: Self) -> bool {
        let may_exceed = if self.0 & Self::OR_MORE != 0 { Self::REMOTE } else { 0 };
        granted.0 & (self.0 | !may_exceed) == self.for_cache().0
    }

    /// Whether any region with these rights, cached or not, can do all that `asked` names, and orders its writes alike.
    pub(in crate::register) const fn includes(self, asked: Self) -> bool {
        self.0 & (asked.0 | Self::RELAXED_ORDERING.0) == asked.bits()
    }

    /// Every set of rights that [meets](Self::is_met_by) it, the very one first.
    pub(in crate::register) fn met_by(self) -> impl Iterator<Item = Self> {
        let (least, mut further) = (self.for_cache().0, Some(0));
        let optional = if self.0 & Self::OR_MORE != 0 { Self::REMOTE & !least } else { 0 };
        core::iter::from_fn(move || {
            let subset: u32 = further?;
            // Counts up through the subsets of the optional bits.
            further = (subset != optional).then(|| subset.wrapping_sub(optional) & optional);
            Some(Self(least | subset))
        })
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
        Self(self.bits() | Self::LOCAL_WRITE.0)
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
