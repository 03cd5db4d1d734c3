//! The malloc family, with glibc's results and `errno` values.
//!
//! It has every name that glibc's `malloc.o` defines for others, or a static link would pull that in too.

/// Defines one C function under several names, which the compiler turns into aliases. None may call another:
/// a tool that wraps `malloc` reaches ours as `__libc_malloc`.
macro_rules! export {
    ($(#[$about:meta])* $($name:ident)|+ ($($parameters:tt)*) -> $result:ty $body:block) => {
        export!(@each [$(#[$about])*] $($name)+, ($($parameters)*) -> $result $body);
    };
    (@each [$($about:tt)*] $first:ident $($rest:ident)*, $($function:tt)+) => {
        $($about)*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $first $($function)+
        export!(@each [] $($rest)*, $($function)+);
    };
    (@each [], $($function:tt)+) => {};
}

mod aligned;
mod basic;
mod information;
mod tuning;

use core::ffi::{c_int, c_void};
use core::ptr;
use rdmalloc_core::os::errno;

#[inline(always)]
pub fn or_enomem(block: *mut u8) -> *mut c_void {
    if block.is_null() { failure(libc::ENOMEM) } else { block.cast() }
}

#[cold]
pub fn failure(errno: c_int) -> *mut c_void {
    errno::set(errno);
    ptr::null_mut()
}
