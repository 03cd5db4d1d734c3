//! Acquiring and releasing.

use super::domain::{Handle, named};
use super::{answer, given};
use core::ffi::{c_int, c_uint, c_void};
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::slice;
use rdmalloc_core::os::Error;
use rdmalloc_core::register::{self, Access, Domain, FrontDoor, Lease, Mode};

type Output<'a> = Option<&'a mut MaybeUninit<Lease>>;

fn parse(access: c_uint, flags: c_uint) -> Result<(Access, Mode), Error> {
    let (access, [exact, hit_only, at_least]) = (Access::from_bits(access)?, [1, 2, 4].map(|bit| flags & bit != 0));
    match flags & !7 {
        0 => Ok((if at_least { access.or_more() } else { access }, Mode { exact, hit_only, loose: false })),
        unknown => Err(Error::new(libc::EINVAL, "flags has unknown bits, of value {}").with(unknown as usize)),
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_acquire(
    domain: Handle,
    address: *const u8,
    length: usize,
    access: c_uint,
    output: Output<'_>,
) -> c_int {
    match (domain, output) {
        (Some(domain), Some(place)) => domain.acquire_through(address, length, access, Door(place), |status| status),
        (_, output) => acquire_plainly(domain, address, length, access, output),
    }
}

/// It has the fast path's arguments, so that those can stay in their registers.
#[inline(never)]
extern "C" fn acquire_plainly(
    domain: Handle,
    address: *const u8,
    length: usize,
    access: c_uint,
    output: Output<'_>,
) -> c_int {
    acquire(domain, address, length, access, 0, output)
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_acquire_with(
    domain: Handle,
    address: *const u8,
    length: usize,
    access: c_uint,
    flags: c_uint,
    output: Output<'_>,
) -> c_int {
    acquire(domain, address, length, access, flags, output)
}

/// The caller's place for the lease.
#[repr(transparent)]
struct Door<'a>(&'a mut MaybeUninit<Lease>);

impl FrontDoor for Door<'_> {
    type Answer = c_int;

    #[inline(always)]
    fn grant(self, lease: Lease) -> c_int {
        self.0.write(lease);
        0
    }

    #[inline(always)]
    fn acquire_slowly(self, domain: &'static Domain, address: *const u8, length: usize, access: c_uint) -> c_int {
        acquire_plainly(Some(domain), address, length, access, Some(self.0))
    }
}

#[inline(never)]
extern "C" fn acquire(
    domain: Handle,
    address: *const u8,
    length: usize,
    access: c_uint,
    flags: c_uint,
    output: Output<'_>,
) -> c_int {
    answer(|| {
        let (domain, output) = (named(domain)?, given(output, "the place for the lease is NULL")?);
        let (access, mode) = parse(access, flags)?;
        output.write(domain.acquire_with(address, length, access, mode)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_acquire_iov(
    domain: Handle,
    buffers: *const libc::iovec,
    count: usize,
    access: c_uint,
    flags: c_uint,
    leases: *mut MaybeUninit<Lease>,
) -> c_int {
    answer(|| {
        let (domain, (access, mode)) = (named(domain)?, parse(access, flags)?);
        if count == 0 {
            return Ok(());
        }
        given(
            (!buffers.is_null() && !leases.is_null()).then_some(()),
            "the buffers or the place for the leases is NULL",
        )?;
        // SAFETY: the header's contract: both arrays have that many elements.
        let (buffers, leases) =
            unsafe { (slice::from_raw_parts(buffers, count), slice::from_raw_parts_mut(leases, count)) };
        domain.acquire_all(
            buffers.iter().map(|buffer| (buffer.iov_base.cast_const().cast(), buffer.iov_len)),
            access,
            mode,
            leases,
        )
    })
}

/// It takes pointers, since both may be the same.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_lease_clone(lease: *const Lease, clone: *mut Lease) -> c_int {
    answer(|| {
        let place = given(NonNull::new(clone), "the place for the clone is NULL")?;
        // SAFETY: the header's contract.
        unsafe { place.write(given(lease.as_ref(), "the lease is NULL")?.try_clone()?) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_lease_data(lease: Option<&Lease>) -> *mut c_void {
    lease.map_or(ptr::null_mut(), Lease::data)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_release(lease: Option<&Lease>) {
    if let Some(lease) = lease {
        // SAFETY: the header's contract.
        unsafe { lease.release_in_place() }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_release_revoke(lease: Option<&Lease>) -> c_int {
    // SAFETY: the header's contract.
    answer(|| unsafe { given(lease, "the lease is NULL")?.revoke_in_place() })
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_invalidate(address: *const u8, length: usize) -> c_int {
    answer(|| register::invalidate(address, length))
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_retire(address: *const u8, length: usize) -> c_int {
    answer(|| register::retire(address, length))
}
