//! The calls by which a domain's owner follows its regions, whatever the backend is.

use super::device::call;
use super::{Access, Keys};
use core::ffi::{c_int, c_uint, c_void};
use core::ptr;

/// `rdmalloc_hooks`, less `size`, and their context. Each is called as a backend is.
#[derive(Clone, Copy)]
pub struct Hooks {
    /// Before a region's first lease. It stores the region's data, or refuses the region.
    pub on_register: Option<unsafe extern "C" fn(*mut c_void, *const Keys, c_uint, *mut *mut c_void) -> c_int>,
    /// Once a region is out of service. The region stays registered until this has returned 0.
    pub on_retire: Option<unsafe extern "C" fn(*mut c_void, *const Keys, *mut c_void) -> c_int>,
    /// Once a region's key is dead. It is the last use of the data.
    pub on_deregister: Option<unsafe extern "C" fn(*mut c_void, *const Keys, *mut c_void)>,
    pub context: *mut c_void,
}

// SAFETY: `Domain::set_hooks` has its caller promise that other threads may call them.
unsafe impl Send for Hooks {}

/// How far a domain's hooks have followed one region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hearing {
    /// There are none, or they have refused it.
    #[default]
    Unknown,
    /// They have yet to hear that it is retired.
    Owed,
    /// They have heard, and have not let it go.
    Pending,
    Agreed,
}

impl Hooks {
    /// Returns the region's data.
    pub(in crate::register) fn call_register(&self, keys: &Keys, access: Access) -> Result<*mut c_void, i32> {
        let mut data = ptr::null_mut();
        if let Some(hook) = self.on_register {
            // SAFETY: promised to `Domain::set_hooks`; the caller holds the domain's backend mutex.
            call(|| unsafe { hook(self.context, keys, access.bits(), &mut data) })?;
        }
        Ok(data)
    }

    pub(in crate::register) fn call_retire(&self, keys: &Keys, data: *mut c_void) -> Result<(), i32> {
        // SAFETY: as above.
        self.on_retire.map_or(Ok(()), |hook| call(|| unsafe { hook(self.context, keys, data) }))
    }

    pub(in crate::register) fn call_deregister(&self, keys: &Keys, data: *mut c_void) {
        // SAFETY: as above.
        let _ = self.on_deregister.map(|hook| call(|| (unsafe { hook(self.context, keys, data) }, 0).1));
    }
}
