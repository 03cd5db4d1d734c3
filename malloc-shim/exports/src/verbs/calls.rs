//! The functions behind the exported names. Each has the contract of libibverbs's, which makes it `unsafe`.

use super::abi::{Context, MASK_ADDR, Mr, MrInitAttr, Pd, Request, rereg};
use super::mode::Mode;
use super::origin::Origin;
use super::{harm, library, mvapich2, serve, watch};
use core::ffi::{c_int, c_uint, c_void};
use core::ptr::null_mut;
use rdmalloc_core::os::errno;
use rdmalloc_core::os::settings::{self, VERBS};
use rdmalloc_core::register::{make_room, within_backend_call};

fn mode() -> Mode {
    Mode::now(reg_mr_iova2_for_library as *const () as usize)
}

/// Calls the real function, if the library has it. The calls that it makes to our exports pass through.
fn forward<F, R>(function: Option<F>, call: impl FnOnce(F) -> R) -> Result<R, c_int> {
    function.map(|function| within_backend_call(|| call(function))).ok_or(libc::EOPNOTSUPP)
}

fn forward_making<F, T>(function: Option<F>, call: impl FnOnce(F) -> *mut T) -> Result<*mut T, c_int> {
    forward(function, call).and_then(|made| if made.is_null() { Err(errno::get()) } else { Ok(made) })
}

fn or_null<T>(result: Result<*mut T, c_int>) -> *mut T {
    result.unwrap_or_else(|error| {
        errno::set(error);
        null_mut()
    })
}

/// # Safety
/// The request's PD is valid.
unsafe fn register(mode: Mode, request: Request, make: impl Fn() -> Result<*mut Mr, c_int>) -> Result<*mut Mr, c_int> {
    if mode == Mode::Pass {
        return make();
    }
    mvapich2::note_registration();
    let mode =
        if serve::knows_flags(request.access) { mode } else { mode.unserved("regions with special access flags") };
    if let Mode::Unserved(which) = mode {
        harm::warn_not_served(request, which);
    }
    // SAFETY: by the caller's promise; the mode is `Serve` only for the libibverbs that domains call.
    if let Some(served) = (mode == Mode::Serve).then(|| unsafe { serve::register(request) }).flatten() {
        return Ok(served);
    }
    // Our idle regions must not make a registration fail that would have succeeded without us.
    let make_with_room = || {
        let mut evictions = 1;
        loop {
            match make() {
                Err(libc::ENOMEM) if VERBS.is("cache") && make_room(evictions) => {
                    evictions = evictions.saturating_mul(4)
                }
                result => return result,
            }
        }
    };
    // SAFETY: by the caller's promise.
    watch::register(unsafe { (*request.pd).context }, request, make_with_room)
}

pub unsafe extern "C" fn reg_mr(pd: *mut Pd, addr: *mut c_void, length: usize, access: c_uint) -> *mut Mr {
    // SAFETY: the caller's arguments, passed on.
    or_null(unsafe {
        let make = || forward_making(library::reg_mr(), |real| real(pd, addr, length, access));
        register(mode(), Request { pd, addr, length, access }, make)
    })
}

