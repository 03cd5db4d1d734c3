//! Queries, walks and counters.

use super::answer;
use super::domain::Handle;
use super::last_error::fail;
use super::sized::WithSize;
use core::ffi::{c_int, c_void};
use rdmalloc_core::os::thread;
use rdmalloc_core::register::{self, Domain, DomainStats, RegionInfo, SpanInfo, Stats};

type Visitor<T> = Option<unsafe extern "C" fn(*mut c_void, &WithSize<T>) -> c_int>;

/// # Safety
/// `visit` may be called with `context`.
unsafe fn walk<T>(items: impl Iterator<Item = T>, visit: Visitor<T>, context: *mut c_void) -> c_int {
    let Some(visit) = visit else { return fail(libc::EINVAL, format_args!("the function to call is NULL")) };
    // SAFETY: the caller's promise.
    let call = |item| unsafe { visit(context, &WithSize::new(item)) };
    thread::uncancellable(|| items.map(call).find(|&status| status != 0)).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_walk_spans(visit: Visitor<SpanInfo>, context: *mut c_void) -> c_int {
    // SAFETY: the header's contract.
    unsafe { walk(register::spans(), visit, context) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_walk_regions(domain: Handle, visit: Visitor<RegionInfo>, context: *mut c_void) -> c_int {
    // SAFETY: the header's contract.
    unsafe { walk(register::regions(domain), visit, context) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_query(address: *const u8, info: *mut WithSize<SpanInfo>) -> c_int {
    // SAFETY: the header's contract.
    answer(|| unsafe { WithSize::write(info, || register::query(address)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_domain_get_stats(domain: Handle, stats: *mut WithSize<DomainStats>) -> c_int {
    // SAFETY: the header's contract.
    answer(|| unsafe { WithSize::write(stats, || domain.map_or_else(|| Ok(register::total_stats()), Domain::stats)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_get_stats(stats: *mut WithSize<Stats>) -> c_int {
    // SAFETY: the header's contract.
    answer(|| unsafe { WithSize::write(stats, || Ok(register::heap_stats())) })
}
