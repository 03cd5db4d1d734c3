//! `mallopt` and `malloc_trim`.

use core::ffi::c_int;
use rdmalloc_core::os::settings;
use rdmalloc_core::register;

/// The largest `M_MXFAST`, the only parameter for which glibc refuses a value.
const LARGEST_FAST_BIN: c_int = 160;

export! {
    /// The trim threshold can ask that no page leave its address. `M_MMAP_MAX` alone cannot, as glibc
    /// still trims under it, and MVAPICH 4 sets it only for speed.
    mallopt | __libc_mallopt(parameter: c_int, value: c_int) -> c_int {
        match parameter {
            libc::M_MXFAST => return (0..=LARGEST_FAST_BIN).contains(&value).into(),
            libc::M_TRIM_THRESHOLD if settings::means_never(value as u64) => settings::make_pages_stay(),
            _ => {}
        }
        1
    }
}

/// The heap has no top to leave padding at.
#[unsafe(no_mangle)]
extern "C" fn malloc_trim(_padding: usize) -> c_int {
    (register::trim() > 0).into()
}
