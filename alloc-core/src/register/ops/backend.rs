//! The right to call a domain's backend, and the one way in which a region is deregistered.
//!
//! A thread that finds the backend mutex locked may leave its work behind, so whoever has the mutex does the domain's
//! work before it goes, and looks again afterwards.

use super::reuse;
use crate::os::{Error, Extent, MutexGuard, barrier, clock, mappings};
use crate::register::state::{self, Domain, DomainId, Guard, Queue, Region, Registry, Selection, Stage};
use crate::register::types::Device;
use crate::span::background;

/// Holds an open domain's backend mutex. It ends with [`leave`](Self::leave), unless this thread may not call the backend.
#[must_use]
pub struct Backend {
    pub id: DomainId,
    _mutex: MutexGuard<'static>,
}

pub enum NotDeregistered {
    Leased,
    Failed(Error),
}

impl Backend {
    /// For a call that names the domain, and is going to call its backend.
    pub fn wait_for(domain: &'static Domain) -> Result<Self, Error> {
        let backend = Self::wait_on_any_thread(domain)?;
        backend.check_caller().map(|()| backend)
    }

    /// For one that may find that it need not. If it must, and the backend is bound to another thread, it fails then.
    pub(super) fn wait_on_any_thread(domain: &'static Domain) -> Result<Self, Error> {
        // In a forked child the mutex may belong to a thread that is not there.
        let registry = state::lock();
        let id = domain.check_open(&registry).map(|()| domain.id(&registry))?;
        drop(registry);
        background::start_if_needed();
        Self::lock(id)
    }

    pub(super) fn lock(id: DomainId) -> Result<Self, Error> {
        let mutex = id.domain.backend_mutex.lock();
        let mutex = mutex.ok_or(Error::new(libc::EDEADLK, "a backend callback called its own domain"))?;
        Self::if_current(id, mutex).ok_or(Error::new(libc::EINVAL, "the domain was closed meanwhile"))
    }

    pub fn try_lock(id: DomainId) -> Option<Self> {
        Self::if_current(id, id.is_current().then(|| id.domain.backend_mutex.try_lock())??)
    }

    fn if_current(id: DomainId, mutex: MutexGuard<'static>) -> Option<Self> {
        id.is_current().then_some(Self { id, _mutex: mutex })
    }

    /// Asks the backend whether this thread may call it. `None` if it cannot tell.
    pub fn ask_about_caller(&self) -> Option<bool> {
        let device = self.id.domain.setup(&state::lock()).device;
        device.accepts_this_thread().inspect(|&answer| self.id.domain.callers.note(answer))
    }

    pub fn may_call_here(&self) -> bool {
        self.id.domain.callers.include_this_thread().or_else(|| self.ask_about_caller()) != Some(false)
    }

    pub(super) fn check_caller(&self) -> Result<(), Error> {
        if self.may_call_here() { Ok(()) } else { Err(Device::WRONG_THREAD) }
    }

    pub(super) fn has_work_here(&self) -> bool {
        self.id.domain.has_work() && self.may_call_here()
    }

    /// Makes a call with the registry unlocked, and counts its time.
    pub(super) fn call<T>(&self, registry: Guard, call: impl FnOnce(&Device) -> T) -> (Guard, T) {
        let device = self.id.domain.setup(&registry).device;
        drop(registry);
        let began = clock::precise();
        let result = call(&device);
        let took = clock::since(began);
        let mut registry = state::lock();
        registry.count(self.id.domain, |stats| stats.backend_ns += took);
        (registry, result)
    }

