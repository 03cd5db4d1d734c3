//! The kinds of region, and the one table of what each allows. Code elsewhere asks the table, and names a kind only
//! to make a region of it.

use super::RegionState;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// One small block, under `revoke` or with remote rights; or one block of a pool, with other rights.
    SmallBlock,
    /// All or part of one large block, under `revoke`.
    LargeBlock,
    /// Only the bytes that were asked, for one lease at a time.
    Exact,
    /// Large blocks, and free memory that only they may reuse, under `keep`.
    KeptLarge,
    /// Any heap memory around small blocks, for local access under `keep`.
    KeptSmall,
    /// A pool's chunk.
    Pool,
    /// The executable's data.
    Static,
    /// All or part of an adopted range.
    Adopted,
    /// Part of a mapping of the program's, until the notifier hears of a change there.
    Watched,
    /// Some addresses, for local access with on-demand paging.
    OnDemand,
    /// All addresses, for the same.
    Implicit,
    /// Memory that is not known to be stable.
    #[default]
    Transient,
    /// Whole pages for local access, for as long as any lease has them, where regions must not overlap.
    Shared,
    /// Other code's registration.
    Foreign,
}

/// One row of the table.
#[derive(Clone, Copy)]
pub struct Rules {
    pub found: Found,
    pub trust: Trust,
    pub on_free: OnFree,
    pub ends: Ends,
    /// Whether the pages under it must stay where they are.
    pub pins: bool,
    /// What a walk calls it while it is in service.
    pub shown_as: RegionState,
}

/// How a later acquire finds the region. The last four take no lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Found {
    Never,
    /// Under the lock, by an exact request, while it has no lease.
    WhenUnleased,
    UnderLock,
    /// Through the slice index. Every block under the region is large and held, or it lies outside the heap, so a hit
    /// need not look at the span.
    BySlice,
    ByHash,
    /// Through the pool's block that the address lies in.
    ByChunk,
    /// As the domain's last resort, for any address.
    ByDomain,
}

/// The memory for which the region's key is known to be right.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// Memory whose pages we control, or that never changes.
    Stable,
    /// The adopted range that it was made in, which its owner vouches for.
    Owned,
    /// Memory that the notifier has just vouched for. The region may have outlived its mapping, with the news yet to
    /// come, and the heap may have that address by now.
    Vouched,
    /// Any memory, since the device follows the page tables.
    Anywhere,
}

/// What the region means for a block that is freed under it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFree {
    /// The region is retired, and the block waits until it is gone.
    Revoke,
    /// The region stays, and the memory is reused only for large blocks.
    KeepForLargeBlocks,
    /// The region stays, and the memory is reused for anything.
    Keep,
    /// A pool reuses its own blocks. The heap gets the memory back only once the region is gone.
    ReuseInPool,
    /// Only the region's owner can end it (guarantee 8).
    AskOwner,
    Nothing,
}

/// What ends the region, apart from `free`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ends {
    /// Eviction, expiry, flush, invalidation, or the release of its pages.
    WhenEvicted,
    WithItsLease,
    /// Only the pool or the other code that made it.
    ByItsOwner,
}

impl Kind {
    pub const COUNT: usize = Kind::Foreign as usize + 1;

    pub const ALL: [Kind; Kind::COUNT] = {
        use Kind::*;
        [
            SmallBlock, LargeBlock, Exact, KeptLarge, KeptSmall, Pool, Static, Adopted, Watched, OnDemand, Implicit,
            Transient, Shared, Foreign,
        ]
    };

