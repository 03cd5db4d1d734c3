//! Makes room for a registration, and says why there is none.

use super::{Backend, Permit, do_due};
use crate::os::{Error, Extent, Limit, limits};
use crate::register::policy::budget::Scope;
use crate::register::policy::evict;
use crate::register::state::{self, Among, Domain, Queue, Region, Registry};

/// How much to evict: enough to reach both figures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Amount {
    pub regions: usize,
    pub bytes: usize,
}

impl Amount {
    pub const ONE: Self = Self { regions: 1, bytes: 0 };
    const NONE: Self = Self { regions: 0, bytes: 0 };

    /// Says whether there was any victim.
    fn evict(mut self, evict_one: impl Fn(&mut Registry) -> Option<&'static Region>) -> bool {
        let (mut registry, mut has_evicted) = (state::lock(), false);
        while self != Self::NONE
            && let Some(victim) = evict_one(&mut registry)
        {
            self.regions = self.regions.saturating_sub(1);
            self.bytes = self.bytes.saturating_sub(victim.life(&registry).pinned_bytes);
            has_evicted = true;
        }
        has_evicted
    }
}

/// Evicts up to an amount, and says whether any region has gone. With `may_widen` they may be other domains'. An error
/// says that the domain has closed.
pub fn make(backend: Backend, scope: Scope, amount: Amount, may_widen: bool) -> Result<(Backend, bool), Error> {
    let id = backend.id;
    let has_evicted = scope == Scope::Domain && amount.evict(|registry| evict::one(registry, Among::Domain(id.domain)));
    if has_evicted || amount == Amount::NONE || !may_widen {
        return Ok((backend, has_evicted));
    }
    let before = deregistrations();
    // Waiting for another domain's backend mutex while holding one's own could deadlock.
    backend.leave();
    do_due(Permit::ALL_BACKENDS.waiting());
    let has_evicted = deregistrations() != before || {
        let has_evicted = amount.evict(|registry| evict::one_at_once(registry, Some(id.domain)));
        do_due(Permit::ALL_BACKENDS.waiting());
        has_evicted
    };
    Ok((Backend::lock(id)?, has_evicted))
}

/// Of all domains.
pub fn deregistrations() -> u64 {
    state::lock().total().stats().deregistrations
}

pub fn is_lacking(errno: i32) -> bool {
    matches!(errno, libc::ENOMEM | libc::ENOSPC | libc::EAGAIN | libc::ENOBUFS)
}

/// Whose regions could cure a refusal, and what to say if they do not.
pub fn describe(errno: i32) -> (Scope, Error) {
    match limits::memlock().filter(|_| errno == libc::ENOMEM) {
        Some(limit) => {
            let cause = "the backend has no room, and nothing can be evicted: RLIMIT_MEMLOCK (ulimit -l) is {} bytes, unless the device's limit on regions was met first";
            (Scope::Process, Error::new(errno, cause).with(limit).met(Limit::Memlock))
        }
        None => {
            let cause = "the backend refused with errno {}, and nothing can be evicted: the device's limit on regions or memory is met";
            (Scope::Domain, Error::reported(errno, cause).met(Limit::Device))
        }
    }
}

/// For an acquire that fails. If room could still come from regions that this call may not deregister, it has enough of
/// them retired, and says what they wait for.
pub fn give_up(domain: &Domain, range: Extent, error: Error) -> Error {
    let Some(limit) = error.limit() else { return error };
    let mut registry = state::lock();
    if registry.oldest(domain, Queue::Delayed).is_some() {
        let cause = "a limit is met, and the regions that could make room are not deregistered yet, as dereg or on_retire \
                     has answered EAGAIN; make progress and try again";
        return Error::new(error.errno(), cause).met(limit);
    }
    macro_rules! held_by_another {
        ($limit:literal) => {
            concat!(
                $limit,
                " is met, and only another domain can make room: one that defers or is another thread's, which now \
                 needs rdmalloc_domain_progress"
            )
        };
    }
    let (bytes, most) = (domain.setup(&registry).device.pinning.bytes(range), error.figure());
    let cause = match limit {
        Limit::TotalBytes if bytes <= most => held_by_another!("the budget RDMALLOC_TOTAL_BYTES of {} bytes"),
        Limit::Memlock if bytes <= most => held_by_another!("RLIMIT_MEMLOCK (ulimit -l) of {} bytes"),
        _ => return error,
    };
    evict::for_later(&mut registry, bytes);
    let is_awaited = registry.total().backlog > domain.usage(&registry).backlog;
    if is_awaited { Error::new(error.errno(), cause).with(most).met(limit) } else { error }
}
