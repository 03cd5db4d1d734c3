//! Tells a domain's owner of its regions: when each is registered, when it is retired, and when it has gone.

use super::Backend;
use crate::os::Error;
use crate::register::state::{self, Domain, Guard, Region, Registry};
use crate::register::types::{Hearing, Hooks, Keys};

impl Domain {
    /// Replaces the hooks of a domain that has no region.
    ///
    /// # Safety
    /// Until they are replaced or the domain is closed, they must be safe to call with their context wherever the
    /// backend is. They must not unwind.
    pub unsafe fn set_hooks(&'static self, hooks: Option<Hooks>) -> Result<(), Error> {
        self.with_backend(|_| {
            let mut registry = state::lock();
            if self.usage(&registry).regions > 0 {
                let cause = "the domain has regions already; set its hooks before its first acquire or pool";
                return Err(Error::new(libc::EBUSY, cause));
            }
            self.replace_hooks(&mut registry, hooks);
            Ok(())
        })
    }
}

impl Backend {
    /// The hooks that follow this region.
    pub(super) fn hooks_of(&self, registry: &Registry, region: &Region) -> Option<Hooks> {
        self.id.domain.hooks(registry).filter(|_| region.life(registry).hearing != Hearing::Unknown)
    }

    /// For a region that has been registered, and that no acquire can find yet. An error is the hook's refusal.
    pub(super) fn introduce(&self, registry: Guard, region: &'static Region, keys: &Keys) -> (Guard, Result<(), i32>) {
        let Some(hooks) = self.id.domain.hooks(&registry) else { return (registry, Ok(())) };
        let (mut registry, result) = self.call(registry, |_| hooks.call_register(keys, region.access()));
        let result = result.map(|data| {
            region.set_data(data);
            registry.set_hearing(region, if hooks.on_retire.is_some() { Hearing::Owed } else { Hearing::Agreed });
        });
        (registry, result)
    }

    /// For a region that is not deregistered because it is leased. The owner hears of its retirement all the same, as
    /// the leases may be those that it keeps for its peers.
    pub(super) fn put_back_leased(&self, mut registry: Guard, region: &'static Region) {
        let life = region.life(&registry);
        let Some(hooks) = self.hooks_of(&registry, region).filter(|_| life.is_retired && life.hearing == Hearing::Owed)
        else {
            return registry.put_back(region);
        };
        // It is parked first, so that a release during the call queues it again.
        registry.set_hearing(region, Hearing::Pending);
        registry.put_back(region);
        let keys = region.keys(&registry);
        if let (mut registry, Ok(())) = self.call(registry, |_| hooks.call_retire(&keys, region.data())) {
            registry.set_hearing(region, Hearing::Agreed);
        }
    }
}
