//! A domain's progress call, and the two ways to learn that it has work: a flag to poll, and a descriptor to wait on.

use super::Backend;
use crate::os::alarm::Alarm;
use crate::os::{Error, clock};
use crate::register::memory::notifier;
use crate::register::policy::evict;
use crate::register::state::{self, Domain};
use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

impl Domain {
    /// Deregisters only what is freed, expired or delayed, and runs the errand that was left for this call.
    pub fn progress(&'static self) -> Result<(), Error> {
        let mut errand = None;
        let drained = self.with_backend(|backend| {
            let may_call = backend.may_call_here();
            let mut registry = state::lock();
            errand = may_call.then(|| registry.take_errand(self)).flatten();
            registry.retry_delayed(self);
            evict::decay(&mut registry, Some(self));
            evict::expire(&mut registry, self);
            drop(registry);
            backend.drain()
        });
        let outcome = drained.and(errand.map_or(Ok(()), |errand| errand(self)));
        state::lock().repeat_alarm(self);
        outcome
    }

    pub fn needs_progress(&self) -> bool {
        let has_news = || notifier::has_news() && self.setup(&state::lock()).flags.notifier;
        clock::has_come(self.next_progress.load(Relaxed)) || has_news()
    }

    /// A descriptor that is readable while [`needs_progress`](Self::needs_progress) holds. It closes with the domain.
    pub fn progress_descriptor(&'static self) -> Result<c_int, Error> {
        let mut offered = None;
        loop {
            let mut registry = state::lock();
            self.check_open(&registry)?;
            if self.setup(&registry).flags.notifier {
                notifier::hear_news_at_once();
                notifier::hear_news(&mut registry);
            }
            if let Some(descriptor) = registry.alarm_descriptor(self, &mut offered) {
                return Ok(descriptor);
            }
            drop(registry);
            offered = Some(Alarm::open()?);
        }
    }

    /// [`Device::WRONG_THREAD`](crate::register::Device::WRONG_THREAD) unless this thread may call the backend. Work
    /// that has to wait for one that may is left with `Registry::leave_errand`. No lock may be held.
    pub(in crate::register) fn check_caller(&'static self) -> Result<(), Error> {
        let is_known = self.callers.include_this_thread() == Some(true);
        if is_known { Ok(()) } else { Backend::wait_for(self).map(Backend::leave) }
    }
}
