//! Registers for a request that no region serves, making room and asking for less until it works.

use super::einval::Inquiry;
use super::room::{self, Amount};
use super::{Backend, Permit, do_due, find_out_if_hiding, lookup, reuse};
use crate::os::{Error, Extent, Isolated, Limit, clock, limits, pages};
use crate::register::memory::{Place, Request};
use crate::register::policy::budget::{self, Scope};
use crate::register::policy::window::{self, Level};
use crate::register::policy::{evict, tiles};
use crate::register::state::{self, CountedLease, Domain, Guard, Locked, Plan, Region, Spare};
use crate::register::types::{Ends, Keys};
use crate::span::huge_pages;

/// Why one try at registering failed.
enum Failure {
    Budget(Scope, Error),
    Backend(i32),
    NoMemory,
    /// Regions that it must not overlap have been retired, or for this reason cannot be.
    Overlap(Option<Error>),
}

/// Begins the lease, and returns its keys. No region served the request when the domain had made `registrations`.
pub fn register(
    domain: &'static Domain,
    request: &Request,
    lease: &CountedLease,
    registrations: u64,
) -> Result<Keys, Error> {
    // A region may have been passed over for its slack, and is better than none.
    let passed_over = |error| lookup::lease_any(&mut state::lock(), domain, request, lease).ok_or(error);
    make_region(domain, request, lease, registrations).or_else(passed_over)
}

fn make_region(
    domain: &'static Domain,
    request: &Request,
    lease: &CountedLease,
    registrations: u64,
) -> Result<Keys, Error> {
    let mut backend = Backend::wait_for(domain)?;
    if evict::may_expire(domain) {
        evict::expire(&mut state::lock(), domain);
    }
    let (level, inquiry, spare) = (Level::Window, Inquiry::default(), None);
    let mut miss = Miss {
        domain,
        request,
        lease,
        registrations,
        spare,
        level,
        refusals: 0,
        inquiry,
        has_retried: false,
        waits: 0,
    };
    let (outcome, has_touched_others) = loop {
        let _ = backend.drain();
        let (extent, verdict);
        (extent, (backend, verdict)) = match miss.try_register(&backend) {
            Ok((registry, keys)) => break (Ok(keys), miss.conclude(registry, &backend)),
            Err((plan, failure)) => (plan.extent, miss.recover(backend, &plan, failure)?),
        };
        if let Err(error) = verdict {
            break (Err(room::give_up(domain, extent, error)), false);
        }
    };
    backend.leave();
    if has_touched_others {
        do_due(Permit::ALL_BACKENDS);
    }
    outcome
}

/// How many registrations there will have been when the next domain is asked whether it hides pages.
static NEXT_LOOK: Isolated<Locked<u64>> = Isolated(Locked::new(0));

/// Finds out whether the new region's domain splits mappings, if there are so many regions that it matters.
fn look_for_hiding(mut registry: Guard, backend: &Backend, region: Extent) -> Guard {
    let (domain, most) = (backend.id.domain, budget::splitting_regions(&registry));
    let registrations = || registry.total().registrations();
    if domain.hides_pages(&registry).is_some()
        || registry.total().active_regions <= most
        || registrations() < *NEXT_LOOK.get(&registry)
    {
        return registry;
    }
    let next_look = registrations() + most as u64 / 8;
    drop(registry);
    find_out_if_hiding(backend.id, region);
    registry = state::lock();
    // The answer takes a walk over the mappings. So where domains turn out not to hide, only a sample of them is asked.
    if domain.hides_pages(&registry) == Some(false) {
        NEXT_LOOK.set(&mut registry, next_look);
    }
    registry
}

/// What has been tried for one request.
pub(super) struct Miss<'a> {
    pub domain: &'static Domain,
    pub request: &'a Request,
    pub lease: &'a CountedLease,
    /// The domain's count of those when the request was last looked up.
    registrations: u64,
    /// The record for its region.
    spare: Option<Spare>,
    pub level: Level,
    /// How often the backend has said that it has no room.
    refusals: u32,
    pub inquiry: Inquiry,
    /// Whether the regions that were delayed have been tried again.
    has_retried: bool,
    /// How often it has waited for the kernel to unpin.
    waits: u64,
}

/// The inner error ends the acquire, and the outer one says that the domain has closed.
pub(super) type Recovery = Result<(Backend, Result<(), Error>), Error>;

