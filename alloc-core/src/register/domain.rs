//! A domain: one place to register with, its options and its books.

use super::hints::{Hint, Hints};
use super::memo::Memo;
use super::region::{QueueAdapter, RegionQueue};
use super::registry::{self, Locked, Registry, SHARED};
use super::{Device, DomainStats, Estate, Pinning, budget, fork, notifier};
use crate::os::settings::{IDLE, MAX_BYTES, MAX_REGIONS, REUSE, Setting};
use crate::os::sync::{AtomicBool, AtomicU32};
use crate::os::{Error, Turn, TurnGuard, barrier, image, meta};
use crate::span::background;
use core::alloc::Layout;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// An idle time that has regions deregistered as soon as they are released.
pub const AT_RELEASE: u64 = 1;
pub const UNTIL_EVICTED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    Revoke,
    Keep,
}

/// `rdmalloc_options.flags`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub defer: bool,
    pub background: bool,
    pub notifier: bool,
    pub on_demand: bool,
}

/// What may change while a domain is open. Zero is the default, and the largest value no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_bytes: usize,
    pub max_regions: usize,
    pub idle_ns: u64,
}

impl Limits {
    fn or_setting(option: usize, setting: &Setting) -> Option<usize> {
        [Some(option), setting.chosen()].into_iter().flatten().find(|&limit| limit != 0)
    }

    /// The budgets that the user set, which are hard.
    pub(super) fn hard_bytes(&self) -> Option<usize> {
        Self::or_setting(self.max_bytes, &MAX_BYTES)
    }

    pub(super) fn hard_regions(&self) -> Option<usize> {
        Self::or_setting(self.max_regions, &MAX_REGIONS)
    }

    pub(super) fn idle(&self) -> u64 {
        if self.idle_ns == 0 { IDLE.get().max(AT_RELEASE) } else { self.idle_ns }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// `None` follows `RDMALLOC_REUSE`.
    pub reuse: Option<Reuse>,
    pub flags: Flags,
    pub limits: Limits,
    /// Zero leaves it to the device.
    pub max_region_length: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Status {
    Closed,
    Open,
    /// The parent's, in a forked child.
    Inherited,
}

/// What is fixed while a domain is open.
#[derive(Clone, Copy)]
pub(super) struct Setup {
    pub device: Device,
    pub reuse: Reuse,
    pub flags: Flags,
    /// Whether its charges count whole huge pages.
    pub charges_huge_pages: bool,
}

pub(super) struct Book {
    /// Active regions with no counted lease, the next to be evicted first.
    pub evictable: RegionQueue,
    pub queued: RegionQueue,
    pub stranded: RegionQueue,
    pub stats: DomainStats,
    /// The regions that are not retired, and their bytes.
    pub active_regions: usize,
    pub active_bytes: usize,
    pub kept_small_bytes: usize,
    pub counted_leases: usize,
    pub estate: Option<Estate>,
}

/// Threads beyond this many share counters, and may lose a count.
const HIT_COUNTERS: usize = 1024;

#[repr(align(64))]
struct HitCounter(AtomicU64);

/// Where a thread's hit counter lies among a domain's, worked out once.
#[derive(Clone, Copy, Default)]
pub struct CounterOffset(usize);

impl CounterOffset {
    pub fn of(thread_index: usize) -> Self {
        Self(thread_index % HIT_COUNTERS * size_of::<HitCounter>())
    }
}

/// A record is never freed, so a thread that comes late finds a closed domain, or a new one.
#[repr(C)]
pub struct Domain {
    pub(super) hints: Hints,
    /// One for each thread, so plain loads and stores do.
    hits: [HitCounter; HIT_COUNTERS],
    pub(super) memo: Memo,
    pub(super) implicit: Hint,
    pub(super) older: Option<&'static Domain>,
    pub(super) turn: Turn,
    /// Whether `book.queued` has anything. SeqCst, to pair with the turn.
    pub(super) has_queued: AtomicBool,
    /// No region expires before this time. Relaxed: it only spares a look under the lock.
    pub(super) next_expiry: AtomicU64,
    /// Counts closings. Relaxed: it changes only in the domain's turn, and is checked there.
    pub(super) generation: AtomicU32,
    /// Whether the last release closes it. Relaxed: it is set under the lock, which a release takes first.
    pub(super) is_abandoned: AtomicBool,
    pub(super) status: Locked<Status>,
    pub(super) setup: Locked<Setup>,
    pub(super) limits: Locked<Limits>,
    pub(super) book: Locked<Book>,
}

impl Domain {
    /// Opens a domain. It allocates.
    ///
    /// # Safety
    /// Until the domain is closed, the device's functions must be safe to call with its context, one
    /// at a time, from any thread that guarantee 7 and the flags allow. They must not unwind.
    pub unsafe fn open(mut device: Device, options: &Options) -> Result<&'static Domain, Error> {
        if options.flags.on_demand && !device.pinning.is_on_demand() {
            return Err(Error::new(libc::ENOTSUP, "only a verbs domain has on-demand paging"));
        }
        if options.max_region_length != 0 {
            device.max_region_length = device.max_region_length.min(options.max_region_length);
            if let Pinning::OnDemand { implicit } = &mut device.pinning {
                *implicit = false;
            }
        }
        fork::start();
        if options.flags.notifier {
            notifier::domain_opened()?;
        }
        barrier::prepare();
        if SHARED.static_data.get().is_none() {
            SHARED.static_data.offer(image::writable_segments());
        }
        let reuse = options.reuse.unwrap_or(if REUSE.is("keep") { Reuse::Keep } else { Reuse::Revoke });
        crate::heap::expect_registrations();
        let charges_huge_pages = budget::adapt_to(&device);
        let setup = Setup { device, reuse, flags: options.flags, charges_huge_pages };
        let domain = Self::reopen(setup, options.limits).or_else(|| Self::create(setup, options.limits));
        budget::read_default();
        background::domain_opened();
        domain.ok_or(Error::NO_MEMORY).inspect_err(|_| Self::dismiss_threads(options.flags))
    }

    /// Ends those of our threads that only a domain with these flags still needed. No lock may be held.
    pub(super) fn dismiss_threads(flags: Flags) {
        if flags.notifier {
            notifier::domain_closed();
            registry::lock().hear_news();
        }
        background::domain_closed();
    }

    fn reopen(setup: Setup, limits: Limits) -> Option<&'static Domain> {
        let registry = registry::lock();
        let domain = registry.domains().find(|domain| domain.status.get(&registry) == Status::Closed)?;
        domain.setup.set(&registry, setup);
        domain.limits.set(&registry, limits);
        domain.status.set(&registry, Status::Open);
        Some(domain)
    }

