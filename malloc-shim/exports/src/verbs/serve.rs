//! Regions served from the cache. Each PD gets a domain, and each registration a lease behind an
//! `ibv_mr` of our own, so that `addr` and `length` read as the caller gave them.

use super::abi::{Context, Mr, Pd, Request, access, rereg};
use super::table::Table;
use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::ptr::NonNull;
use rdmalloc_core::backend::verbs;
use rdmalloc_core::os::{Isolated, errno, fork};
use rdmalloc_core::register::{Access, Domain, Foreign, Lease, Mode, Options};

/// What the caller sees.
#[repr(C)]
struct Facade {
    mr: Mr,
    /// Providers read their own fields here when a window is bound. Zeros describe a plain region.
    providers: [u64; 16],
}

enum Backing {
    /// The hold makes the core count a reuse under the region, and ask the caller's own cache to let go.
    Cached { lease: Lease, _hold: Option<Foreign> },
    /// A real region of its own, after `ibv_rereg_mr`.
    Real(*mut Mr),
}

struct Served {
    facade: UnsafeCell<Facade>,
    /// As the facade has it, which the caller may overwrite.
    request: Request,
    context: *mut Context,
    backing: Backing,
}

// SAFETY: verbs objects may be used from any thread.
unsafe impl Send for Served {}

impl Drop for Backing {
    fn drop(&mut self) {
        if let Self::Cached { lease, .. } = self {
            core::mem::replace(lease, Lease::EMPTY).release();
        }
    }
}

#[derive(Clone, Copy)]
struct PdDomain {
    context: usize,
    pd: usize,
    domain: &'static Domain,
}

struct Tables {
    /// By the address of the facade.
    served: Table<Served>,
    /// By the address of the PD.
    domains: Table<PdDomain>,
}

static TABLES: Isolated<Tables> = Isolated(Tables { served: Table::new(), domains: Table::new() });

pub fn across_fork(phase: fork::Phase) {
    TABLES.served.across_fork(phase);
    TABLES.domains.across_fork(phase);
}

/// After `ibv_fork_init` registered pages are absent in a child, and the caller believes that it has
/// deregistered these. It runs before the core's own handler takes the locks.
pub extern "C" fn flush_before_fork() {
    let mut flushed_up_to = 0;
    loop {
        let mut next: Option<PdDomain> = None;
        TABLES.domains.for_each(|entry| {
            if entry.pd > flushed_up_to && next.is_none_or(|least| entry.pd < least.pd) {
                next = Some(*entry);
            }
        });
        let Some(PdDomain { pd, domain, .. }) = next else { return };
        let _ = domain.flush();
        flushed_up_to = pd;
    }
}

/// Opens the PD's domain if it has none.
///
/// # Safety
/// The PD is valid, and belongs to the libibverbs that domains call.
pub unsafe fn domain_of(pd: *mut Pd) -> Option<&'static Domain> {
    let known = || TABLES.domains.get(pd.addr(), |entry| entry.domain);
    known().or_else(|| {
        // SAFETY: by the caller's promise; the domain is closed before the PD ends.
        let (domain, context) = unsafe { (verbs::open(NonNull::new(pd)?, &Options::default()).ok()?, (*pd).context) };
        let record = TABLES.domains.record(PdDomain { context: context.addr(), pd: pd.addr(), domain });
        if record.is_none_or(|record| TABLES.domains.insert(pd.addr(), record).is_err()) {
            let _ = domain.close();
        }
        known()
    })
}

/// Whether a cached region can have every flag that is asked for.
pub fn knows_flags(bits: u32) -> bool {
    Access::from_bits(bits).is_ok()
}

/// The rights to acquire, unless they need the device's own treatment, or its refusal.
fn cacheable(bits: u32) -> Option<Access> {
    let lacks_local_write =
        bits & (access::REMOTE_WRITE | access::REMOTE_ATOMIC) != 0 && bits & access::LOCAL_WRITE == 0;
    Access::from_bits(bits).ok().filter(|_| !lacks_local_write)
}

