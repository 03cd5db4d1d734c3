//! One registration.

use super::gate::Gate;
use super::intervals::{Interval, Member};
use super::registry::{Locked, Registry};
use super::slot::Claim;
use super::{Access, Domain, Keys};
use crate::os::Extent;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use intrusive_collections::{LinkedList, LinkedListLink, intrusive_adapter};

/// What a region covers, and so what its memory's `free` does to it.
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
    /// A pool's chunk. Only its pool retires it, so it is in no eviction queue.
    Pool,
    /// The executable's data.
    Static,
    /// Part of a mapping of the program's, until the notifier hears of a change there.
    Watched,
    /// Any addresses, for local access on demand. It holds no pages, so nothing waits for it.
    OnDemand,
    /// Memory that is not known to be stable. It ends with its lease.
    #[default]
    Transient,
    /// Other code's registration.
    Foreign,
}

impl Kind {
    /// Whether it must be gone before a block under it is reused.
    pub fn is_revoked_by_free(self) -> bool {
        matches!(self, Kind::SmallBlock | Kind::LargeBlock | Kind::Exact | Kind::Transient)
    }

    /// Whether any number of leases may have it at once.
    pub fn is_shared(self) -> bool {
        !matches!(self, Kind::Exact | Kind::Transient)
    }

    /// Whether its gate opens. A watched one may be stale until the notifier has caught up.
    pub fn takes_unlocked_hits(self) -> bool {
        self.is_shared() && self != Kind::Watched
    }

    /// Whether every block under it is large and held, so that a hit need not look at the span.
    pub fn takes_hints(self) -> bool {
        matches!(self, Kind::LargeBlock | Kind::KeptLarge)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// A spare record, in no index.
    #[default]
    Unused,
    Registering,
    /// It serves acquires. With no counted lease it is in its domain's eviction queue.
    Active,
    /// Retired, and in its domain's queue for deregistration.
    Queued,
    /// Retired and leased. Each release queues it again.
    Parked,
    Deregistering,
    /// Deregistration failed. It is in its domain's queue for another try.
    Stranded,
    /// The parent's, in a forked child. It is in no index.
    Inherited,
}

/// The first cache line has all that a hit reads. Those fields change only while the gate is closed
/// and there is no lease, so the gate orders them and the atomics are relaxed.
#[derive(Default)]
#[repr(C)]
pub struct Region {
    pub gate: Gate,
    domain: AtomicPtr<Domain>,
    access: AtomicU32,
    pub keys: Locked<Keys>,

    interval: Interval,
    /// Under the registry's lock.
    queue: LinkedListLink,
    pub kind: Locked<Kind>,
    pub stage: Locked<Stage>,
    /// Whether the default budget counts it, which it does until the region is retired.
    pub is_charged: Locked<bool>,
    pub is_on_huge_pages: Locked<bool>,
    pub pinned_bytes: Locked<usize>,
    /// Whether free pages wait for it to go.
    pub blocks_release: Locked<bool>,
    /// Its leases that are in no thread's slot, and how many of those let their block be reused.
    pub counted_leases: Locked<usize>,
    pub loose_leases: Locked<usize>,
    /// While active, when it joined the eviction queue. Once retired, the registry's count of retirements.
    pub stamp: Locked<u64>,
    /// Written by releases if the domain has an idle time. Relaxed: a late value only expires it early.
    pub last_used: AtomicU64,
}

// SAFETY: the one field that is not `Sync` is the link, which is under the registry's lock.
unsafe impl Sync for Region {}

// SAFETY: that is the field's offset.
unsafe impl Member for Region {
    const OFFSET: usize = core::mem::offset_of!(Region, interval);
}

const _: () = assert!(Region::OFFSET == 64);

intrusive_adapter!(pub QueueAdapter = &'static Region: Region { queue => LinkedListLink });

pub type RegionQueue = LinkedList<QueueAdapter>;

impl Region {
    /// Begins a new life.
    pub fn reset(&self, registry: &Registry, domain: Option<&'static Domain>, kind: Kind, access: Access) {
        debug_assert!(self.stage.get(registry) == Stage::Unused && self.counted_leases.get(registry) == 0);
        self.gate.reset();
        self.domain.store(domain.map_or(ptr::null_mut(), |domain| ptr::from_ref(domain).cast_mut()), Relaxed);
        self.set_access(registry, access);
        self.kind.set(registry, kind);
        self.blocks_release.set(registry, false);
    }

    /// # Safety
    /// The address is that of a region's record, from [`address`](Self::address).
    #[inline(always)]
    pub unsafe fn at(address: usize) -> &'static Region {
        // SAFETY: records live for good.
        unsafe { &*ptr::with_exposed_provenance(address) }
    }

    #[inline(always)]
    pub fn address(&'static self) -> usize {
        ptr::from_ref(self).expose_provenance()
    }

    pub fn extent(&self) -> Extent {
        self.interval.extent()
    }

    /// `None` for a foreign region.
    pub fn domain(&self) -> Option<&'static Domain> {
        // SAFETY: null or a domain, which lives for good.
        unsafe { self.domain.load(Relaxed).as_ref() }
    }

    #[inline(always)]
    pub fn belongs_to(&self, domain: &Domain) -> bool {
        ptr::eq(self.domain.load(Relaxed), domain)
    }

    pub fn access(&self) -> Access {
        Access::from_bits(self.access.load(Relaxed)).unwrap_or_default()
    }

    pub fn set_access(&self, _: &Registry, access: Access) {
        self.access.store(access.bits(), Relaxed);
    }

    /// Whether a cached region has exactly these rights, local write aside. Unknown bits never match.
    #[inline(always)]
    pub fn grants(&self, access_bits: u32) -> bool {
        self.access.load(Relaxed) == access_bits | Access::LOCAL_WRITE.bits()
    }

    /// Whether it is the on-demand region over all addresses.
    pub fn is_implicit(&self) -> bool {
        self.extent() == Extent::ALL
    }

    pub fn is_of_open_pool(&self, registry: &Registry) -> bool {
        self.kind.get(registry) == Kind::Pool && self.is_charged.get(registry)
    }

    /// Whether a slot holds a lease on it, rather than a hit that is about to fail.
    pub fn is_claimed_by(&'static self, claim: &Claim) -> bool {
        claim.region == self.address() && self.extent().contains(claim.range)
    }
}
