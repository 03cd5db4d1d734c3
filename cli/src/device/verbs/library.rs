//! Loads libibverbs.

use super::abi::*;
use crate::problem::Problem;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::OnceLock;

macro_rules! library {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// Absent before rdma-core 35.
            ibv_is_fork_initialized: Option<unsafe extern "C" fn() -> c_uint>,
        }

        fn load() -> Result<Library, String> {
            // SAFETY: the name is a C string. The library is never unloaded.
            let handle = unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) };
            if handle.is_null() {
                // SAFETY: dlopen has just failed on this thread, so there is a message.
                return Err(unsafe { text(libc::dlerror()) });
            }
            // SAFETY: each type is that of the function's declaration in <infiniband/verbs.h>.
            unsafe {
                Ok(Library {
                    $($name: resolve(handle, concat!(stringify!($name), "\0"), c"IBVERBS_1.1")
                        .ok_or(concat!("it lacks ", stringify!($name)))?,)*
                    ibv_is_fork_initialized: resolve(handle, "ibv_is_fork_initialized\0", c"IBVERBS_1.13"),
                })
            }
        }
    };
}

library! {
    fn ibv_fork_init() -> c_int;
    fn ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    fn ibv_free_device_list(*mut *mut ibv_device);
    fn ibv_get_device_name(*mut ibv_device) -> *const c_char;
    fn ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    fn ibv_close_device(*mut ibv_context) -> c_int;
    fn ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    fn ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    fn ibv_query_gid(*mut ibv_context, u8, c_int, *mut [u64; 2]) -> c_int;
    fn ibv_port_state_str(c_uint) -> *const c_char;
    fn ibv_wc_status_str(c_uint) -> *const c_char;
    fn ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    fn ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    fn ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut c_void, c_int) -> *mut ibv_cq;
    fn ibv_destroy_cq(*mut ibv_cq) -> c_int;
    fn ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    fn ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    fn ibv_destroy_qp(*mut ibv_qp) -> c_int;
    fn ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_uint) -> *mut ibv_mr;
    fn ibv_dereg_mr(*mut ibv_mr) -> c_int;
}

/// Finds a function by its version, because a plain lookup can give the 1.0 interface.
///
/// # Safety
/// `handle` is an open library, `name` ends with a NUL, and `F` is the function's pointer type.
unsafe fn resolve<F>(handle: *mut c_void, name: &str, version: &CStr) -> Option<F> {
    // SAFETY: by the caller's promise.
    unsafe {
        NonNull::new(libc::dlvsym(handle, name.as_ptr().cast(), version.as_ptr()))
            .map(|address| std::mem::transmute_copy(&address))
    }
}

pub fn library() -> Result<&'static Library, Problem> {
    static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
    LIBRARY.get_or_init(load).as_ref().map_err(|cause| {
        let cure = "Install rdma-core: libibverbs1 and ibverbs-providers on Debian, libibverbs on Red Hat.";
        Problem::new(format!("libibverbs cannot be loaded: {cause}"), cure)
    })
}

/// Does what a verbs program that forks must do before it registers anything. Where the kernel copies pinned pages
/// at a fork, that is nothing.
pub fn protect_registrations_from_fork() -> anyhow::Result<()> {
    let verbs = library()?;
    // SAFETY: neither call has a precondition.
    unsafe {
        if verbs.ibv_is_fork_initialized.is_none_or(|status| status() != IBV_FORK_UNNEEDED) {
            succeeded((verbs.ibv_fork_init)())?;
        }
    }
    Ok(())
}

/// # Safety
/// `string` is a C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: by the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

/// For the calls that return an errno value, or in some providers -1.
pub fn succeeded(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(result)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// An object of libibverbs, destroyed when it is dropped. Drop it before those that it was made from.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

impl<T> Owned<T> {
    /// # Safety
    /// `object` is what a call has just returned: null, with errno set, or an object for `destroy`.
    pub unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        NonNull::new(object).map(|object| Self { object, destroy }).ok_or_else(io::Error::last_os_error)
    }

    pub fn as_non_null(&self) -> NonNull<T> {
        self.object
    }

    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    pub fn destroy(self) -> io::Result<()> {
        let this = std::mem::ManuallyDrop::new(self);
        // SAFETY: the object is ours, and is not destroyed again.
        succeeded(unsafe { (this.destroy)(this.as_ptr()) })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours.
        unsafe { (self.destroy)(self.as_ptr()) };
    }
}
