//! The registrations.

use crate::{Access, Domain, DomainId};
use rdmalloc_core::register;
use std::ops::Range;

/// What a region is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum RegionState {
    /// It serves acquires.
    Cached,
    /// It ends with its lease.
    Uncached,
    /// It is a pool's.
    Pool,
    /// It waits for deregistration.
    Waiting,
    /// Deregistration failed, so its pages are kept.
    Stranded,
    /// Other code made it.
    Foreign,
}

/// One registration, as it was when it was looked at.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Region {
    /// Its domain; `None` if it is foreign.
    pub domain: Option<DomainId>,
    /// Its addresses.
    pub range: Range<usize>,
    /// Its local key.
    pub lkey: u32,
    /// Its remote key.
    pub rkey: u64,
    /// Its rights.
    pub access: Access,
    /// What it is doing.
    pub state: RegionState,
    /// How many leases it has.
    pub leases: usize,
}

impl Region {
    fn from_core(region: register::RegionInfo) -> Self {
        let register::Keys { lkey, rkey, addr, length, .. } = region.keys;
        Self {
            domain: region.domain.map(DomainId::of),
            range: addr.addr()..addr.addr() + length,
            lkey,
            rkey,
            access: Access::from_core(region.access),
            state: match region.state {
                register::RegionState::Cached => RegionState::Cached,
                register::RegionState::Uncached => RegionState::Uncached,
                register::RegionState::Pool => RegionState::Pool,
                register::RegionState::Waiting => RegionState::Waiting,
                register::RegionState::Stranded => RegionState::Stranded,
                register::RegionState::Foreign => RegionState::Foreign,
            },
            leases: region.leases,
        }
    }
}

/// Every region, foreign ones too. No lock is held between steps, so what changes meanwhile may be missed.
pub fn regions() -> impl Iterator<Item = Region> {
    register::regions(None).map(Region::from_core)
}

impl Domain {
    /// This domain's share of [`inspect::regions`](regions).
    pub fn regions(&self) -> impl Iterator<Item = Region> {
        register::regions(Some(self.core())).map(Region::from_core)
    }
}