/// `None` if the request must go to the device.
///
/// # Safety
/// As for [`domain_of`].
pub unsafe fn register(request: Request) -> Option<*mut Mr> {
    let Request { pd, addr, length, access } = request;
    let rights = cacheable(access).filter(|_| length != 0)?;
    // SAFETY: by the caller's promise.
    let domain = unsafe { domain_of(pd) }?;
    let lease = domain.acquire_with(addr.cast(), length, rights, Mode { loose: true, ..Mode::default() }).ok()?;
    // SAFETY: a verbs lease's handle is its region.
    let mr = Mr { addr, length, ..unsafe { lease.keys.handle.cast::<Mr>().read() } };
    let (context, backing) = (mr.context, Backing::Cached { lease, _hold: Foreign::hold(addr.cast(), length) });
    let facade = UnsafeCell::new(Facade { mr, providers: [0; _] });
    let record = TABLES.served.record(Served { facade, request, context, backing })?;
    let served = record.facade.get().cast::<Mr>();
    TABLES.served.replace(served.addr(), record);
    Some(served)
}

pub fn is_served(mr: *mut Mr) -> bool {
    TABLES.served.get(mr.addr(), |_| ()).is_some()
}

impl Backing {
    /// A lease needs nothing but to be dropped.
    fn end(&self, end_real: impl FnOnce(*mut Mr) -> c_int) -> c_int {
        match *self {
            Self::Cached { .. } => 0,
            Self::Real(mr) => end_real(mr),
        }
    }
}

/// `None` if the region is not a served one.
pub fn deregister(mr: *mut Mr, end_real: impl FnOnce(*mut Mr) -> c_int) -> Option<c_int> {
    let record = TABLES.served.remove(mr.addr())?;
    let error = record.backing.end(end_real);
    if error != 0 {
        TABLES.served.replace(mr.addr(), record);
    }
    Some(error)
}

/// The request after `ibv_rereg_mr`, or `None` where libibverbs would refuse the arguments.
fn changed(old: Request, flags: c_int, given: Request) -> Option<Request> {
    let [moves, changes_pd, changes_access] =
        [rereg::TRANSLATION, rereg::PD, rereg::ACCESS].map(|flag| flags & flag != 0);
    let is_refused = flags & !(rereg::TRANSLATION | rereg::PD | rereg::ACCESS) != 0
        || (moves && (given.addr.is_null() || given.length == 0))
        || (changes_pd && given.pd.is_null())
        || (!changes_access && given.access != 0);
    (!is_refused).then_some(Request {
        pd: if changes_pd { given.pd } else { old.pd },
        access: if changes_access { given.access } else { old.access },
        ..if moves { given } else { old }
    })
}

/// `ibv_rereg_mr` of a served region, or else `None`. Others share its cached region, so it gets a real
/// one of its own. After a failure it is as it was.
pub fn change(
    mr: *mut Mr,
    flags: c_int,
    given: Request,
    make_real: impl FnOnce(Request) -> Result<*mut Mr, c_int>,
    end_real: impl Fn(*mut Mr) -> c_int,
) -> Option<c_int> {
    let mut record = TABLES.served.remove(mr.addr())?;
    let attempt = || {
        let request = changed(record.request, flags, given).ok_or((rereg::ERR_INPUT, libc::EINVAL))?;
        let real = make_real(request).map_err(|error| (rereg::ERR_CMD, error))?;
        let error = record.backing.end(&end_real);
        if error != 0 {
            end_real(real);
            return Err((rereg::ERR_CMD, error));
        }
        // SAFETY: the region was just made, and the caller may not use the facade during this call.
        unsafe { (*mr, record.context) = (real.read(), (*real).context) };
        (record.request, record.backing) = (request, Backing::Real(real));
        Ok(())
    };
    let outcome = attempt();
    TABLES.served.replace(mr.addr(), record);
    Some(outcome.map_or_else(
        |(result, error)| {
            errno::set(error);
            result
        },
        |()| 0,
    ))
}

/// Deregisters the PD's cached regions. EBUSY while the caller has one.
pub fn close_pd(pd: *mut Pd) -> Result<(), c_int> {
    let Some(record) = TABLES.domains.remove(pd.addr()) else { return Ok(()) };
    let outcome = record.domain.close();
    if outcome.is_err() {
        TABLES.domains.replace(pd.addr(), record);
    }
    outcome.map_err(|error| error.errno())
}

/// Ends the served regions and the domains of PDs that are about to go, whatever the caller still has.
/// `is_going` takes the addresses of a context and a PD.
pub fn abandon(is_going: impl Fn(usize, usize) -> bool) {
    drop(TABLES.served.remove_all(|served| is_going(served.context.addr(), served.request.pd.addr())));
    for entry in TABLES.domains.remove_all(|entry| is_going(entry.context, entry.pd)) {
        // It fails in a forked child, where the regions are the parent's.
        let _ = entry.domain.close();
    }
}
