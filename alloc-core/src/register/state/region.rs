//! The record of one registration.

use super::adopted::Adoption;
use super::by_address::Standing;
use super::domain::Domain;
use super::idle::Queue;
use super::registry::{Locked, Registry};
use crate::os::meta::Slab;
use crate::os::pages::HUGE_PAGE;
use crate::os::{Extent, Isolated, pages};
use crate::register::hazard::{Gate, Hazard};
use crate::register::index::{Adapter, Interval};
use crate::register::types::{Access, Ends, Found, Hearing, Keys, Kind, OnFree};
use core::ffi::c_void;
use core::mem::offset_of;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use intrusive_collections::{LinkedList, LinkedListLink, intrusive_adapter};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// A spare record, in no index.
    #[default]
    Unused,
    Registering,
    /// It serves acquires.
    Active,
    /// Retired, and waiting for a call that may deregister it.
    Queued,
    /// Retired and leased. Each release queues it again.
    Parked,
    Deregistering,
    /// The backend or a hook has said "not yet", and progress asks again.
    Delayed,
    /// Deregistration failed, and waits for another try.
    Stranded,
    /// The parent's, in a forked child. It is in no index.
    Inherited,
}

/// All that changes in a region's life. The indexes and queues that it is in, and its share of the counters, follow
/// from this alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Life {
    pub kind: Kind,
    pub stage: Stage,
    /// It will serve no further acquire. This can happen while the backend registers it.
    pub is_retired: bool,
    /// It has been stranded, and counts as such even while it is queued for another try.
    pub has_failed: bool,
    pub hearing: Hearing,
    /// A block under it was freed since it last went to the back of the eviction queue.
    pub may_be_all_freed: bool,
    /// The default budget counts the whole huge pages that it touches.
    pub is_on_huge_pages: bool,
    /// Free pages wait for it to go.
    pub blocks_release: bool,
    pub pinned_bytes: usize,
    /// What it pins, or is charged for, beyond the pages of a counted lease, and what that is for a lease of one byte.
    pub slack: usize,
    pub most_slack: usize,
    /// It takes only the hits that ask for nearly all of it, so that shorter leases are counted.
    pub is_guarded: bool,
    /// Its leases that are in no thread's slot, and how many of those let their block be reused.
    pub counted_leases: usize,
    pub loose_leases: usize,
    /// When it joined its eviction queue, or once its gate is closed, the number of that closing.
    pub stamp: u64,
}

impl Life {
    /// What the kernel may charge for a region with this extent.
    pub fn charge(&self, extent: Extent) -> usize {
        if self.is_on_huge_pages { extent.round_out(HUGE_PAGE).len() } else { self.pinned_bytes }
    }

    pub(super) fn standing(&self) -> Option<Standing> {
        match self.stage {
            Stage::Unused | Stage::Inherited => None,
            _ if !self.is_retired => Some(Standing::InService),
            _ if self.loose_leases > 0 && self.kind.rules().on_free == OnFree::Revoke => Some(Standing::Lent),
            _ => Some(Standing::Retired),
        }
    }

    /// Whether, once it is retired, the backend mutex's holder has something to do for it.
    pub(super) fn needs_backend(&self) -> bool {
        self.counted_leases == 0 || self.hearing == Hearing::Owed
    }

    /// Whether an acquire may take it now.
    pub(super) fn is_serving(&self) -> bool {
        let found = self.kind.rules().found;
        self.stage == Stage::Active && (found.is_shared() || (found == Found::WhenUnleased && self.counted_leases == 0))
    }

    pub fn queue(&self) -> Option<Queue> {
        match self.stage {
            Stage::Active if self.counted_leases > 0 || self.kind.rules().ends == Ends::ByItsOwner => None,
            Stage::Active if self.may_be_all_freed => Some(Queue::Freed),
            Stage::Active => Some(Queue::Idle),
            Stage::Queued => Some(Queue::Retired),
            Stage::Delayed => Some(Queue::Delayed),
            Stage::Stranded => Some(Queue::Stranded),
            Stage::Unused | Stage::Registering | Stage::Parked | Stage::Deregistering | Stage::Inherited => None,
        }
    }
}

/// The first cache line has all that a hit reads. Those fields change only while the gate is closed
/// and there is no lease, so the gate orders them and the atomics are relaxed.
#[derive(Default)]
#[repr(C)]
pub struct Region {
    pub gate: Gate,
    domain: AtomicPtr<Domain>,
    access: AtomicU32,
    /// The same, or zero while it is guarded. So the comparison that a hit makes anyway turns it away.
    open_access: AtomicU32,
    pub(super) keys: Locked<Keys>,

    /// These four are under the registry's lock.
    by_address: Interval,
    serving: Interval,
    in_domain_queue: LinkedListLink,
    in_process_queue: LinkedListLink,
    pub(super) life: Locked<Life>,
    /// Written by releases if the domain has an idle time. Relaxed: a late value only expires it early.
    pub last_used: AtomicU64,
    /// The least that a hit must pin by itself. This and `open_access` change at any time: a late value only costs room.
    shortest_hit: AtomicUsize,
    /// The adopted range that it lies in, and the allocation that was there when it was made. The gate orders them too.
    adoption: AtomicPtr<Adoption>,
    identity: AtomicU64,
    is_plainly_adopted: AtomicBool,
    /// What the domain's hooks have attached. Relaxed: it is set before the region's first lease is handed out.
    data: AtomicPtr<c_void>,
}

// SAFETY: the only fields that are not `Sync` are the links, which are under the registry's lock.
unsafe impl Sync for Region {}

const _: () = assert!(offset_of!(Region, by_address) == 64);

pub struct ByAddress;
pub struct Serving;

