//! `librdmalloc.so` and `librdmalloc.a`: the symbols of `rdmalloc-exports`, and what a library without `std` needs.

#![no_std]

use rdmalloc_exports as _;

#[link(name = "c")]
unsafe extern "C" {}

#[cfg(not(test))]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    rdmalloc_core::os::text::die(format_args!("internal error: {info}"))
}
