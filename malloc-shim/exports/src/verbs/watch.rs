//! Holds on the heap memory under other code's regions, and their counts for the statistics.
//!
//! A hold begins before the real call that makes a region, and ends after the one that ends it. Its
//! record leaves the table before that call, as the provider frees the `ibv_mr` and another thread's
//! next one may have the same address.

use super::abi::{Context, Mr, Request, access, rereg};
use super::table::{Chain, Record, Table};
use core::ffi::c_int;
use rdmalloc_core::os::{Isolated, errno, fork};
use rdmalloc_core::register::{Access, Foreign, Keys};
use rdmalloc_core::statistics::foreign::{Counted, timed};

pub struct Watched {
    context: usize,
    hold: Option<Foreign>,
    /// After a change that failed in the device, which may have left either range registered.
    maybe: Option<Foreign>,
    /// Once the region has been made.
    counted: Option<Counted>,
}

/// By the address of the `ibv_mr`.
static WATCHED: Isolated<Table<Watched>> = Isolated(Table::new());

pub fn across_fork(phase: fork::Phase) {
    WATCHED.across_fork(phase);
}

/// An on-demand region follows the page tables, so it matters only for what its remote key opens.
/// An implicit one opens everything, and holding it would stop the heap from ever shrinking.
fn needs_hold(request: Request) -> bool {
    let is_remote = request.access & (access::REMOTE | access::MW_BIND) != 0;
    request.access & access::ON_DEMAND == 0 || (is_remote && request.length != usize::MAX)
}

fn begin(context: *mut Context, request: Request) -> Result<Record<Watched>, c_int> {
    let hold = needs_hold(request).then(|| Foreign::hold(request.addr.cast(), request.length)).flatten();
    WATCHED.record(Watched { context: context.addr(), hold, maybe: None, counted: None }).ok_or(libc::ENOMEM)
}

fn count(request: Request) -> Counted {
    Counted::new(if request.access & access::ON_DEMAND == 0 { request.length } else { 0 })
}

/// Watches the region that `make` registers.
pub fn register(
    context: *mut Context,
    request: Request,
    make: impl FnOnce() -> Result<*mut Mr, c_int>,
) -> Result<*mut Mr, c_int> {
    let mut record = begin(context, request)?;
    let mr = timed(make)?;
    record.counted = Some(count(request));
    if let Some(hold) = &record.hold {
        // SAFETY: the region was just made, and nobody else has it yet.
        let keys = unsafe { Keys { lkey: (*mr).lkey, rkey: (*mr).rkey.into(), handle: mr.cast(), ..Keys::ZERO } };
        let rights = Access::from_bits(request.access & (access::LOCAL_WRITE | access::REMOTE)).unwrap_or_default();
        hold.describe(keys, rights);
    }
    WATCHED.replace(mr.addr(), record);
    Ok(mr)
}

/// Follows a region to the range of `request`, as far as the result of `change` says that it moved.
pub fn translate(mr: *mut Mr, context: *mut Context, request: Request, change: impl FnOnce() -> c_int) -> c_int {
    let Ok(mut new) = begin(context, request) else {
        errno::set(libc::ENOMEM);
        return rereg::ERR_INPUT;
    };
    let result = timed(change);
    errno::preserved(|| {
        let standing = match (result, WATCHED.remove(mr.addr())) {
            (0 | rereg::ERR_DO_FORK_OLD, old) => {
                drop(old);
                new.counted = Some(count(request));
                Some(new)
            }
            (rereg::ERR_INPUT | rereg::ERR_DONT_FORK_NEW, old) => old,
            (_, Some(mut old)) => {
                old.maybe = new.hold.take().or(old.maybe.take());
                Some(old)
            }
            (_, None) => Some(new),
        };
        if let Some(record) = standing {
            WATCHED.replace(mr.addr(), record);
        }
    });
    result
}

/// Ends the region's hold, if it has one and `end` returns 0.
pub fn deregister(mr: *mut Mr, end: impl FnOnce() -> c_int) -> c_int {
    let record = WATCHED.remove(mr.addr());
    let error = if record.is_some() { timed(end) } else { end() };
    if let Some(record) = record
        && error != 0
    {
        WATCHED.replace(mr.addr(), record);
    }
    error
}

/// The holds of a context's regions, which end when the result is dropped.
pub fn take_all(context: *mut Context) -> Chain<Watched> {
    WATCHED.remove_all(|watched| watched.context == context.addr())
}
