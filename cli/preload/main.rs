//! The library that `rdmalloc run` preloads after `cargo install`.
//!
//! Cargo installs only programs, so this is one to Cargo, and `build.rs` has it linked as a shared object. C++ programs
//! reach it through their own runtime's `new`.

#![no_std]
#![no_main]

rdmalloc_exports::c_library!();