pub unsafe extern "C" fn reg_mr_iova(
    pd: *mut Pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut Mr {
    // SAFETY: the caller's arguments, passed on.
    or_null(unsafe {
        let make = || forward_making(library::reg_mr_iova(), |real| real(pd, addr, length, iova, access));
        register(mode().at_iova(addr, iova), Request { pd, addr, length, access }, make)
    })
}

/// # Safety
/// As for `ibv_reg_mr_iova2`.
unsafe fn register_iova2(origin: Origin, request: Request, iova: u64) -> *mut Mr {
    let Request { pd, addr, length, access } = request;
    // SAFETY: the caller's arguments, passed on.
    or_null(unsafe {
        let make = || forward_making(library::reg_mr_iova2(), |real| real(pd, addr, length, iova, access));
        register(mode().for_caller(origin).at_iova(addr, iova), request, make)
    })
}

pub unsafe extern "C" fn reg_mr_iova2(
    pd: *mut Pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut Mr {
    // SAFETY: the caller's arguments, passed on.
    unsafe { register_iova2(Origin::of_iova2(), Request { pd, addr, length, access }, iova) }
}

unsafe extern "C" fn reg_mr_iova2_for_library(
    pd: *mut Pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut Mr {
    // SAFETY: the caller's arguments, passed on.
    unsafe { register_iova2(Origin::Unknown, Request { pd, addr, length, access }, iova) }
}

/// Never served: its attributes may grow.
pub unsafe extern "C" fn reg_mr_ex(pd: *mut Pd, attr: *mut MrInitAttr) -> *mut Mr {
    // SAFETY: the caller's arguments, passed on; `addr` is read only if the mask says that it is set.
    or_null(unsafe {
        let make = || forward_making(library::reg_mr_ex(), |real| real(pd, attr));
        if (*attr).comp_mask & MASK_ADDR == 0 || mode() == Mode::Pass {
            make()
        } else {
            let MrInitAttr { addr, length, access, .. } = *attr;
            register(mode().unserved("regions from ibv_reg_mr_ex"), Request { pd, addr, length, access }, make)
        }
    })
}

pub unsafe extern "C" fn rereg_mr(
    mr: *mut Mr,
    flags: c_int,
    pd: *mut Pd,
    addr: *mut c_void,
    length: usize,
    access: c_uint,
) -> c_int {
    let change = Request { pd, addr, length, access };
    // SAFETY: the caller's arguments, passed on. A request names the region's PD, or the new one that the caller gave.
    unsafe {
        let make = |new: Request| {
            let real = || {
                forward_making(library::reg_mr_iova2(), |real| {
                    real(new.pd, new.addr, new.length, new.addr.addr() as u64, new.access)
                })
            };
            register(Mode::Watch, new, real)
        };
        if let Some(result) = serve::change(mr, flags, change, make, |real| dereg_mr(real)) {
            return result;
        }
        let real = || {
            forward(library::rereg_mr(), |real| real(mr, flags, pd, addr, length, access)).unwrap_or_else(|error| {
                errno::set(error);
                rereg::ERR_INPUT
            })
        };
        if flags & rereg::TRANSLATION == 0 || mode() == Mode::Pass {
            return real();
        }
        watch::translate(mr, (*mr).context, change, real)
    }
}

/// `end` ends a real region: the caller's own, or the one that has replaced a served one.
fn deregister(mr: *mut Mr, end: impl Fn(*mut Mr) -> Result<c_int, c_int>) -> c_int {
    mvapich2::before_deregistration();
    let end_real = |real| watch::deregister(real, || end(real).unwrap_or_else(|error| error));
    serve::deregister(mr, end_real).unwrap_or_else(|| end_real(mr))
}

pub unsafe extern "C" fn dereg_mr(mr: *mut Mr) -> c_int {
    // SAFETY: it is given a real region of the caller's.
    deregister(mr, |mr| forward(library::dereg_mr(), |real| unsafe { real(mr) }))
}

/// The caller has finished with the region, which whoever it was shared with may have ended.
pub unsafe extern "C" fn unimport_mr(mr: *mut Mr) {
    // SAFETY: it is given a real region of the caller's.
    deregister(mr, |mr| forward(library::unimport_mr(), |real| unsafe { real(mr) }).map(|()| 0));
}

/// A provider's half of every deregistration. Its argument begins with the `ibv_mr`.
pub unsafe extern "C" fn cmd_dereg_mr(mr: *mut Mr) -> c_int {
    if serve::is_served(mr) {
        settings::warn(format_args!(
            "a region from RDMALLOC_VERBS=cache was given to libibverbs's own ibv_dereg_mr, which cannot end it; \
             run this program with RDMALLOC_VERBS=watch"
        ));
        return libc::EINVAL;
    }
    mvapich2::before_deregistration();
    // SAFETY: the provider's argument, passed on.
    watch::deregister(mr, || forward(library::cmd_dereg_mr(), |real| unsafe { real(mr) }).unwrap_or_else(|error| error))
}

/// It comes before any registration and under no cache's lock, which makes it the time to prepare.
pub unsafe extern "C" fn alloc_pd(context: *mut Context) -> *mut Pd {
    let mode = mode();
    // SAFETY: the caller's argument, passed on.
    let made = forward_making(library::alloc_pd(), |real| unsafe { real(context) });
    if let (Mode::Serve, Ok(pd)) = (mode, made) {
        harm::warn_about_gpu();
        // SAFETY: the PD was just made, by the libibverbs that domains call.
        unsafe { serve::domain_of(pd) };
    }
    or_null(made)
}

pub unsafe extern "C" fn dealloc_pd(pd: *mut Pd) -> c_int {
    // SAFETY: the caller's argument, passed on.
    let result = serve::close_pd(pd).and_then(|()| forward(library::dealloc_pd(), |real| unsafe { real(pd) }));
    result.unwrap_or_else(|error| {
        errno::set(error);
        error
    })
}

pub unsafe extern "C" fn unimport_pd(pd: *mut Pd) {
    serve::abandon(|_, its_pd| its_pd == pd.addr());
    // SAFETY: the caller's argument, passed on.
    let _ = forward(library::unimport_pd(), |real| unsafe { real(pd) });
}

/// The kernel ends the regions that the context still has.
pub unsafe extern "C" fn close_device(context: *mut Context) -> c_int {
    serve::abandon(|its_context, _| its_context == context.addr());
    let _holds = watch::take_all(context);
    // SAFETY: the caller's argument, passed on.
    forward(library::close_device(), |real| unsafe { real(context) }).unwrap_or(-1)
}
