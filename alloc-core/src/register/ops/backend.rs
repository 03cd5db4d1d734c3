//! The right to call a domain's backend, and the one way in which a region is deregistered.
//!
//! A thread that finds the backend mutex locked may leave its work behind, so whoever has the mutex does the domain's
//! work before it goes, and looks again afterwards.

use super::reuse;
use crate::os::{Error, Extent, MutexGuard, barrier, clock, mappings};
use crate::register::state::{self, Domain, DomainId, Guard, Queue, Region, Registry, Selection, Stage};
use crate::register::types::{Device, Hearing};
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
        let mut registry = state::lock();
        let id = domain.check_open(&registry).map(|()| domain.id(&registry))?;
        registry.retry_if_due(domain);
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
            self.put_back_leased(registry, region);
            return Err(NotDeregistered::Leased);
        }
        registry.begin_deregistering(region);
        let (mut registry, result) = self.call_to_deregister(registry, region);
        if let Err(error) = result {
            let has_owner = own_leases > 0 || !region.life(&registry).is_retired;
            let has_failed = error != Device::NOT_YET && error != Device::WRONG_THREAD;
            registry.count(self.id.domain, |stats| stats.failed_deregistrations += u64::from(has_failed));
            match error {
                _ if has_owner => registry.put_back(region),
                Device::NOT_YET => registry.delay(self.id.domain, region),
                Device::WRONG_THREAD => registry.queue_again(region),
                _ => registry.strand(region),
            }
            return Err(NotDeregistered::Failed(error));
        }
        registry.count_deregistration(self.id.domain);
        before_forgetting(&mut registry);
        reuse::forget(&mut registry, region);
        Ok(())
    }

    /// Has the hooks let a region go, the backend deregister it, and the hooks hear of that, up to the first that fails.
    fn call_to_deregister(&self, registry: Guard, region: &'static Region) -> (Guard, Result<(), Error>) {
        let (keys, hooks) = (region.keys(&registry), self.hooks_of(&registry, region));
        let mut hearing = region.life(&registry).hearing;
        let explain =
            |errno, cause| if errno == libc::EAGAIN { Device::NOT_YET } else { Error::reported(errno, cause) };
        let (mut registry, result) = self.call(registry, |device| {
            if let Some(hooks) = hooks.filter(|_| hearing != Hearing::Agreed) {
                hearing = Hearing::Pending;
                let cause = "on_retire failed with errno {}, so the region's pages are kept";
                hooks.call_retire(&keys, region.data()).map_err(|errno| explain(errno, cause))?;
                hearing = Hearing::Agreed;
            }
            device.call_deregister(&keys).map_err(|errno| match self.ask_about_caller() {
                Some(false) => Device::WRONG_THREAD,
                Some(true) | None => {
                    explain(errno, "deregistration failed with errno {}, so the region's pages are kept")
                }
            })?;
            hooks.inspect(|hooks| hooks.call_deregister(&keys, region.data()));
            Ok(())
        });
        // A pool goes on using a region that it could not deregister, which therefore retires anew some day.
        let serves_again = hooks.is_some() && !region.life(&registry).is_retired;
        registry.set_hearing(region, if serves_again { Hearing::Owed } else { hearing });
        (registry, result)
    }

    /// Deregisters every retired region that has no lease, and returns the first failure. A delay is none.
    pub fn drain(&self) -> Result<(), Error> {
        let mut outcome = Ok(());
        while self.id.domain.has_work() {
            self.check_caller()?;
            let registry = state::lock();
            let Some(region) = registry.oldest(self.id.domain, Queue::Retired) else { break };
            if let Err(NotDeregistered::Failed(error)) = self.deregister(registry, region, 0, |_| {})
                && error != Device::NOT_YET
            {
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

/// Looks at the pages of one of a domain's regions in a range to see if its backend hides them from children, unless that is
/// known. It stays unknown while there is no region to look at. No lock may be held.
pub fn find_out_if_hiding(id: DomainId, range: Extent) {
    let registry = state::lock();
    if !id.is_current() || id.domain.hides_pages(&registry).is_some() || id.domain.usage(&registry).regions == 0 {
        return;
    }
    let is_registered = |registry: &Registry, region: &Region| {
        let stage = region.life(registry).stage;
        region.belongs_to(id.domain) && !matches!(stage, Stage::Unused | Stage::Registering | Stage::Deregistering)
    };
    // A backend may register a device's memory in another way than the heap.
    let is_typical = |region: &&Region| {
        let options = region.adoption().map(|adoption| adoption.options(&registry));
        options.is_none_or(|options| options.tag == 0 && options.dmabuf.is_none())
    };
    let found = registry
        .regions()
        .overlapping(Selection::ALL, range)
        .filter(is_typical)
        .find(|region| is_registered(&registry, region));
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
