//! What an owner says about the memory that it has us adopt.

use crate::os::{Error, errno};
use core::ffi::{c_int, c_void};

/// `rdmalloc_adopt_options`.
#[derive(Clone, Copy, Debug, Default)]
pub struct AdoptOptions {
    /// Only carried, for backends to look up.
    pub tag: u64,
    pub dmabuf: Option<Dmabuf>,
    pub identity: Option<Identity>,
}

/// Where a range begins in a dma-buf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dmabuf {
    pub descriptor: c_int,
    pub offset: u64,
}

/// Numbers the allocations of an owner that frees without telling us.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// Writes the number of the allocation at an address, and returns 0 or an errno value.
    pub identify: unsafe extern "C" fn(*mut c_void, *const c_void, *mut u64) -> c_int,
    pub context: *mut c_void,
}

// SAFETY: `adopt` has its caller promise that any thread may call it.
unsafe impl Send for Identity {}

impl AdoptOptions {
    /// The identity of the allocation at an address; zero for an owner that gives none. No lock may be held.
    ///
    /// # Safety
    /// The range that has these options stays adopted during the call.
    #[inline]
    pub(in crate::register) unsafe fn identity_at(&self, address: usize) -> Result<u64, Error> {
        let Some(Identity { identify, context }) = self.identity else { return Ok(0) };
        let mut identity = 0;
        // SAFETY: promised to `adopt`, for as long as the range is adopted.
        let call = || unsafe { identify(context, core::ptr::with_exposed_provenance(address), &mut identity) };
        match errno::preserved(call) {
            0 => Ok(identity),
            status => {
                Err(Error::reported(status.saturating_abs(), "the adopted range's identity callback gave errno {}"))
            }
        }
    }
}