    fn create(setup: Setup, limits: Limits) -> Option<&'static Domain> {
        let place = meta::sparse(Layout::new::<Domain>())?.cast::<Domain>().as_ptr();
        let [evictable, queued, stranded] = [const { RegionQueue::new(QueueAdapter::NEW) }; 3];
        let stats = DomainStats::ZERO;
        let book = Book {
            evictable,
            queued,
            stranded,
            stats,
            active_regions: 0,
            active_bytes: 0,
            kept_small_bytes: 0,
            counted_leases: 0,
            estate: None,
        };
        let mut registry = registry::lock();
        // SAFETY: the memory is ours for good. The other fields are valid as zeros, and too large to write.
        let domain = unsafe {
            (&raw mut (*place).older).write(registry.newest_domain);
            (&raw mut (*place).status).write(Locked::new(Status::Open));
            (&raw mut (*place).setup).write(Locked::new(setup));
            (&raw mut (*place).limits).write(Locked::new(limits));
            (&raw mut (*place).book).write(Locked::new(book));
            &*place
        };
        domain.next_expiry.store(u64::MAX, Relaxed);
        registry.newest_domain = Some(domain);
        Some(domain)
    }

    pub(super) fn check_open(&self, registry: &Registry) -> Result<(), Error> {
        match self.status.get(registry) {
            Status::Open => Ok(()),
            Status::Closed => Err(Error::new(libc::EINVAL, "the domain is closed")),
            Status::Inherited => {
                Err(Error::new(libc::EPERM, "the domain belongs to the parent of this forked process"))
            }
        }
    }

    /// Waits for the right to call the backend.
    pub(super) fn take_turn(&self) -> Result<TurnGuard<'_>, Error> {
        // In a forked child the turn may belong to a thread that is not there.
        let registry = registry::lock();
        self.check_open(&registry)?;
        // Under the lock, or a closing could come between the two and go unseen.
        let generation = self.generation.load(Relaxed);
        drop(registry);
        background::start_if_needed();
        let turn = self.turn.take().ok_or(Error::new(libc::EDEADLK, "a backend callback called its own domain"))?;
        let is_same = self.generation.load(Relaxed) == generation;
        is_same.then_some(turn).ok_or(Error::new(libc::EINVAL, "the domain was closed meanwhile"))
    }

    #[inline(always)]
    pub(super) fn count_hit(&self, counter: CounterOffset) {
        // SAFETY: `CounterOffset::of` gives the offset of one of the counters.
        let counter = unsafe { &(*self.hits.as_ptr().byte_add(counter.0)).0 };
        counter.store(counter.load(Relaxed) + 1, Relaxed);
    }

    /// The hits that took no lock.
    pub(super) fn unlocked_hits(&self, registry: &Registry) -> u64 {
        self.hits.iter().take(registry.tables.count).map(|counter| counter.0.load(Relaxed)).sum()
    }

    /// Leaves a record that has no region as a new one would be.
    pub(super) fn mark_closed(&self, registry: &mut Registry) {
        registry.totals.hits += self.unlocked_hits(registry);
        self.hits.iter().take(registry.tables.count).for_each(|counter| counter.0.store(0, Relaxed));
        self.book.as_mut(registry).stats = DomainStats::ZERO;
        self.next_expiry.store(u64::MAX, Relaxed);
        self.book.as_mut(registry).estate = None;
        self.is_abandoned.store(false, Relaxed);
        self.generation.fetch_add(1, Relaxed);
        self.status.set(registry, Status::Closed);
    }

    pub fn reuse(&self) -> Reuse {
        self.setup.get(&registry::lock()).reuse
    }
}

impl Registry {
    /// Every record, open or not. The list only grows, so it may be followed after the lock is gone.
    pub(super) fn domains(&self) -> impl Iterator<Item = &'static Domain> + use<> {
        core::iter::successors(self.newest_domain, |domain| domain.older)
    }

    pub(super) fn open_domains(&self) -> impl Iterator<Item = &'static Domain> {
        self.domains().filter(|domain| domain.status.get(self) == Status::Open)
    }
}
