//! The `override` feature: this crate as the process's C `malloc`, with the verbs watch.

use rdmalloc_core::os::settings;
use rdmalloc_exports as _;
use std::ffi::c_void;

unsafe extern "C" {
    /// One of the watch's entries, which stands for all.
    fn ibv_unimport_mr(region: *mut c_void);
}

/// Whether rdmalloc sees the verbs registrations of libraries that are loaded at run time, as MPI's are.
///
/// An executable shows the loader only the symbols that it is told to, and a dependency cannot tell the
/// linker. So the program's own `build.rs` needs this line, and rdmalloc warns at start-up without it:
///
/// ```
/// println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol=ibv_*");
/// ```
///
/// It is false, with no warning, under `RDMALLOC_VERBS=off`.
#[must_use]
pub fn watches_verbs() -> bool {
    !settings::VERBS.is("off") && is_exported()
}

fn is_exported() -> bool {
    // SAFETY: the name is a C string, and `dlerror` only clears what a failed look-up leaves.
    let (first, _) = unsafe { (libc::dlsym(libc::RTLD_DEFAULT, c"ibv_unimport_mr".as_ptr()), libc::dlerror()) };
    first.addr() == (ibv_unimport_mr as *const ()).addr()
}

pub(crate) fn warn_if_hidden() {
    if !settings::VERBS.is("off") && !is_exported() {
        settings::warn(format_args!(
            "other libraries' verbs calls cannot be watched: link this executable with -Wl,--export-dynamic-symbol=ibv_*, or set RDMALLOC_VERBS=off"
        ));
    }
}