// SAFETY: that is the field's offset, and only the registry's index of regions uses it.
unsafe impl Adapter for ByAddress {
    type Member = Region;
    const OFFSET: usize = offset_of!(Region, by_address);
}

// SAFETY: that is the field's offset, and only the region's domain uses it.
unsafe impl Adapter for Serving {
    type Member = Region;
    const OFFSET: usize = offset_of!(Region, serving);
}

intrusive_adapter!(pub InDomain = &'static Region: Region { in_domain_queue => LinkedListLink });
intrusive_adapter!(pub InProcess = &'static Region: Region { in_process_queue => LinkedListLink });

pub(super) type RegionList = LinkedList<InDomain>;

static RECORDS: Isolated<Slab<Region>> = Isolated(Slab::new());

/// A record that is not in use. It goes back when this is dropped.
pub struct Spare(&'static Region);

impl Spare {
    pub(super) fn into_region(self) -> &'static Region {
        core::mem::ManuallyDrop::new(self).0
    }

    /// # Safety
    /// The record came from [`Region::spare`], and nothing else uses it or will put it back.
    pub(super) unsafe fn from_region(region: &'static Region) -> Self {
        Self(region)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        // SAFETY: it came from the slab, and is this value's alone.
        unsafe { RECORDS.put(self.0) }
    }
}

impl Region {
    /// It may map, so no lock may be held.
    pub fn spare() -> Option<Spare> {
        RECORDS.take().map(Spare)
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
        self.by_address.extent()
    }

    pub fn life(&self, registry: &Registry) -> Life {
        *self.life.get(registry)
    }

    pub fn keys(&self, registry: &Registry) -> Keys {
        *self.keys.get(registry)
    }

    /// # Safety
    /// The region is registered, and the caller keeps it so: by a slot that its gate let in, or a pool's block.
    #[inline(always)]
    pub unsafe fn keys_unlocked(&self) -> Keys {
        // SAFETY: the keys were written before the gate opened, and stay until the record is reused.
        unsafe { self.keys.get_unlocked() }
    }

    /// `None` for a foreign region.
    pub fn domain(&self) -> Option<&'static Domain> {
        // SAFETY: null or a domain, which lives for good.
        unsafe { self.domain.load(Relaxed).as_ref() }
    }

    pub(super) fn set_domain(&self, domain: Option<&'static Domain>) {
        self.domain.store(domain.map_or(ptr::null_mut(), |domain| ptr::from_ref(domain).cast_mut()), Relaxed);
    }

    #[inline(always)]
    pub fn belongs_to(&self, domain: &Domain) -> bool {
        ptr::eq(self.domain.load(Relaxed), domain)
    }

    #[inline]
    pub fn data(&self) -> *mut c_void {
        self.data.load(Relaxed)
    }

    pub fn set_data(&self, data: *mut c_void) {
        self.data.store(data, Relaxed);
    }

    #[inline]
    pub fn adoption(&self) -> Option<&'static Adoption> {
        // SAFETY: null or a record, which lives for good.
        unsafe { self.adoption.load(Relaxed).as_ref() }
    }

    #[inline]
    pub fn identity(&self) -> u64 {
        self.identity.load(Relaxed)
    }

    /// Whether it caches an adopted range for any request that it contains, with no identity to check.
    #[inline(always)]
    pub fn is_plainly_adopted(&self) -> bool {
        self.is_plainly_adopted.load(Relaxed)
    }

    pub(super) fn set_adoption(&self, registry: &Registry, kind: Kind, extent: Extent, identity: u64) {
        let adoption = Adoption::around(registry, extent);
        let is_plain = |adoption: &Adoption| kind == Kind::Adopted && adoption.options(registry).identity.is_none();
        self.is_plainly_adopted.store(adoption.is_some_and(is_plain), Relaxed);
        self.adoption.store(adoption.map_or(ptr::null_mut(), |adoption| ptr::from_ref(adoption).cast_mut()), Relaxed);
        self.identity.store(identity, Relaxed);
    }

    #[inline]
    pub fn access(&self) -> Access {
        Access::from_bits(self.access.load(Relaxed)).unwrap_or_default()
    }

    pub(super) fn set_access(&self, access: Access) {
        self.access.store(access.bits(), Relaxed);
    }

    /// Whether a cached region has exactly these rights, local write aside. Unknown bits never match.
    #[inline(always)]
    pub fn grants(&self, access_bits: u32) -> bool {
        self.access.load(Relaxed) == access_bits | Access::LOCAL_WRITE.bits()
    }

    /// The same, and whether it takes a hit of any length.
    #[inline(always)]
    pub fn grants_openly(&self, access_bits: u32) -> bool {
        self.open_access.load(Relaxed) == access_bits | Access::LOCAL_WRITE.bits()
    }

    /// Whether a request is long enough for a lease that is not counted.
    #[inline]
    pub fn takes_hit(&self, range: Extent) -> bool {
        let shortest = self.shortest_hit.load(Relaxed);
        shortest == 0 || (self.extent().contains(range) && range.round_out(pages::size()).len() >= shortest)
    }

    /// Has hits follow `is_guarded`.
    pub(super) fn post_guard(&self, life: &Life) {
        let charge = life.charge(self.extent());
        self.shortest_hit.store(if life.is_guarded { charge - charge / 8 } else { 0 }, Relaxed);
        self.open_access.store(if life.is_guarded { 0 } else { self.access.load(Relaxed) }, Relaxed);
    }

    /// Whether a slot holds a lease on it, rather than a hit that is about to fail.
    pub(super) fn is_leased_by(&'static self, hazard: &Hazard) -> bool {
        hazard.region == self.address() && self.extent().contains(hazard.range)
    }
}
