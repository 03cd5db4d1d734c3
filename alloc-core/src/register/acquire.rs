//! An acquire's way: a hit without the lock, then a region that the lock finds, then a registration.

use super::domain::Setup;
use super::hit::Glance;
use super::lease::Lease;
use super::place::Place;
use super::registry::{self, SHARED};
use super::{Access, Domain, Pinning, notifier};
use crate::heap::checked;
use crate::os::{Error, Extent, Limit};
use crate::span::holder;
use core::mem::MaybeUninit;

/// How to acquire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    /// A key for only these bytes, which no other lease shares meanwhile.
    pub exact: bool,
    /// A hit or EAGAIN.
    pub hit_only: bool,
    /// For serving another library's registration: its block may be reused after `free`, as under
    /// guarantee 8, and memory that cannot be cached is ENOENT. Its release gives no page back.
    pub loose: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub range: Extent,
    pub place: Place,
    pub access: Access,
    pub mode: Mode,
}

impl Request {
    /// Whether a region that holds no pages serves it, whatever the memory is.
    pub fn is_local_on_demand(&self, pinning: Pinning) -> bool {
        pinning.is_on_demand() && !self.access.is_remote() && !self.mode.exact
    }
}

impl Domain {
    #[inline(always)]
    pub fn acquire(&'static self, address: *const u8, length: usize, access: Access) -> Result<Lease, Error> {
        match self.glance(address.addr(), length, access.bits()) {
            Glance::Hit(lease) => return Ok(lease),
            Glance::Mistaken => _ = self.retract(),
            Glance::Miss => {}
        }
        let hit = self.glance_at_small(address.addr(), length, access.bits());
        hit.map_or_else(|| self.acquire_with(address, length, access, Mode::default()), Ok)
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
            return self.check_open(&registry::lock()).map(|()| Lease::EMPTY);
        }
        let place = Place::of(range);
        // The checked mode makes no hints, so that every acquire comes by here.
        if checked::is_on() {
            checked::refuse_freed(range.start);
        }
        let hit = (!mode.exact && !mode.loose).then(|| self.search(range, place, access)).flatten();
        hit.map_or_else(|| self.acquire_counted(&Request { range, place, access, mode }), Ok)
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

    #[inline(never)]
    fn acquire_counted(&'static self, request: &Request) -> Result<Lease, Error> {
        let (setup, regions) = self.check_request(request)?;
        let mut request = *request;
        if matches!(request.place, Place::Unknown) && !request.is_local_on_demand(setup.device.pinning) {
            // An on-demand key would open whatever is mapped there next, before the news had come.
            let may_watch = setup.flags.notifier && !request.mode.exact && !setup.device.pinning.is_on_demand();
            if may_watch && notifier::vouch_for(request.range, request.mode.hit_only) {
                request.place = Place::Watched;
            } else if request.mode.loose {
                return Err(Error::new(libc::ENOENT, "the range is not in one block, so it cannot be cached"));
            }
        }
        let request = &request;
        if !request.place.try_hold() && !holder::hold(request.range) {
            return Err(Error::NO_MEMORY);
        }
        match request.place {
            Place::Small(_, block) | Place::Large(_, block) => self.hints.prepare(block),
            // Huge pages are counted in the same table.
            Place::Static(_) | Place::Watched if setup.charges_huge_pages => self.hints.prepare(request.range),
            Place::Pooled(block) if setup.charges_huge_pages => self.hints.prepare(block.extent()),
            _ => {}
        }
        let larger_memo = self.memo.prepare(regions);
        let record = SHARED.records.take().ok_or(Error::NO_MEMORY)?;
        let mut registry = registry::lock();
        if let Some(larger) = larger_memo {
            self.memo.grow(&registry, larger, |key, region| registry.is_memorable(self, key, region));
        }
        if matches!(request.place, Place::Unknown) {
            registry.hold_pool_blocks(request.range);
        }
        let found = registry.find(self, request, record);
        drop(registry);
        let outcome = match found {
            None if request.mode.hit_only => Err(Error::new(libc::EAGAIN, "no cached region covers the range")),
            None => self.register(request, record),
            Some(lease) => Ok(lease),
        };
        // SAFETY: it came from the slab, and no lease has it.
        outcome.inspect_err(|_| unsafe { SHARED.records.put(record) })
    }

    /// Refuses what cannot succeed, and returns the domain's setup and the number of its regions.
    fn check_request(&self, request: &Request) -> Result<(Setup, usize), Error> {
        let mut registry = registry::lock();
        self.check_open(&registry)?;
        let longest = self.setup.get(&registry).device.max_region_length;
        if request.range.len() > longest {
            let cause = "the range is longer than the domain's max_region_length of {} bytes; acquire it in pieces";
            return Err(Error::new(libc::EMSGSIZE, cause).with(longest).met(Limit::RegionLength));
        }
        Ok((self.setup.get(&registry), self.book.as_mut(&mut registry).active_regions))
    }
}
