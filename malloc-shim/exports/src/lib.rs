//! The C symbols of rdmalloc. Whatever links this crate has rdmalloc as its `malloc`.

#![no_std]

mod api;
mod c_library;
mod children;
mod malloc;
mod verbs;

pub use c_library::stop_at_panic;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        children::withhold_preload_if_asked();
        rdmalloc_core::start();
    }
    start
};
