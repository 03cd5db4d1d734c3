//! The cache across `fork`.
//!
//! The child's pages are copies, so no region of the parent's holds them. Two things can go wrong all the same:
//! - A backend may hide registered pages from the child, which then lacks whatever shares them.
//! - If it does not, Linux before 5.9 moves the parent to new pages, and leaves its keys on the old ones.
//!
//! A domain that either would harm gives up its regions before the fork, and caches none until it is over.

use crate::heap::held;
use crate::os::fork::{self, Phase, Rank};
use crate::os::{Extent, clock};
use crate::os::{Isolated, errno, kernel, order, pages, text};
use crate::register::memory::notifier;
use crate::register::ops::{self, Permit, do_due, reuse};
use crate::register::state::{self, DomainId, Registry, Search, Selection};
use crate::register::types::{Ends, Kinds, in_backend_call};
use crate::span::map;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

/// Both are relaxed, as each only elects a thread.
struct Done {
    has_handlers: AtomicBool,
    has_warned: AtomicBool,
}

static DONE: Isolated<Done> =
    Isolated(Done { has_handlers: AtomicBool::new(false), has_warned: AtomicBool::new(false) });

/// Statistics and trims take the registry's lock even in a process that has no domain, so a constructor calls this.
pub fn prepare_for_fork() {
    fork::register(Rank::Registry, across_fork);
}

/// For a new domain. These handlers are newer than the ones that take our locks, so they run outside those. It allocates.
pub fn protect_domains() {
    if !DONE.has_handlers.swap(true, Relaxed) {
        // SAFETY: the handlers are functions of this library.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), None) };
    }
}

extern "C" fn before() {
    state::FORKS.begin();
    // A signal handler may fork while the code that it interrupted holds our locks.
    if !order::is_inside_cache() {
        errno::preserved(|| state::each_open_domain().for_each(protect));
    }
}

extern "C" fn in_parent() {
    state::FORKS.end();
}

fn protect(id @ DomainId { domain, .. }: DomainId) {
    ops::find_out_if_hiding(id, Extent::ALL);
    let is_old_kernel = !kernel::keeps_pinned_pages_at_fork();
    let mut registry = state::lock();
    let hides = domain.hides_pages(&registry) == Some(true);
    let goes_stale = !hides && is_old_kernel && !domain.setup(&registry).device.pinning.is_on_demand();
    if !id.is_current() || !(hides || goes_stale) {
        return;
    }
    domain.set_harmed_by_fork(&mut registry);
    if goes_stale {
        // No stale key may serve another acquire. Deregistering can wait.
        let mut search = Search::overlapping(Selection::in_service(Kinds::RETIRABLE), Extent::ALL);
        while let Some(region) = registry.regions().next(&mut search) {
            if region.belongs_to(domain) {
                registry.retire(region);
            }
        }
    } else {
        drop(registry);
        ops::retire_unleased(id);
        deregister_in_time(id);
        registry = state::lock();
    }
    let is_unprotected = !DONE.has_warned.load(Relaxed) && has_unprotected_region(&registry, id, hides);
    drop(registry);
    if is_unprotected && !DONE.has_warned.swap(true, Relaxed) {
        let harm = match hides {
            true => "the child lacks every page that those touch, as the backend hides them (ibv_fork_init)",
            false => "before Linux 5.9 their keys go stale once the parent writes there; call ibv_fork_init first",
        };
        text::say(format_args!("fork with a pool, a lease or a deferred region: {harm}. posix_spawn is safe"));
    }
}

/// Another thread may be in the backend, waiting for a lock that an earlier fork handler took. So the wait is bounded.
fn deregister_in_time(id: DomainId) {
    const NAPS: usize = 1000;
    let is_due = || {
        let registry = state::lock();
        id.is_current() && !id.domain.setup(&registry).flags.defer && id.domain.is_due(&registry)
    };
    for _ in (0..NAPS).take_while(|_| !in_backend_call() && is_due()) {
        if !do_due(Permit::through(id)) {
            clock::sleep(clock::MILLISECOND);
        }
    }
}

/// A loose lease does not count, as it stands for a registration that the program made itself.
fn has_unprotected_region(registry: &Registry, id: DomainId, hides: bool) -> bool {
    let domain = id.domain;
    let mut regions =
        registry.regions().overlapping(Selection::ALL, Extent::ALL).filter(|region| region.belongs_to(domain));
    id.is_current()
        && domain.usage(registry).regions > 0
        && regions.any(|region| {
            let life = region.life(registry);
            life.loose_leases == 0
                && (hides || life.kind.rules().ends == Ends::ByItsOwner || registry.lease_count(region) > 0)
        })
}

fn across_fork(phase: Phase) {
    state::across_fork(phase);
    if phase == Phase::Child {
        // The only thread there is may keep the lock across system calls.
        fork::repair_in_child(|| disown(&mut state::lock()));
    }
}

fn disown(registry: &mut Registry) {
    notifier::forget_in_child();
    notifier::hear_news(registry);
    registry.disown(|kind, extent| {
        let pinned = extent.round_out(pages::size());
        if kind.rules().pins && map::first_span_in(pinned).is_some() && !pages::is_mapped(pinned) {
            pages::plug_holes(pinned);
            held::give_up_absent(pinned);
        }
    });
    reuse::after_fork(registry);
}
