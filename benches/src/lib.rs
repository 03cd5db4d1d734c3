//! Loads shared libraries for the criterion benchmarks, so that two mallocs can meet in one process.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStringExt;

/// Never unloaded. Its symbols stay out of the global scope, so it does not become the process's malloc.
pub struct Library(*mut c_void);

#[derive(Clone, Copy)]
pub struct Malloc {
    pub malloc: extern "C" fn(usize) -> *mut c_void,
    pub free: unsafe extern "C" fn(*mut c_void),
}

impl Library {
    pub fn glibc() -> Self {
        Self::open(c"libc.so.6")
    }

    /// The release build, from the folder above this benchmark's.
    pub fn rdmalloc() -> Self {
        let program = std::env::current_exe().expect("/proc is mounted");
        let path = program.with_file_name("../../release/librdmalloc.so");
        assert!(path.exists(), "librdmalloc.so is not built: run `make bench-criterion`");
        Self::open(&CString::new(path.into_os_string().into_vec()).expect("a path holds no NUL"))
    }

    fn open(name: &CStr) -> Self {
        // SAFETY: the constructors of both libraries may run at any time.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        // SAFETY: after a failure, `dlerror` returns a C string.
        assert!(!handle.is_null(), "{:?}", unsafe { CStr::from_ptr(libc::dlerror()) });
        Self(handle)
    }

    /// # Safety
    ///
    /// `F` is the function's pointer type.
    pub unsafe fn function<F>(&self, name: &CStr) -> F {
        // SAFETY: the handle is open, and the name is a C string.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        assert!(!address.is_null(), "the library has no {name:?}");
        // SAFETY: by this function's contract.
        unsafe { std::mem::transmute_copy(&address) }
    }

    pub fn malloc(&self) -> Malloc {
        // SAFETY: these are the types that C gives them.
        unsafe { Malloc { malloc: self.function(c"malloc"), free: self.function(c"free") } }
    }
}
