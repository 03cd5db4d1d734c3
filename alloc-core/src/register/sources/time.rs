//! The background thread's round.

use crate::register::memory::notifier;
use crate::register::ops::{Backend, Permit, do_due};
use crate::register::policy::evict::{self, IDLE_IF_SHARED};
use crate::register::state::{self, Domain, DomainId, Registry};
use crate::register::types::AT_RELEASE;
use crate::span::background;

pub(super) fn tick() {
    let mut registry = state::lock();
    notifier::hear_news(&mut registry);
    evict::decay(&mut registry, None);
    drop(registry);
    for id in state::each_open_domain() {
        retry_delayed(id);
        visit(id);
    }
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
}

/// A quarter of the shortest idle time that this thread sees to.
pub(super) fn longest_pause() -> u64 {
    let idle_time = |id @ DomainId { domain, .. }: DomainId| {
        let registry = state::lock();
        let (flags, idle) = (domain.setup(&registry).flags, domain.current_limits(&registry).idle());
        match id.is_current() && !flags.defer {
            true if yields_to_others(&registry, domain) => Some(IDLE_IF_SHARED),
            is_visited => (is_visited && flags.background && idle != AT_RELEASE).then_some(idle),
        }
    };
    state::each_open_domain().filter_map(idle_time).min().map_or(u64::MAX, |idle| idle / 4)
}

/// The user's other processes cannot evict our regions, so those go unasked once the program leaves them alone.
fn yields_to_others(registry: &Registry, domain: &Domain) -> bool {
    domain.setup(registry).shares_memlock && domain.current_limits(registry).has_default_idle()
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

fn visit(id @ DomainId { domain, .. }: DomainId) {
    let mut registry = state::lock();
    let flags = domain.setup(&registry).flags;
    if !id.is_current() || flags.defer {
        return;
    }
    if flags.background {
        evict::expire(&mut registry, domain);
    }
    let is_due = yields_to_others(&registry, domain)
        && (domain.overdue_for(&registry) >= IDLE_IF_SHARED || evict::next_long_idle(&mut registry, domain).is_some());
    drop(registry);
    if let Some(backend) = is_due.then(|| Backend::try_lock(id)).flatten()
        && backend.ask_about_caller() == Some(true)
    {
        evict::all_long_idle(&mut state::lock(), domain);
        backend.leave();
    }
}
