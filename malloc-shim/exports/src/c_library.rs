//! What a library without `std` needs.

// Before glibc 2.34, the first two are libraries apart. Named in the macro, they would precede this crate on
// the link line, and without LTO libc's `mallopt` would be taken for ours.
#[cfg(not(target_feature = "crt-static"))]
#[link(name = "dl")]
#[link(name = "pthread")]
#[link(name = "c")]
unsafe extern "C" {}

/// Makes the calling crate a C library with this crate's symbols.
#[macro_export]
macro_rules! c_library {
    () => {
        // Built outside this workspace, a crate lacks its profiles, and only `std` can unwind.
        #[cfg(panic = "unwind")]
        extern crate std;

        #[cfg(panic = "abort")]
        #[panic_handler]
        fn panic(info: &::core::panic::PanicInfo<'_>) -> ! {
            $crate::stop_at_panic(info)
        }
    };
}

#[doc(hidden)]
pub fn stop_at_panic(info: &core::panic::PanicInfo<'_>) -> ! {
    rdmalloc_core::os::text::die(format_args!("internal error: {info}"))
}
