//! An acquire's way: a hit without the lock, then a region that the lock finds, then a registration.

use super::hit::{self, Attempt};
use super::release::{self, Lease};
use super::{lookup, miss};
use crate::heap::checked;
use crate::os::{Error, Extent, GIB, Limit};
use crate::register::hazard::ThreadSlot;
use crate::register::memory::adopted::Visit;
use crate::register::memory::{Place, Request, Stack, chunks, notifier};
use crate::register::state::{self, Adoption, CountedLease, Domain, Setup};
use crate::register::types::{Access, Mode};
use crate::span::{holder, map};
use core::mem::MaybeUninit;
use core::ptr;

/// How the callers of one language get their answers, so that all share [`Domain::acquire_through`].
pub trait FrontDoor {
    type Answer;

    fn grant(self, lease: Lease) -> Self::Answer;

    /// Checks the arguments, and calls [`Domain::acquire_with`].
    fn acquire_slowly(
        self,
        domain: &'static Domain,
        address: *const u8,
        length: usize,
        access_bits: u32,
    ) -> Self::Answer;
}

/// The door for Rust. The mode is neither exact nor loose, as those never hit without the lock.
impl FrontDoor for Mode {
    type Answer = Result<Lease, Error>;

    #[inline(always)]
    fn grant(self, lease: Lease) -> Self::Answer {
        debug_assert!(!self.exact && !self.loose);
        Ok(lease)
    }

    #[inline]
    fn acquire_slowly(
        self,
        domain: &'static Domain,
        address: *const u8,
        length: usize,
        access_bits: u32,
    ) -> Self::Answer {
        domain.acquire_with(address, length, Access::from_bits(access_bits)?, self)
    }
}

/// These three have the C ABI, which cannot unwind, so that the fast path can jump to them.
#[inline(never)]
extern "C" fn after_miss<D: FrontDoor>(
    domain: &'static Domain,
    address: *const u8,
    length: usize,
    access_bits: u32,
    door: D,
) -> D::Answer {
    let Some(span) = map::span_at(address.addr()) else {
        return outside_heap(domain, address, length, access_bits, door);
    };
    match hit::try_small(domain, span, address.addr(), length, access_bits) {
        Some(lease) => door.grant(lease),
        None => door.acquire_slowly(domain, address, length, access_bits),
    }
}

#[inline(never)]
extern "C" fn outside_heap<D: FrontDoor>(
    domain: &'static Domain,
    address: *const u8,
    length: usize,
    access_bits: u32,
    door: D,
) -> D::Answer {
    match hit::try_adopted(domain, address.addr(), length, access_bits) {
        Some(lease) => door.grant(lease),
        None => door.acquire_slowly(domain, address, length, access_bits),
    }
}

#[cold]
#[inline(never)]
extern "C" fn after_mistake<D: FrontDoor>(domain: &'static Domain, access_bits: u32, door: D) -> D::Answer {
    // The range comes back from the slot, so that the hit need not keep it in registers.
    let slot = &ThreadSlot::current().expect("a mistaken hit had a slot").slot;
    let Extent { start, end } = slot.own_range();
    release::retract(slot);
    after_miss(domain, ptr::with_exposed_provenance(start), end.wrapping_sub(start), access_bits, door)
}

impl Domain {
    #[inline(always)]
    pub fn acquire(&'static self, address: *const u8, length: usize, access: Access) -> Result<Lease, Error> {
        debug_assert!(access == access.exactly(), "only `acquire_with` takes a lower bound");
        self.acquire_through(address, length, access.bits(), Mode::default(), |answer| answer)
    }

    /// The one fast path. Each way has its own call of `convert`, which lets a hit's lease stay in registers.
    #[inline(always)]
    pub fn acquire_through<D: FrontDoor, T>(
        &'static self,
        address: *const u8,
        length: usize,
        access_bits: u32,
        door: D,
        convert: impl FnOnce(D::Answer) -> T,
    ) -> T {
        let answer = match hit::try_large(self, address.expose_provenance(), length, access_bits) {
            Attempt::Hit(lease) => return convert(door.grant(lease)),
            Attempt::Miss => after_miss(self, address, length, access_bits, door),
            Attempt::Mistaken => after_mistake(self, access_bits, door),
        };
        convert(answer)
    }

    #[inline(never)]
    pub fn acquire_with(
        &'static self,
        address: *const u8,
        length: usize,
        access: Access,
        mode: Mode,
    ) -> Result<Lease, Error> {
        let range = Extent::checked(address.expose_provenance(), length).ok_or(Error::WRAPS)?;
        if range.is_empty() {
            return self.check_open(&state::lock()).map(|()| Lease::EMPTY);
        }
        let place = Place::of(range);
        // The checked mode leaves the slice index empty, so that every acquire comes by here.
        if checked::is_on() {
            checked::refuse_freed(range.start);
        }
        let hit = (!mode.exact && !mode.loose).then(|| hit::search(self, range, place, access)).flatten();
        hit.map_or_else(|| self.acquire_under_lock(Request { range, place, access, mode }), Ok)
    }