impl Miss<'_> {
    /// At most one call of the backend.
    fn try_register(&mut self, backend: &Backend) -> Result<(Guard, Keys), (Plan, Failure)> {
        let Self { domain, request, lease, .. } = *self;
        self.spare = self.spare.take().or_else(Region::spare);
        let mut registry = state::lock();
        // Another thread may have registered it while this one waited for the mutex.
        let registrations = domain.usage(&registry).registrations();
        if core::mem::replace(&mut self.registrations, registrations) != registrations
            && let Some(keys) = lookup::lease_cached(&mut registry, domain, request, lease)
        {
            return Ok((registry, keys));
        }
        let plan = match domain.setup(&registry).flags.no_overlap {
            true => tiles::plan(&registry, domain, request, self.level),
            false => window::plan(&registry, domain, request, self.level),
        };
        if let outcome @ (Ok(true) | Err(_)) = tiles::make_way(&mut registry, domain, plan.extent) {
            return Err((plan, Failure::Overlap(outcome.err())));
        }
        budget::check_room(&registry, domain, plan.extent)
            .map_err(|(scope, error)| (plan, Failure::Budget(scope, error)))?;
        let spare = self.spare.take().ok_or((plan, Failure::NoMemory))?;
        let (mut registry, keys) = call_backend(backend, registry, spare, &plan, request, lease)
            .map_err(|errno| (plan, Failure::Backend(errno)))?;
        registry.count(domain, |stats| stats.misses += u64::from(plan.kind.rules().ends != Ends::ByItsOwner));
        Ok((registry, keys))
    }

    /// After a success. True if other domains may have lost regions too.
    fn conclude(&self, registry: Guard, backend: &Backend) -> bool {
        let mut registry = look_for_hiding(registry, backend, self.request.range);
        self.close_inquiry(&mut registry);
        evict::enforce_budgets(&mut registry, self.domain)
    }

    /// Changes something for the next try, if anything is left that could help.
    fn recover(&mut self, backend: Backend, plan: &Plan, failure: Failure) -> Recovery {
        // No eviction would cure this, whatever errno value or budget came first.
        let is_unmapped = || matches!(self.request.place, Place::Unknown) && !pages::is_mapped(self.request.range);
        match failure {
            Failure::NoMemory => Ok((backend, Err(Error::NO_MEMORY))),
            Failure::Overlap(None) => Ok((backend, Ok(()))),
            Failure::Overlap(Some(error)) if core::mem::replace(&mut self.has_retried, true) => {
                Ok((backend, Err(error)))
            }
            Failure::Overlap(Some(_)) => {
                state::lock().retry_stranded(self.domain);
                Ok((backend, Ok(())))
            }
            Failure::Backend(errno) if !room::is_lacking(errno) && errno != libc::EINVAL => {
                Ok((backend, self.ask_literally(plan, errno)))
            }
            _ if is_unmapped() => Ok((backend, Err(Error::new(libc::EFAULT, "the range is not mapped")))),
            // A peer may have answered since, which would spare an eviction.
            _ if !core::mem::replace(&mut self.has_retried, true) && state::lock().retry_delayed(self.domain) => {
                Ok((backend, Ok(())))
            }
            Failure::Budget(scope, error) => {
                let (backend, has_evicted) = room::make(backend, scope, Amount::ONE, scope == Scope::Process)?;
                // Another thread's `free` may have retired a region since the last drain, or deregistered one.
                let _ = backend.drain();
                let has_room = has_evicted || budget::check_room(&state::lock(), self.domain, plan.extent).is_ok();
                Ok((backend, if has_room || self.ask_for_less(plan) { Ok(()) } else { Err(error) }))
            }
            Failure::Backend(libc::EINVAL) => self.after_einval(backend, plan),
            Failure::Backend(errno) => self.after_no_room(backend, plan, errno),
        }
    }

    /// Evicts twice as many regions after each refusal.
    fn after_no_room(&mut self, backend: Backend, plan: &Plan, errno: i32) -> Recovery {
        let (scope, error) = room::describe(errno);
        self.domain.note_no_room(&mut state::lock(), plan.extent);
        let batch = Amount { regions: 1usize.checked_shl(self.refusals).unwrap_or(0), bytes: 0 };
        self.refusals += 1;
        let (backend, has_evicted) = room::make(backend, scope, batch, scope != Scope::Nowhere)?;
        // A window gets a second try, as one eviction is often all that a full device needs.
        let asks_for_less = (!has_evicted || self.refusals > 1) && self.ask_for_less(plan);
        let may_work = has_evicted || asks_for_less || (scope == Scope::Process && self.wait_for_unpinning());
        Ok((backend, if may_work { Ok(()) } else { Err(error) }))
    }

    pub fn ask_for_less(&mut self, plan: &Plan) -> bool {
        let has_less = self.level == Level::Window
            && (plan.extent != self.request.range || plan.is_on_huge_pages || plan.slack > 0);
        if has_less {
            self.level = Level::Exact;
        }
        has_less
    }

    /// For a refusal that is not about room: the wider range or the local write that we added may be its cause.
    pub fn ask_literally(&mut self, plan: &Plan, errno: i32) -> Result<(), Error> {
        // An adopted range may have guard pages, or be mapped only in part, and its owner vouches for the rest.
        if matches!(self.request.place, Place::Adopted(_))
            && plan.extent != self.request.range
            && self.ask_for_less(plan)
        {
            return Ok(());
        }
        let was_literal = core::mem::replace(&mut self.level, Level::Literal) == Level::Literal;
        match (plan.kind.rules().ends, errno) {
            (Ends::WithItsLease, _) if plan.kind.rules().found.is_shared() && !was_literal => Ok(()),
            (Ends::WhenEvicted, _) => Ok(()),
            (Ends::WithItsLease | Ends::ByItsOwner, libc::EPERM) if limits::memlock() == Some(0) => {
                Err(Error::new(errno, "the backend may pin nothing: RLIMIT_MEMLOCK (ulimit -l) is 0 bytes")
                    .met(Limit::Memlock))
            }
            (Ends::WithItsLease | Ends::ByItsOwner, _) => {
                let explain = self.domain.setup(&state::lock()).device.explain;
                Err(explain(errno).unwrap_or(Error::reported(errno, "the backend refused the range with errno {}")))
            }
        }
    }

    /// Pauses if the kernel may still be charging for regions that are gone.
    fn wait_for_unpinning(&mut self) -> bool {
        const PAUSE: u64 = 20 * clock::MILLISECOND;
        /// Other threads may go on deregistering for good.
        const MOST: u64 = 4 * clock::SECOND / PAUSE;
        self.waits += 1;
        let waits = self.waits <= MOST && state::lock().is_unpinning();
        if waits {
            clock::sleep(PAUSE);
        }
        waits
    }
}

