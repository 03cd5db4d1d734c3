//! Registers for a request that no region serves.

use super::Domain;
use super::acquire::Request;
use super::budget::Scope;
use super::drain::{self, Permit};
use super::lease::{Lease, Record};
use super::place::Place;
use super::region::{Kind, Region, Stage};
use super::registry::{self, Lock, SHARED};
use super::window::{Ambition, Plan};
use crate::os::{Error, Limit, TurnGuard, clock, limits, pages};

/// Why one try at registering failed.
enum Setback {
    Budget(Scope, Error),
    Backend(i32),
    Final(Error),
}

impl Domain {
    /// Registers, making room and asking for less until it works or nothing is left to try.
    pub(super) fn register(&'static self, request: &Request, record: &'static Record) -> Result<Lease, Error> {
        let mut turn = self.take_turn()?;
        registry::lock().expire(self);
        let (mut ambition, mut refusals) = (Ambition::Window, 0);
        let outcome = loop {
            let _ = drain::drain(self, &turn);
            let (plan, setback) = match self.try_register(request, ambition, record) {
                Ok(lease) => break Ok(lease),
                Err(failure) => failure,
            };
            let (scope, batch, error) = match setback {
                Setback::Final(error) => break Err(error),
                Setback::Budget(scope, error) => (scope, 1, error),
                Setback::Backend(errno) if means_no_room(errno) => {
                    refusals += 1;
                    let (scope, error) = describe_refusal(errno);
                    (scope, 1usize.checked_shl(refusals - 1).unwrap_or(0), error)
                }
                Setback::Backend(_) if !matches!(plan.kind, Kind::Transient | Kind::Pool) => {
                    ambition = Ambition::Literal;
                    continue;
                }
                Setback::Backend(errno) => {
                    break Err(Error::reported(errno, "the backend refused the range with errno {}"));
                }
            };
            // No eviction would cure this, whatever errno value or budget came first.
            if matches!(request.place, Place::Unknown) && !pages::is_mapped(request.range) {
                break Err(Error::new(libc::EFAULT, "the range is not mapped"));
            }
            let has_evicted;
            (turn, has_evicted) = self.make_room(turn, scope, batch, matches!(setback, Setback::Backend(_)))?;
            // A window gets a second try, as one eviction is often all that a full device needs.
            if plan.extent != request.range && (!has_evicted || refusals > 1) {
                ambition = Ambition::Exact;
            } else if !has_evicted {
                break Err(error);
            }
        };
        let has_touched_others = outcome.is_ok() && registry::lock().enforce(self);
        drain::end_turn(self, turn);
        if has_touched_others {
            drain::settle(Permit::Everyone);
        }
        outcome
    }

    /// Evicts up to `batch` regions. If the domain has none, `may_widen` lets other domains give theirs.
    fn make_room(
        &'static self,
        turn: TurnGuard<'static>,
        scope: Scope,
        batch: usize,
        may_widen: bool,
    ) -> Result<(TurnGuard<'static>, bool), Error> {
        let evict = |scope| {
            let mut registry = registry::lock();
            (0..batch).take_while(|_| registry.evict(self, scope)).count() > 0
        };
        let has_evicted = scope == Scope::Domain && evict(scope);
        if has_evicted || batch == 0 || (scope != Scope::Process && !may_widen) {
            return Ok((turn, has_evicted));
        }
        // Waiting for another domain's turn while having one's own could deadlock.
        drain::end_turn(self, turn);
        let has_evicted = drain::settle_fully(Permit::Everyone) || {
            let has_evicted = evict(Scope::Process);
            drain::settle_fully(Permit::Everyone);
            has_evicted
        };
        Ok((self.take_turn()?, has_evicted))
    }

    /// One call of the backend, in the domain's turn.
    fn try_register(
        &'static self,
        request: &Request,
        ambition: Ambition,
        record: &'static Record,
    ) -> Result<Lease, (Plan, Setback)> {
        let region = SHARED.regions.take();
        let mut registry = registry::lock();
        // Another thread may have registered it while this one waited for the turn.
        let found = registry.find(self, request, record).map(Ok);
        let plan = registry.plan(self, request, if found.is_some() { Ambition::Literal } else { ambition });
        let refusal = || {
            registry
                .check_room(self, plan.extent)
                .err()
                .map(|(scope, error)| Err((plan, Setback::Budget(scope, error))))
        };
        if let Some(outcome) = found.or_else(refusal) {
            // SAFETY: it came from the slab, and was not used.
            region.inspect(|region| unsafe { SHARED.regions.put(region) });
            return outcome;
        }
        let region = region.ok_or((plan, Setback::Final(Error::NO_MEMORY)))?;
        self.call_backend(registry, region, &plan, request, record).map_err(|errno| (plan, Setback::Backend(errno)))
    }

    fn call_backend(
        &'static self,
        mut registry: Lock,
        region: &'static Region,
        plan: &Plan,
        request: &Request,
        record: &'static Record,
    ) -> Result<Lease, i32> {
        registry.admit(region, self, plan);
        let mut lease = registry.begin_counted(record, region, request);
        let device = self.setup.get(&registry).device;
        drop(registry);
        let began = clock::precise();
        let result = device.call_register(plan.extent, plan.access);
        let took = clock::since(began);
        let mut registry = registry::lock();
        registry.count(self, |stats| {
            stats.backend_ns += took;
            stats.misses += u64::from(result.is_ok() && plan.kind != Kind::Pool);
            stats.failed_registrations += u64::from(result.is_err());
        });
        lease.keys = result.inspect_err(|_| {
            registry.retire(region);
            registry.end_counted_keeping(record);
            registry.forget(region);
        })?;
        registry.activate(region, lease.keys);
        if region.stage.get(&registry) == Stage::Active && plan.kind.is_shared() {
            registry.supersede(self, region, plan, request);
            registry.remember(self, region, request, plan.extent);
        }
        Ok(lease)
    }
}

fn means_no_room(errno: i32) -> bool {
    matches!(errno, libc::ENOMEM | libc::ENOSPC | libc::EAGAIN | libc::ENOBUFS | libc::EINVAL | libc::EPERM)
}

/// Whose regions could cure a refusal, and what to say if they do not.
fn describe_refusal(errno: i32) -> (Scope, Error) {
    match limits::memlock().filter(|_| matches!(errno, libc::ENOMEM | libc::EPERM)) {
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
