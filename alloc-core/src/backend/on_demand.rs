//! Whether a verbs device pages on demand. `ibv_query_device_ex` is an inline function of the header,
//! so its way to the provider is spelled out here, as the library's ABI fixes it.

use super::verbs::DeviceAttributes;
use crate::os::Error;
use crate::register::Pinning;
use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr;

/// `ibv_context`.
#[repr(C)]
struct Context {
    device_and_operations: [*mut c_void; 33],
    files_and_vectors: [c_int; 3],
    mutex: libc::pthread_mutex_t,
    /// All ones if an [`Extension`] lies just before.
    abi_compat: usize,
}

/// The end of `verbs_context`, which grows at its start.
#[repr(C)]
struct Extension {
    query_device_ex: Option<unsafe extern "C" fn(*mut c_void, *const c_void, *mut Attributes, usize) -> c_int>,
    between: [usize; 11],
    /// Of the extension and the context together.
    size: usize,
}

/// The start of `ibv_device_attr_ex`. A provider fills in as much as it is given.
#[repr(C)]
struct Attributes {
    original: DeviceAttributes,
    comp_mask: u32,
    general_caps: u64,
    transport_caps: [u32; 3],
}

const SUPPORT: u64 = 1 << 0;
const SUPPORT_IMPLICIT: u64 = 1 << 1;

/// # Safety
/// `context` is an open `ibv_context`.
unsafe fn general_caps(context: *mut c_void) -> Result<u64, Error> {
    let mut attributes = MaybeUninit::<Attributes>::zeroed();
    // SAFETY: the context says whether it has an extension, and that says how long it is.
    unsafe {
        let extension = context.cast::<Extension>().wrapping_sub(1);
        let is_extended = (*context.cast::<Context>()).abi_compat == usize::MAX
            && context.cast::<usize>().sub(1).read() >= size_of::<Extension>() + size_of::<Context>();
        let Some(query) = is_extended.then(|| (*extension).query_device_ex).flatten() else { return Ok(0) };
        match query(context, ptr::null(), attributes.as_mut_ptr(), size_of::<Attributes>()).saturating_abs() {
            0 => Ok(attributes.assume_init().general_caps),
            libc::EOPNOTSUPP | libc::ENOSYS => Ok(0),
            errno => Err(Error::reported(errno, "ibv_query_device_ex failed with errno {}")),
        }
    }
}

/// # Safety
/// `context` is an open `ibv_context`.
pub(super) unsafe fn pinning(context: *mut c_void) -> Result<Pinning, Error> {
    // SAFETY: the caller's promise.
    match unsafe { general_caps(context) }? {
        caps if caps & SUPPORT != 0 => Ok(Pinning::OnDemand { implicit: caps & SUPPORT_IMPLICIT != 0 }),
        _ => {
            Err(Error::new(libc::ENOTSUP, "the device or its driver does not offer on-demand paging (ibv_devinfo -v)"))
        }
    }
}