/// Registers as planned, and begins the lease.
pub(super) fn call_backend(
    backend: &Backend,
    mut registry: Guard,
    spare: Spare,
    plan: &Plan,
    request: &Request,
    lease: &CountedLease,
) -> Result<(Guard, Keys), i32> {
    let (domain, rules) = (backend.id.domain, plan.kind.rules());
    let region = registry.admit(spare, domain, plan);
    registry.begin_lease(lease, region, request.range, request.mode.loose);
    let (mut registry, result) = backend.call(registry, |device| {
        if plan.splits_huge_pages {
            huge_pages::split_around(plan.extent);
        } else if rules.pins {
            huge_pages::advise_before_filling(plan.extent);
        }
        device.call_register(plan.extent, plan.access)
    });
    let keys = result.inspect_err(|_| {
        registry.count(domain, |stats| stats.failed_registrations += 1);
        registry.retire(region);
        registry.end_lease(lease);
        reuse::forget(&mut registry, region);
    })?;
    let (mut registry, introduced) = backend.introduce(registry, region, &keys);
    introduced.inspect_err(|_| {
        // It is registered, so it leaves as any other region does.
        registry.count(domain, |stats| stats.failed_registrations += 1);
        registry.retire(region);
        registry.activate(domain, region, keys);
        registry.end_lease(lease);
    })?;
    let is_shared = rules.found.is_shared() && !region.life(&registry).is_retired;
    if is_shared && !request.place.needs_exact_bounds(plan.access) {
        lookup::supersede(&mut registry, domain, region);
    }
    registry.activate(domain, region, keys);
    if is_shared {
        lookup::remember(&registry, domain, region, request, plan.extent);
    }
    Ok((registry, keys))
}