    #[rustfmt::skip]
    pub const fn rules(self) -> Rules {
        use {Ends::*, Found::*, OnFree::*, RegionState as Shown, Trust::*};
        let (found, trust, on_free, ends, pins, shown_as) = match self {
            Kind::SmallBlock => (ByHash,       Stable,   Revoke,             WhenEvicted,  true,  Shown::Cached),
            Kind::LargeBlock => (BySlice,      Stable,   Revoke,             WhenEvicted,  true,  Shown::Cached),
            Kind::Exact      => (WhenUnleased, Stable,   Revoke,             WhenEvicted,  true,  Shown::Cached),
            Kind::KeptLarge  => (BySlice,      Stable,   KeepForLargeBlocks, WhenEvicted,  true,  Shown::Cached),
            Kind::KeptSmall  => (ByHash,       Stable,   Keep,               WhenEvicted,  true,  Shown::Cached),
            Kind::Pool       => (ByChunk,      Stable,   ReuseInPool,        ByItsOwner,   true,  Shown::Pool),
            Kind::Static     => (ByHash,       Stable,   Nothing,            WhenEvicted,  true,  Shown::Cached),
            Kind::Adopted    => (BySlice,      Owned,    Nothing,            WhenEvicted,  true,  Shown::Cached),
            Kind::Watched    => (UnderLock,    Vouched,  Nothing,            WhenEvicted,  true,  Shown::Cached),
            Kind::OnDemand   => (ByHash,       Anywhere, Nothing,            WhenEvicted,  false, Shown::Cached),
            Kind::Implicit   => (ByDomain,     Anywhere, Nothing,            WhenEvicted,  false, Shown::Cached),
            Kind::Transient  => (Never,        Stable,   Revoke,             WithItsLease, true,  Shown::Uncached),
            Kind::Shared     => (UnderLock,    Stable,   Keep,               WithItsLease, true,  Shown::Uncached),
            Kind::Foreign    => (Never,        Stable,   AskOwner,           ByItsOwner,   true,  Shown::Foreign),
        };
        Rules { found, trust, on_free, ends, pins, shown_as }
    }
}

const _: () = {
    let mut index = 0;
    while index < Kind::COUNT {
        assert!(Kind::ALL[index] as usize == index);
        index += 1;
    }
};

impl Found {
    /// Whether any number of leases may have the region at once.
    pub const fn is_shared(self) -> bool {
        match self {
            Found::Never | Found::WhenUnleased => false,
            Found::UnderLock | Found::BySlice | Found::ByHash | Found::ByChunk | Found::ByDomain => true,
        }
    }

    pub const fn opens_gate(self) -> bool {
        self.is_shared() && !matches!(self, Found::UnderLock)
    }
}

/// A set of kinds, with a bit for each.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Kinds(pub u64);

/// The set of the kinds whose [`Rules`] meet a condition, worked out at compile time.
macro_rules! kinds_where {
    ($rules:ident => $condition:expr) => {
        const {
            use $crate::register::types::{Kind, Kinds};
            let (mut bits, mut index) = (0, 0);
            while index < Kind::COUNT {
                let $rules = Kind::ALL[index].rules();
                bits |= ($condition as u64) << index;
                index += 1;
            }
            Kinds(bits)
        }
    };
}
pub(crate) use kinds_where;

impl Kinds {
    pub const ALL: Self = Self((1 << Kind::COUNT) - 1);
    pub const FOREIGN: Self = kinds_where!(rules => matches!(rules.on_free, OnFree::AskOwner));
    /// Those that we may take out of service whenever we like.
    pub const RETIRABLE: Self = kinds_where!(rules => !matches!(rules.ends, Ends::ByItsOwner));
    pub const REVOKED_BY_FREE: Self = kinds_where!(rules => matches!(rules.on_free, OnFree::Revoke));
    pub const POOLS: Self = kinds_where!(rules => matches!(rules.found, Found::ByChunk));
    pub const PINNING: Self = kinds_where!(rules => rules.pins);
    /// Our regions that belong to some range of memory, as the one over all addresses does not.
    pub const OWN_BOUNDED: Self =
        kinds_where!(rules => !matches!(rules.on_free, OnFree::AskOwner) && !matches!(rules.found, Found::ByDomain));

    pub const fn only(kind: Kind) -> Self {
        Self(1 << kind as usize)
    }

    pub const fn has(self, kind: Kind) -> bool {
        self.0 & Self::only(kind).0 != 0
    }

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub const fn except(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = Kind> {
        crate::os::set_bits(self.0).map(|index| Kind::ALL[index])
    }
}
