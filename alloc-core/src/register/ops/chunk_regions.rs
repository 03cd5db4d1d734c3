//! Makes and ends the regions of a pool's chunk, one in each of the pool's domains.
//!
//! The callers hold the pool's growth mutex, and take one backend mutex at a time under it.
//!
//! A backend may be bound to one thread, which may well be waiting for the thread that grows the pool. So the chunk is
//! put to use without that region. The backend's own thread makes it in its next progress call, or as soon as it needs
//! the keys.

use super::{NotDeregistered, Permit, do_due};
use crate::os::{Error, MutexGuard};
use crate::register::memory::chunks::{Chunk, Member, Pool, Setup, each_pool};
use crate::register::memory::{Place, Request};
use crate::register::state::{self, Domain, Registry};
use crate::register::types::{Device, Mode, in_backend_call};

impl Pool {
    pub(in crate::register) const LEASED: Error = Error::new(libc::EBUSY, "the pool still has a lease");

    pub(in crate::register) fn lock_growth(&self) -> Result<(MutexGuard<'_>, Setup), Error> {
        self.check_not_inherited()?;
        // The mutex may be with a thread that waits for this very backend call to end.
        let mutex = (!in_backend_call()).then(|| self.growth_mutex.lock()).flatten();
        let cause = "a backend callback cannot open, attach, grow, trim or close a pool";
        let mutex = mutex.ok_or(Error::new(libc::EDEADLK, cause))?;
        Ok((mutex, self.setup(&state::lock()).ok_or(Pool::CLOSED)?))
    }
}

impl Domain {
    /// The errand that makes the regions which its pools' chunks lack.
    fn register_chunks(&'static self) -> Result<(), Error> {
        let register = |pool: &Pool| {
            // The pool may have closed meanwhile.
            let growth = pool.lock_growth();
            let Some(member) = pool.members.find(self).filter(|_| growth.is_ok()) else { return Ok(()) };
            // Each is tried, so that each has its region or a refusal to show.
            pool.chunks().map(|chunk| chunk.register_in(member)).fold(Ok(()), Result::and)
        };
        each_pool().filter(|pool| pool.members.find(self).is_some()).map(register).fold(Ok(()), Result::and)
    }

    /// Before a miss in a pool's block: runs that errand early if this chunk waits for it. If it fails, the block gets
    /// a region of its own.
    pub(super) fn catch_up_with(&'static self, chunk: &Chunk) {
        let is_missing = chunk.pool().members.find(self).is_some_and(|member| chunk.region(member.index).is_none());
        if is_missing && !in_backend_call() && self.check_caller().is_ok() {
            let errand = state::lock().take_errand(self);
            errand.inspect(|errand| _ = errand(self));
        }
    }
}

impl Member {
    pub(in crate::register) fn is_bound_elsewhere(self) -> bool {
        self.domain.check_caller() == Err(Device::WRONG_THREAD)
    }

    /// Has the domain's own thread make the regions that are missing there.
    pub(in crate::register) fn ask_for_regions(self) {
        state::lock().leave_errand(self.domain, Domain::register_chunks);
    }

    /// Deregisters what its domain has retired, and gives back the memory that waited for that.
    pub(in crate::register) fn drain(self) {
        let id = self.domain.id(&state::lock());
        do_due(Permit::naming(id).waiting().releasing_pages());
    }
}

impl Chunk {
    /// Does nothing if it has a region in that domain.
    pub(in crate::register) fn register_in(&self, member: Member) -> Result<(), Error> {
        if self.region(member.index).is_none() {
            let (range, access) = (self.extent(), member.access);
            let request = Request { range, place: Place::NewChunk, access, mode: Mode::default() };
            let outcome = member.domain.acquire_counted(request);
            self.refusal.set(&mut state::lock(), outcome.as_ref().err().map(|&error| (member.index, error)));
            let lease = outcome?;
            self.set_region(member.index, lease.region());
            lease.release();
        }
        Ok(())
    }

    pub(in crate::register) fn register(&self) -> Result<(), Error> {
        self.pool().members.iter().try_for_each(|member| self.register_or_ask(member))
    }

    fn register_or_ask(&self, member: Member) -> Result<(), Error> {
        if member.is_bound_elsewhere() {
            member.ask_for_regions();
            return Ok(());
        }
        self.register_in(member)
    }

    /// For a chunk that has no block, so that no new lease can begin on its regions. After a failure it is registered
    /// again wherever that works, and any other region is made when its keys are next needed.
    ///
    /// "Not yet" is no such failure. The regions that have gone stay so, or each try would begin anew.
    pub(in crate::register) fn deregister(&self) -> Result<(), Error> {
        let mut outcome = Ok(());
        for member in self.pool().members.iter() {
            match self.deregister_in(member) {
                Ok(()) => {}
                Err(Device::WRONG_THREAD) => self.retire_in(&mut state::lock(), member),
                Err(Device::NOT_YET) => outcome = Err(Device::NOT_YET),
                Err(error) => {
                    self.pool().members.iter().for_each(|member| _ = self.register_or_ask(member));
                    return Err(error);
                }
            }
        }
        outcome
    }

    fn deregister_in(&self, member: Member) -> Result<(), Error> {
        let Some(region) = self.region(member.index) else { return Ok(()) };
        member.domain.with_backend(|backend| {
            backend.check_caller()?;
            let mut registry = state::lock();
            registry.close_gate(region);
            let outcome = backend.deregister(registry, region, 0, |registry| self.retire_in(registry, member));
            outcome.map_err(|reason| match reason {
                NotDeregistered::Leased => Pool::LEASED,
                NotDeregistered::Failed(error) => error,
            })
        })
    }

    /// Parts with a region, which then leaves as any other does.
    pub(in crate::register) fn retire_in(&self, registry: &mut Registry, member: Member) {
        if let Some(region) = self.region(member.index) {
            self.set_region(member.index, None);
            registry.retire(region);
        }
    }
}
