//! The calls that take regions away: flush, new limits and invalidation.

use super::{Backend, Permit, do_due};
use crate::os::{Error, Extent};
use crate::register::policy::{budget, evict};
use crate::register::state::{self, Domain, DomainId, Queue, Registry, Search, Selection, Stage};
use crate::register::types::{Device, Kinds, Limits, Reuse};
use crate::span::background;

impl Domain {
    /// Runs `work` under the backend mutex, and then gives back the memory that it set free.
    pub(in crate::register) fn with_backend(
        &'static self,
        work: impl FnOnce(&Backend) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let backend = Backend::wait_on_any_thread(self)?;
        let (outcome, id) = (work(&backend), backend.id);
        backend.leave();
        do_due(Permit::naming(id).releasing_pages());
        outcome
    }

    /// Deregisters every region that is not leased, and tries again those that failed before.
    pub fn flush(&'static self) -> Result<(), Error> {
        self.with_backend(Backend::flush)
    }

    /// Changes the limits, and evicts what no longer fits.
    pub fn set_limits(&'static self, limits: Limits) -> Result<(), Error> {
        budget::read_defaults();
        let outcome = self.with_backend(|backend| {
            let mut registry = state::lock();
            self.replace_limits(&mut registry, limits);
            evict::apply_limits(&mut registry, self);
            drop(registry);
            backend.drain()
        });
        background::replan();
        outcome
    }

    pub fn limits(&self) -> Limits {
        self.current_limits(&state::lock())
    }

    pub fn reuse(&self) -> Reuse {
        self.setup(&state::lock()).reuse
    }
}

impl Backend {
    pub(super) fn flush(&self) -> Result<(), Error> {
        state::lock().retry_stranded(self.id.domain);
        retire_unleased(self.id);
        self.drain()?;
        state::lock().oldest(self.id.domain, Queue::Delayed).map_or(Ok(()), |_| Err(Device::NOT_YET))
    }
}

/// The lock is given up between regions, as there may be very many.
pub fn retire_unleased(id @ DomainId { domain, .. }: DomainId) {
    // A leased region that moves from the first queue to the second is met twice.
    let most = 2 * domain.usage(&state::lock()).active_regions;
    for _ in 0..most {
        let mut registry = state::lock();
        let oldest = Queue::EVICTABLE.into_iter().find_map(|queue| registry.oldest(domain, queue));
        let Some(region) = oldest.filter(|_| id.is_current()) else { break };
        match registry.slot_leases(region) {
            0 => registry.retire(region),
            _ => registry.move_to_back(region, Queue::Idle),
        }
    }
}

fn refuse_pools(registry: &Registry, range: Extent) -> Result<(), Error> {
    let in_pool = Error::new(libc::EBUSY, "the range lies in a pool, which stays registered until it is closed");
    registry.regions().lowest(Selection::in_service(Kinds::POOLS), range).map_or(Ok(()), |_| Err(in_pool))
}

/// Takes the regions that [`invalidate`] would deregister out of service, leased or not. Each goes as soon as it can.
pub fn retire(address: *const u8, length: usize) -> Result<(), Error> {
    let range = Extent::checked(address.addr(), length).ok_or(Error::WRAPS)?;
    let mut registry = state::lock();
    refuse_pools(&registry, range)?;
    registry.retire_over(Kinds::OWN_BOUNDED, range);
    drop(registry);
    do_due(Permit::ALL_BACKENDS.releasing_pages());
    Ok(())
}

/// Deregisters every region of ours that overlaps the range, but for an implicit one.
pub fn invalidate(address: *const u8, length: usize) -> Result<(), Error> {
    const OWN: Selection = Selection::any(Kinds::OWN_BOUNDED);
    let range = Extent::checked(address.addr(), length).ok_or(Error::WRAPS)?;
    if range.is_empty() {
        return Ok(());
    }
    let mut registry = state::lock();
    refuse_pools(&registry, range)?;
    if registry.regions().overlapping(OWN, range).any(|region| registry.lease_count(region) > 0) {
        return Err(Error::new(libc::EBUSY, "a region over the range is leased"));
    }
    let mut search = Search::overlapping(OWN, range);
    while let Some(region) = registry.regions().next(&mut search) {
        registry.retry(region);
        registry.retire(region);
    }
    drop(registry);
    do_due(Permit::ALL_BACKENDS.waiting().releasing_pages());
    let registry = state::lock();
    match registry.regions().lowest(OWN, range).map(|region| region.life(&registry).stage) {
        None => Ok(()),
        Some(Stage::Stranded) => Err(Error::new(libc::EIO, "the backend failed to deregister a region over the range")),
        Some(Stage::Delayed) => Err(Device::NOT_YET),
        Some(Stage::Queued) => {
            Err(Error::new(libc::EBUSY, "a region over the range waits for its domain's progress call"))
        }
        Some(_) => Err(Error::new(libc::EBUSY, "a region over the range was leased meanwhile")),
    }
}

/// Deregisters up to `count` unleased regions of any domain, for other code's registration that met a
/// limit. It gives no page back. False if there were none.
pub fn make_room(count: usize) -> bool {
    let mut registry = state::lock();
    let before = registry.total().stats().deregistrations;
    (0..count).take_while(|_| evict::one_at_once(&mut registry, None).is_some()).count();
    drop(registry);
    do_due(Permit::ALL_BACKENDS.waiting());
    state::lock().total().stats().deregistrations != before
}
