//! Opening, maintaining and closing domains.

use super::sized::WithSize;
use super::{answer, given};
use core::ffi::{c_int, c_uint, c_void};
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use rdmalloc_core::backend::{io_uring, verbs};
use rdmalloc_core::os::Error;
use rdmalloc_core::os::thread;
use rdmalloc_core::register::{Device, Domain, Flags, Hooks, Keys, Limits, Options, Reuse};

/// `rdmalloc_domain *`.
pub type Handle = Option<&'static Domain>;
type Output<'a> = Option<&'a mut MaybeUninit<&'static Domain>>;

pub fn named(domain: Handle) -> Result<&'static Domain, Error> {
    given(domain, "the domain is NULL")
}

/// `rdmalloc_options`.
#[repr(C)]
struct RawOptions {
    reuse: u32,
    flags: u32,
    max_bytes: usize,
    max_regions: usize,
    max_region_length: usize,
    idle_ns: u64,
}

impl RawOptions {
    fn limits(&self) -> Limits {
        Limits { max_bytes: self.max_bytes, max_regions: self.max_regions, idle_ns: self.idle_ns }
    }

    fn parse(&self) -> Result<Options, Error> {
        let reuse = match self.reuse {
            0 => None,
            1 => Some(Reuse::Revoke),
            2 => Some(Reuse::Keep),
            other => {
                return Err(Error::new(libc::EINVAL, "options.reuse is {}, which is no policy").with(other as usize));
            }
        };
        let [defer, background, notifier, on_demand, no_overlap] = [1, 2, 4, 8, 16].map(|bit| self.flags & bit != 0);
        if self.flags >= 32 {
            return Err(
                Error::new(libc::EINVAL, "options.flags has unknown bits, of value {}").with(self.flags as usize & !31)
            );
        }
        let flags = Flags { defer, background, notifier, on_demand, no_overlap };
        Ok(Options { reuse, flags, limits: self.limits(), max_region_length: self.max_region_length })
    }
}

/// `rdmalloc_backend`.
#[repr(C)]
struct RawBackend {
    reg: Option<unsafe extern "C" fn(*mut c_void, *mut c_void, usize, c_uint, *mut Keys) -> c_int>,
    dereg: Option<unsafe extern "C" fn(*mut c_void, *const Keys) -> c_int>,
}

/// `rdmalloc_hooks`.
#[repr(C)]
struct RawHooks {
    on_register: Option<unsafe extern "C" fn(*mut c_void, *const Keys, c_uint, *mut *mut c_void) -> c_int>,
    on_retire: Option<unsafe extern "C" fn(*mut c_void, *const Keys, *mut c_void) -> c_int>,
    on_deregister: Option<unsafe extern "C" fn(*mut c_void, *const Keys, *mut c_void)>,
}

/// # Safety
/// `options` is NULL or valid.
unsafe fn open(
    options: *const WithSize<RawOptions>,
    output: Output<'_>,
    open: impl FnOnce(&Options) -> Result<&'static Domain, Error>,
) -> c_int {
    answer(|| {
        let output = given(output, "the place for the domain is NULL")?;
        // SAFETY: the caller's promise.
        let options = unsafe { WithSize::read(options) }?.parse()?;
        output.write(thread::uncancellable(|| open(&options))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_domain_open(
    backend: *const WithSize<RawBackend>,
    context: *mut c_void,
    options: *const WithSize<RawOptions>,
    output: Output<'_>,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe {
        open(options, output, |options| {
            let RawBackend { reg, dereg } = WithSize::read(backend)?;
            let (reg, dereg) = given(reg.zip(dereg), "the backend, its reg or its dereg is NULL")?;
            Domain::open(Device { may_hide_pages: true, ..Device::new(reg, dereg, context) }, options)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_domain_open_verbs(
    pd: Option<NonNull<verbs::ProtectionDomain>>,
    options: *const WithSize<RawOptions>,
    output: Output<'_>,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { open(options, output, |options| verbs::open(given(pd, "the protection domain is NULL")?, options)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_domain_open_io_uring(
    ring: c_int,
    first_slot: c_uint,
    slots: c_uint,
    options: *const WithSize<RawOptions>,
    output: Output<'_>,
) -> c_int {
    // SAFETY: the header's contract.
    unsafe { open(options, output, |options| io_uring::open(ring, first_slot, slots, options)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_domain_set_limits(domain: Handle, options: *const WithSize<RawOptions>) -> c_int {
    // SAFETY: the header's contract.
    answer(|| named(domain)?.set_limits(unsafe { WithSize::read(options) }?.limits()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_domain_set_hooks(
    domain: Handle,
    hooks: *const WithSize<RawHooks>,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the header's contract.
    answer(|| unsafe {
        let RawHooks { on_register, on_retire, on_deregister } = WithSize::read(hooks)?;
        named(domain)?.set_hooks((!hooks.is_null()).then_some(Hooks { on_register, on_retire, on_deregister, context }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_domain_flush(domain: Handle) -> c_int {
    answer(|| named(domain)?.flush())
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_domain_progress(domain: Handle) -> c_int {
    answer(|| named(domain)?.progress())
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_domain_needs_progress(domain: Handle) -> c_int {
    domain.is_some_and(Domain::needs_progress).into()
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_domain_progress_fd(domain: Handle, output: Option<&mut MaybeUninit<c_int>>) -> c_int {
    answer(|| {
        let (domain, output) = (named(domain)?, given(output, "the place for the descriptor is NULL")?);
        output.write(domain.progress_descriptor()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_domain_close(domain: Handle) -> c_int {
    answer(|| named(domain)?.close())
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_domain_abandon(domain: Handle) -> c_int {
    answer(|| named(domain)?.close_or_disconnect())
}
