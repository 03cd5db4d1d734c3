//! `librdmalloc.so`: the symbols of `rdmalloc-exports`, and C++'s operators.

#![no_std]

mod cxx;

rdmalloc_exports::c_library!();

// Without LTO, the unwind tables of Rust's `core` name this function, and the library would not load.
#[cfg(panic = "abort")]
core::arch::global_asm!(".weak rust_eh_personality", ".hidden rust_eh_personality", ".set rust_eh_personality, 0");
