//! The variables of glibc and of job launchers.
#![no_main]

use rdmalloc_core::os;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

#[path = "../../../alloc-core/src/os/settings/glibc.rs"]
mod glibc;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let names = ["GLIBC_TUNABLES", "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_MAX_", "PMI_RANK", "MPI_LOCALNRANKS"];
    for (name, value) in names.into_iter().zip(bytes.split(|&byte| byte == 0).cycle()) {
        // SAFETY: no other thread reads the environment.
        unsafe { std::env::set_var(name, OsStr::from_bytes(value)) };
    }
    std::hint::black_box((glibc::pages_must_stay(), os::launcher::rank()));
    assert!(os::launcher::ranks_on_node() > 0);
});
