//! The program under test: slots that all threads share, so blocks and leases pass between them.
//!
//! An operation locks the slots that it uses, and does nothing if another thread has one. It never holds the
//! oracle's lock while it calls rdmalloc.

mod adopted;
mod audit;
mod blocks;
mod domains;
mod foreign;
mod fork;
mod leases;
mod pools;
mod reentry;
mod threads;

use crate::oracle::{self, call::Call};
use crate::outside::faults::{self, Site};
use crate::outside::{CALLBACKS, Callbacks, system};
use crate::script::{ADOPTED, BLOCKS, Case, DOMAINS, FOREIGN_REGIONS, Faults, LEASES, Operation, POOLS, Setup, Step};
use rdmalloc_core::os::{clock, settings};
use rdmalloc_core::register::{self, PoolMemory};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// What a case did.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub first_fault: Option<Site>,
    /// Calls of rdmalloc. A step may make none, or several.
    pub operations: u64,
    pub counters: register::DomainStats,
    /// Reads through the keys of a real ring.
    pub transfers: u64,
}

/// Runs a case, and panics if a guarantee is broken. It leaves the heap empty.
pub fn run(case: &Case) -> Outcome {
    run_rounds(case.setup, [case.steps.as_slice()])
}

/// As [`run`], for steps that come in rounds. Each round has new threads, and what the last one left.
pub fn run_rounds<'a>(setup: Setup, rounds: impl IntoIterator<Item = &'a [Step]>) -> Outcome {
    begin(setup);
    faults::follow(setup.faults);
    rounds.into_iter().for_each(if setup.concurrent { threads::at_once } else { threads::in_turns });
    let first_fault = faults::follow(Faults::None);
    (0..DOMAINS).for_each(|domain| domains::set_slow_peers(domain, false));
    if first_fault.is_some() {
        audit::next_calls_work();
    }
    clear();
    audit::nothing_is_left();
    let (operations, transfers) = (oracle::call::COUNT.load(Relaxed), leases::TRANSFERS.load(Relaxed));
    Outcome { first_fault, operations, counters: register::total_stats(), transfers }
}

fn begin(setup: Setup) {
    CALLBACKS.get_or_init(|| Callbacks { reenter: reentry::reenter, let_go: foreign::let_go });
    oracle::lock().setup = setup;
    system::CLOCK.fetch_max(if setup.concurrent { 0 } else { clock::SECOND }, Relaxed);
    if setup.pages_stay {
        settings::make_pages_stay();
    }
    let switch = |is_on| if is_on { "auto" } else { "off" };
    for (name, value) in [
        ("RDMALLOC_BACKGROUND", switch(setup.concurrent)),
        ("RDMALLOC_HUGE_PAGES", switch(setup.huge_pages)),
        ("RDMALLOC_DECAY", if setup.concurrent { "20ms" } else { "5s" }),
        ("RDMALLOC_REUSE", if setup.waits_for_owners { "revoke" } else { "auto" }),
        ("RDMALLOC_KEEP_BYTES", &setup.keep_bytes.to_string()),
        ("RDMALLOC_TOTAL_BYTES", &setup.total_bytes.to_string()),
    ] {
        rdmalloc_core::set(name, value).unwrap();
    }
}

fn clear() {
    oracle::lock().setup.reentrant = false;
    (0..BLOCKS).for_each(|block| blocks::free(block, false));
    (0..LEASES).for_each(leases::release);
    (0..FOREIGN_REGIONS).for_each(foreign::drop_region);
    (0..DOMAINS).for_each(domains::flush);
    (0..POOLS).for_each(|pool| pools::close(pool, false));
    (0..DOMAINS).for_each(|domain| domains::close(domain, false));
    (0..ADOPTED).for_each(|range| adopted::disown(range, false));
    trim();
}

fn trim() {
    let (_, events) = Call::busy("trim").run(register::trim);
    if is_orderly() && events.faults == 0 {
        audit::nothing_lingers(|region| !region.is_deferred);
    }
}

fn perform(operation: Operation) {
    match operation {
        Operation::Allocate { block, size, alignment, zeroed } => blocks::allocate(block, size, alignment, zeroed),
        Operation::Free { block, sized } => blocks::free(block, sized),
        Operation::Reallocate { block, size } => blocks::reallocate(block, size),
        Operation::Acquire { lease, domain, ask } => leases::acquire(lease, domain, ask),
        Operation::Transfer { lease } => leases::transfer(lease),
        Operation::Release { lease } => leases::release(lease),
        Operation::Clone { lease, clone } => leases::clone(lease, clone),
        Operation::Revoke { lease } => leases::revoke(lease),
        Operation::Invalidate { target, part } => domains::invalidate(target, part),
        Operation::Retire { target, part } => domains::retire(target, part),
        Operation::SetHooks { domain } => domains::set_hooks(domain),
        Operation::SlowPeers { domain, are_slow } => domains::set_slow_peers(domain, are_slow),
        Operation::Open { domain, spec } => domains::open(domain, spec),
        Operation::Flush { domain } => domains::flush(domain),
        Operation::Progress { domain } => domains::progress(domain),
        Operation::SetLimits { domain, limits } => domains::set_limits(domain, limits),
        Operation::Close { domain, releases_first } => domains::close(domain, releases_first),
        Operation::OpenPool { pool, domain, options } => pools::open(pool, domain, options, PoolMemory::default()),
        Operation::OpenBoundPool { pool, domain, options } => {
            pools::open(pool, domain, options, PoolMemory { node: Some(0), ..PoolMemory::default() })
        }
        Operation::AttachPool { pool, domain, access } => pools::attach(pool, domain, access),
        Operation::TrimPool { pool, frees_first } => pools::trim(pool, frees_first),
        Operation::AllocateInPool { pool, block, size, alignment } => pools::allocate(pool, block, size, alignment),
        Operation::ClosePool { pool, frees_first } => pools::close(pool, frees_first),
        Operation::Adopt { range, has_identity } => adopted::adopt(range, has_identity),
        Operation::Disown { range, releases_first } => adopted::disown(range, releases_first),
        Operation::ReplaceAllocation { range } => adopted::replace_allocation(range),
        Operation::HoldForeign { region, block, part } => foreign::hold(region, block, part),
        Operation::DropForeign { region } => foreign::drop_region(region),
        Operation::MakeRoom { regions } => {
            Call { may_release_pages: false, ..Call::busy("make_room") }.run(|| register::make_room(regions));
        }
        Operation::Trim => trim(),
        // Threads that run at once are on the real clock.
        Operation::Wait { .. } if oracle::lock().setup.concurrent => {}
        Operation::Wait { milliseconds } => _ = system::CLOCK.fetch_add(milliseconds * clock::MILLISECOND, Relaxed),
        Operation::Audit => audit::walks_agree(),
        Operation::Fork { hides_pinned } => fork::fork(hides_pinned),
        Operation::ExitThread => {}
    }
    if oracle::lock().setup.validates {
        register::validate();
    }
}

/// Whether nothing happens beside the running operation, so that its whole effect can be foretold.
fn is_orderly() -> bool {
    let setup = oracle::lock().setup;
    !setup.concurrent && !setup.reentrant
}

/// Never zero.
fn unique_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}