    /// Deregisters and forgets a region whose gate is closed, unless it has more leases than the caller's own. If that
    /// works, `before_forgetting` ends what the caller still has of the region.
    pub fn deregister(
        &self,
        mut registry: Guard,
        region: &'static Region,
        own_leases: usize,
        before_forgetting: impl FnOnce(&mut Registry),
    ) -> Result<(), NotDeregistered> {
        let is_leased = |registry: &Registry| registry.lease_count(region) > own_leases;
        // Without the barrier, a lease may be on its way into view, or its release may not see the closed gate.
        let is_alone = registry.slots().is_only_caller(region.gate.users()) && !is_leased(&registry);
        if let Some(closings) = registry.unfenced(region).filter(|_| !is_alone) {
            drop(registry);
            barrier::heavy();
            registry = state::lock();
            registry.fenced(closings);
        }
        if !is_alone && is_leased(&registry) {
            registry.put_back(region);
            return Err(NotDeregistered::Leased);
        }
        registry.begin_deregistering(region);
        let keys = region.keys(&registry);
        let deregister =
            |device: &Device| device.call_deregister(&keys).map_err(|errno| (errno, self.ask_about_caller()));
        let (mut registry, result) = self.call(registry, deregister);
        if let Err((errno, is_accepted)) = result {
            let has_owner = own_leases > 0 || !region.life(&registry).is_retired;
            if is_accepted == Some(false) {
                registry.put_back(region);
                registry.unpark(region);
                return Err(NotDeregistered::Failed(Device::WRONG_THREAD));
            }
            registry.count(self.id.domain, |stats| stats.failed_deregistrations += 1);
            if has_owner {
                registry.put_back(region)
            } else {
                registry.strand(region)
            }
            let cause = "deregistration failed with errno {}, so the region's pages are kept";
            return Err(NotDeregistered::Failed(Error::reported(errno, cause)));
        }
        registry.count_deregistration(self.id.domain);
        before_forgetting(&mut registry);
        reuse::forget(&mut registry, region);
        Ok(())
    }

    /// Deregisters every retired region that has no lease, and returns the first failure.
    pub fn drain(&self) -> Result<(), Error> {
        let mut outcome = Ok(());
        while self.id.domain.has_work() {
            self.check_caller()?;
            let registry = state::lock();
            let Some(region) = registry.oldest(Some(self.id.domain), Queue::Retired) else { break };
            if let Err(NotDeregistered::Failed(error)) = self.deregister(registry, region, 0, |_| {}) {
                outcome = outcome.and(Err(error));
            }
        }
        outcome
    }

    /// Unlocks the mutex, after the work that others have left because it was locked.
    pub fn leave(self) {
        let mut next = Some(self);
        while let Some(backend) = next {
            // A failure is counted, and is the business of flush and close.
            let _ = backend.drain();
            let id = backend.id;
            backend.close_if_abandoned();
            next = id.domain.has_work().then(|| Self::try_lock(id)).flatten().filter(Self::may_call_here);
        }
    }
}

/// Looks at the pages of one of a domain's regions to see if its backend hides them from children, unless that is
/// known. It stays unknown while there is no region to look at. No lock may be held.
pub fn find_out_if_hiding(id: DomainId) {
    let registry = state::lock();
    if !id.is_current() || id.domain.hides_pages(&registry).is_some() || id.domain.usage(&registry).regions == 0 {
        return;
    }
    let is_registered = |registry: &Registry, region: &Region| {
        let stage = region.life(registry).stage;
        region.belongs_to(id.domain) && !matches!(stage, Stage::Unused | Stage::Registering | Stage::Deregistering)
    };
    let found =
        registry.regions().overlapping(Selection::ALL, Extent::ALL).find(|region| is_registered(&registry, region));
    let Some((region, keys)) = found.map(|region| (region, region.keys(&registry))) else { return };
    drop(registry);
    // Without /proc, assume the worse.
    let is_hidden = mappings::is_hidden_from_children(keys.addr.addr()).unwrap_or(true);
    let mut registry = state::lock();
    let has_stayed = is_registered(&registry, region) && region.keys(&registry) == keys;
    if id.is_current() && (is_hidden || has_stayed) {
        id.domain.set_hides_pages(&mut registry, is_hidden);
    }
}
