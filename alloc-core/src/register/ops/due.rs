//! The one entry for doing what is due: deregistering retired regions, and giving surplus memory back. A [`Permit`]
//! says what the running call may do of that, by guarantee 7. A backend that is bound to another thread is left to that one.

use super::Backend;
use crate::os::settings;
use crate::register::memory::chunks;
use crate::register::state::{self, Domain, DomainId, DueCursor, Registry};
use crate::register::types::in_backend_call;
use crate::span::release;

#[derive(Clone, Copy)]
enum Backends {
    None,
    Named(DomainId),
    OfLease(DomainId),
    All,
    Background,
}

#[derive(Clone, Copy)]
#[must_use]
pub struct Permit {
    backends: Backends,
    waits: bool,
    releases_pages: bool,
}

impl Permit {
    pub const NO_BACKEND: Self = Self::of(Backends::None);
    /// Every domain that does not defer.
    pub const ALL_BACKENDS: Self = Self::of(Backends::All);
    /// Those of them that rdmalloc's own thread may call.
    pub const BACKGROUND: Self = Self::of(Backends::Background);

    const fn of(backends: Backends) -> Self {
        Self { backends, waits: false, releases_pages: false }
    }

    /// For a call that names this domain.
    pub const fn naming(id: DomainId) -> Self {
        Self::of(Backends::Named(id))
    }

    /// For a call on a lease or a pool, which is not enough for a domain that defers.
    pub const fn through(id: DomainId) -> Self {
        Self::of(Backends::OfLease(id))
    }

    /// The call may wait for a backend that another thread is in, and so has no backend mutex itself. Otherwise it
    /// leaves the work to that thread.
    pub const fn waiting(self) -> Self {
        Self { waits: true, ..self }
    }

    /// The call may give pages back, which other libraries' hooks hear.
    pub const fn releasing_pages(self) -> Self {
        Self { releases_pages: true, ..self }
    }

    /// The next permitted domain that has work, or a deregistration under way.
    fn next_domain(&self, registry: &Registry, cursor: &mut Option<DueCursor>) -> Option<DomainId> {
        let may_be_here = |domain: &&Domain| domain.callers.include_this_thread() != Some(false);
        let id = match self.backends {
            Backends::None => None,
            Backends::Named(id) => cursor.take().map(|_| id),
            Backends::OfLease(id) => cursor.take().map(|_| id).filter(|id| !id.domain.setup(registry).flags.defer),
            Backends::All | Backends::Background => {
                let cursor = cursor.as_mut()?;
                let mut due = core::iter::from_fn(|| registry.domains().next_due(cursor));
                due.find(may_be_here).map(|domain| domain.id(registry))
            }
        };
        let is_open = |id: &DomainId| id.is_current() && id.domain.check_open(registry).is_ok();
        id.filter(|id| is_open(id) && id.domain.is_due(registry) && may_be_here(&id.domain))
    }

    /// True if it called on any domain.
    fn call_backends(&self) -> bool {
        let mut cursor = match self.backends {
            Backends::None => return false,
            _ if in_backend_call() => return false,
            Backends::Named(id) | Backends::OfLease(id) if !self.waits && !id.domain.has_work() => return false,
            Backends::Named(_) | Backends::OfLease(_) | Backends::All => Some(DueCursor::ALL),
            Backends::Background => Some(DueCursor::BACKGROUND),
        };
        let domains = core::iter::from_fn(|| self.next_domain(&state::lock(), &mut cursor));
        let backends = domains.filter_map(|id| if self.waits { Backend::lock(id).ok() } else { Backend::try_lock(id) });
        backends.filter(Backend::may_call_here).map(Backend::leave).count() > 0
    }
}

/// True if it called on any domain. No lock may be held.
pub fn do_due(permit: Permit) -> bool {
    let mut has_called = permit.call_backends();
    // Releasing pages retires the regions over them, and deregistering those lets the pages go.
    while permit.releases_pages && (release::tidy(), Permit { waits: false, ..permit }.call_backends()).1 {
        has_called = true;
    }
    if permit.releases_pages && !settings::pages_must_stay() {
        chunks::unmap_leaving();
    }
    has_called
}
