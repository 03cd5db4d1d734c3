//! The background thread's round.

use crate::register::memory::notifier;
use crate::register::ops::{Backend, Permit, do_due};
use crate::register::policy::evict::{self, IDLE_IF_SHARED};
use crate::register::state::{self, DomainId};
use crate::register::types::AT_RELEASE;
use crate::span::background;

/// Returns the longest wait until the next.
pub(super) fn tick() -> u64 {
    let mut registry = state::lock();
    notifier::hear_news(&mut registry);
    evict::decay(&mut registry, None);
    drop(registry);
    let pause = state::each_open_domain().inspect(|&id| retry_delayed(id)).map(visit).min();
    do_due(Permit::BACKGROUND.releasing_pages());
    let mut registry = state::lock();
    if registry.domains().needs_a_caller() {
        registry.summon_threads();
    }
    let has_foreign = registry.foreign_regions() > 0;
    drop(registry);
    // Memory that waits for someone else's region can go only after that region has.
    if has_foreign {
        background::stay_for_decay();
    }
    pause.unwrap_or(u64::MAX)
}

/// Has the delayed regions tried again if their pause is over: all by this thread, or else a few by the program's.
fn retry_delayed(id @ DomainId { domain, .. }: DomainId) {
    let mut registry = state::lock();
    let flags = domain.setup(&registry).flags;
    if !id.is_current() || flags.defer || !registry.is_retry_due(domain) {
        return;
    }
    if !flags.background {
        return registry.retry_if_due(domain);
    }
    drop(registry);
    // They are queued under the mutex, or a call on another domain could be the one to find them.
    if let Some(backend) = Backend::try_lock(id).filter(Backend::may_call_here) {
        state::lock().retry_delayed(domain);
        backend.leave();
    }
}

/// Returns how soon the domain wants another visit.
fn visit(id @ DomainId { domain, .. }: DomainId) -> u64 {
    let mut registry = state::lock();
    let (setup, limits) = (*domain.setup(&registry), domain.current_limits(&registry));
    if !id.is_current() || setup.flags.defer {
        return u64::MAX;
    }
    if setup.flags.background {
        evict::expire(&mut registry, domain);
    }
    if !setup.shares_memlock || !limits.has_default_idle() {
        return if setup.flags.background && limits.idle() != AT_RELEASE { limits.idle() / 4 } else { u64::MAX };
    }
    // The user's other processes cannot evict our regions, so those go unasked once the program leaves them alone.
    let is_due =
        domain.overdue_for(&registry) >= IDLE_IF_SHARED || evict::next_long_idle(&mut registry, domain).is_some();
    drop(registry);
    if let Some(backend) = is_due.then(|| Backend::try_lock(id)).flatten()
        && backend.ask_about_caller() == Some(true)
    {
        evict::all_long_idle(&mut state::lock(), domain);
        backend.leave();
    }
    IDLE_IF_SHARED / 4
}
