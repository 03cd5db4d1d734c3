//! Functions of libraries that may be absent. Every look-up may allocate.

use super::{errno, thread};
use core::ffi::{CStr, c_char, c_void};
use core::num::NonZeroUsize;
use core::ptr::NonNull;
use once_cell::race::OnceNonZeroUsize;

unsafe extern "C" {
    fn dlvsym(library: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void;
}

/// A shared library that is loaded at its first use, and stays loaded.
pub struct Library {
    name: &'static CStr,
    handle: OnceNonZeroUsize,
}

impl Library {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, handle: OnceNonZeroUsize::new() }
    }

    /// Uses a copy that is loaded already, perhaps under another name, unless one is in use.
    pub fn adopt(&self, handle: NonNull<c_void>) {
        let _ = self.handle.set(handle.expose_provenance());
    }

    /// The library's own definition, never an interposer's.
    pub fn symbol(&self, name: &CStr, version: &CStr) -> Option<NonNull<c_void>> {
        errno::preserved(|| {
            // SAFETY: the name is a C string.
            let open =
                || NonZeroUsize::new(unsafe { libc::dlopen(self.name.as_ptr(), libc::RTLD_NOW) } as usize).ok_or(());
            let handle = self.handle.get_or_try_init(|| thread::uncancellable(open)).ok()?;
            // SAFETY: the handle is open, and the names are C strings.
            NonNull::new(unsafe { dlvsym(handle.get() as *mut c_void, name.as_ptr(), version.as_ptr()) })
        })
    }
}
