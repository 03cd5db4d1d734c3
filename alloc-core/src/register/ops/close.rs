//! Closing a domain: at once, or for an *abandoned* one, when its last lease ends.
//!
//! A Rust destructor cannot fail or wait, so it abandons its domain. That retires all its regions, and makes closing
//! it the last of its work. Whoever deregisters the last region therefore closes it.

use super::{Backend, Permit, do_due};
use crate::os::Error;
use crate::register::memory::notifier;
use crate::register::policy::evict;
use crate::register::state::{self, Domain};
use crate::register::types::{AT_RELEASE, Device, DropHook, Flags, Limits, in_backend_call};
use crate::span::background;

const LEASED: Error = Error::new(libc::EBUSY, "the domain still has a lease");

impl Domain {
    /// After a failure the domain stays open. After a success its record may become another domain.
    pub fn close(&'static self) -> Result<(), Error> {
        let backend = Backend::wait_on_any_thread(self)?;
        let outcome = backend.empty().and_then(|()| backend.close());
        if outcome.is_ok() {
            drop(backend)
        } else {
            backend.leave()
        }
        do_due(Permit::NO_BACKEND.releasing_pages());
        outcome.map(dismiss_threads)
    }

    /// For a destructor that cannot keep the backend's context alive. If the domain fails to close, it deregisters what
    /// it can, and never calls its backend or its hooks again. Its other regions then keep their pages for good.
    pub fn close_or_disconnect(&'static self) -> Result<(), Error> {
        let Err(error) = self.close() else { return Ok(()) };
        if error.errno() == libc::EBUSY {
            let _ = self.flush();
        }
        let mut registry = state::lock();
        self.check_open(&registry)?;
        self.disconnect(&mut registry);
        drop(registry);
        // Another thread may still be in a call.
        Backend::wait_on_any_thread(self).into_iter().for_each(Backend::leave);
        Err(error)
    }

    /// Closes the domain now, or when its last lease ends, and then runs the hook. A domain that defers, or whose
    /// backend fails or is bound to another thread, may stay open for good.
    ///
    /// # Safety
    /// The hook may run on any thread. From now on the domain is used only under a lease.
    pub unsafe fn abandon(&'static self, hook: DropHook) {
        let mut registry = state::lock();
        if self.check_open(&registry).is_err() {
            return;
        }
        let (id, limits) = (self.id(&registry), Limits { idle_ns: AT_RELEASE, ..self.current_limits(&registry) });
        self.replace_limits(&mut registry, limits);
        evict::apply_limits(&mut registry, self);
        registry.retry_stranded(self);
        registry.set_drop_hook(self, hook);
        drop(registry);
        if in_backend_call() {
            // Waiting for this domain's backend mutex while holding another's could deadlock.
            Backend::try_lock(id).into_iter().for_each(Backend::leave);
        } else {
            do_due(Permit::naming(id).waiting().releasing_pages());
        }
    }
}

impl Backend {
    /// Deregisters every region, unless the domain is in use.
    fn empty(&self) -> Result<(), Error> {
        let (domain, registry) = (self.id.domain, state::lock());
        if domain.has_pool(&registry) {
            return Err(Error::new(libc::EBUSY, "the domain still has a pool"));
        }
        if registry.has_leases(domain) {
            return Err(LEASED);
        }
        drop(registry);
        self.flush()?;
        if domain.usage(&state::lock()).regions > 0 { Err(LEASED) } else { Ok(()) }
    }

    /// For a domain that has no region. Returns the flags that it had.
    fn close(&self) -> Result<Flags, Error> {
        let setup = *self.id.domain.setup(&state::lock());
        setup.device.call_close().map_err(|errno| match self.ask_about_caller() {
            Some(false) => Device::WRONG_THREAD,
            Some(true) | None => Error::reported(errno, "the backend failed to close, with errno {}"),
        })?;
        let mut registry = state::lock();
        registry.close_domain(self.id.domain);
        if cfg!(debug_assertions) {
            registry.validate();
        }
        Ok(setup.flags)
    }

    /// Unlocks the mutex either way.
    pub(super) fn close_if_abandoned(self) {
        let domain = self.id.domain;
        let Some(hook) = self.has_work_here().then(|| state::lock().take_drop_hook(domain)).flatten() else { return };
        let Ok(flags) = self.close() else { return };
        drop(self);
        dismiss_threads(flags);
        // SAFETY: promised to `abandon`, and a hook is given out once.
        unsafe { (hook.run)(hook.context) }
    }
}

/// Ends those of our threads that only a domain with these flags still needed. No lock may be held.
pub fn dismiss_threads(flags: Flags) {
    if flags.notifier {
        notifier::domain_closed();
        notifier::hear_news(&mut state::lock());
    }
    background::domain_closed();
}