    /// Settles whether the range is adopted, which without the lock was only a guess, and keeps it so meanwhile.
    #[inline(never)]
    fn acquire_under_lock(&'static self, request: Request) -> Result<Lease, Error> {
        let Request { range, place, .. } = request;
        let may_be_adopted = match place {
            Place::Static(_) | Place::Unknown => Adoption::any_exists() && map::span_at(range.start).is_none(),
            _ => matches!(place, Place::Adopted(_)),
        };
        if !may_be_adopted {
            return self.acquire_counted(request);
        }
        let mut registry = state::lock();
        self.check_open(&registry)?;
        if Adoption::overlapping(&registry, range).any(|adoption| *adoption.has_pool.get(&registry)) {
            drop(registry);
            // It is in no one block. An exact region of unknown memory is never cached, and holds the blocks under it.
            let mode = Mode { exact: true, ..request.mode };
            return self.acquire_counted(Request { place: Place::Unknown, mode, ..request });
        }
        let visit = Visit::begin(&mut registry, range);
        drop(registry);
        let place = match &visit {
            Some(visit) => Place::Adopted(visit.place(range)?),
            None => Place::unadopted(range),
        };
        self.acquire_counted(Request { place, ..request })
    }

    /// Fills every place of `leases`, or leaves no lease held.
    pub fn acquire_all(
        &'static self,
        ranges: impl IntoIterator<Item = (*const u8, usize)>,
        access: Access,
        mode: Mode,
        leases: &mut [MaybeUninit<Lease>],
    ) -> Result<(), Error> {
        for (index, (address, length)) in ranges.into_iter().enumerate().take(leases.len()) {
            match self.acquire_with(address, length, access, mode) {
                Ok(lease) => _ = leases[index].write(lease),
                Err(error) => {
                    // SAFETY: these places were filled above, and are emptied here.
                    leases[..index]
                        .iter_mut()
                        .for_each(|held| unsafe { core::mem::replace(held.assume_init_mut(), Lease::EMPTY) }.release());
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Finds or makes a region under the lock.
    #[inline(never)]
    pub(in crate::register) fn acquire_counted(&'static self, request: Request) -> Result<Lease, Error> {
        let (setup, regions) = self.check_request(&request)?;
        if let (Place::Pooled(block), false) = (request.place, request.mode.hit_only) {
            self.catch_up_with(block.chunk);
        }
        let request = &look_closer(request, &setup)?;
        if !request.place.try_hold() && !holder::hold(request.range) {
            return Err(Error::NO_MEMORY);
        }
        match request.place {
            Place::Small(_, block) | Place::Large(_, block) => self.by_slice.prepare(block),
            // The range may be terabytes long, and no window reaches further than this.
            Place::Adopted(adopted) => {
                let reach = Extent {
                    start: request.range.start.saturating_sub(GIB),
                    end: request.range.end.saturating_add(GIB),
                };
                self.by_slice.prepare(reach.clip(adopted.adoption.extent()))
            }
            // Huge pages are counted in the same table.
            Place::Pooled(block) if setup.shares_memlock => self.by_slice.prepare(block.extent()),
            Place::NewChunk | Place::Static(_) | Place::Watched if setup.shares_memlock => {
                self.by_slice.prepare(request.range)
            }
            Place::Pooled(_)
            | Place::NewChunk
            | Place::Static(_)
            | Place::Stack(_)
            | Place::Watched
            | Place::Unknown => {}
        }
        let larger_table = self.by_hash.prepare(regions);
        let counted = CountedLease::new().ok_or(Error::NO_MEMORY)?;
        let mut registry = state::lock();
        if let Some(larger) = larger_table {
            self.by_hash.grow(larger, |key, region| lookup::may_lead_to_hit(&registry, self, key, region));
        }
        if matches!(request.place, Place::Unknown) {
            chunks::hold_blocks(&registry, request.range);
        }
        let found = lookup::lease_cached(&mut registry, self, request, &counted);
        let registrations = self.usage(&registry).registrations();
        drop(registry);
        let keys = match found {
            None if request.mode.hit_only => Err(Error::new(libc::EAGAIN, "no cached region covers the range")),
            None => miss::register(self, request, &counted, registrations),
            Some(keys) => Ok(keys),
        };
        Ok(Lease::counted(keys?, counted))
    }

    /// Refuses what cannot succeed, and returns the domain's setup and the number of its regions.
    fn check_request(&self, request: &Request) -> Result<(Setup, usize), Error> {
        let registry = state::lock();
        self.check_open(&registry)?;
        let longest = self.setup(&registry).device.max_region_length;
        if request.range.len() > longest {
            let cause = "the range is longer than the domain's max_region_length of {} bytes; acquire it in pieces";
            return Err(Error::new(libc::EMSGSIZE, cause).with(longest).met(Limit::RegionLength));
        }
        Ok((*self.setup(&registry), self.usage(&registry).active_regions))
    }
}

/// Finds out more about unknown memory, if the domain has a use for that.
fn look_closer(request: Request, setup: &Setup) -> Result<Request, Error> {
    if !matches!(request.place, Place::Unknown) || request.is_local_on_demand(setup.device.pinning) {
        return Ok(request);
    }
    let may_share = setup.flags.no_overlap && !request.access.is_remote() && !request.mode.exact && !request.mode.loose;
    if let Some(stack) = may_share.then(|| Stack::around(request.range)).flatten() {
        return Ok(Request { place: Place::Stack(stack), ..request });
    }
    // An on-demand key would open whatever is mapped there next, before the news had come.
    let may_watch = setup.flags.notifier && !request.mode.exact && !setup.device.pinning.is_on_demand();
    if may_watch && notifier::vouch_for(request.range, request.mode.hit_only) {
        Ok(Request { place: Place::Watched, ..request })
    } else if request.mode.loose {
        Err(Error::new(libc::ENOENT, "the range is not in one block, so it cannot be cached"))
    } else {
        Ok(request)
    }
}
