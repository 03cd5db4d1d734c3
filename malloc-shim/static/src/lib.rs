//! `librdmalloc.a`: the symbols of `rdmalloc-exports`.
//!
//! It is a package apart from `librdmalloc.so` in order to leave out C++'s operators. In the object that holds
//! `malloc` they would clash with a program's own, and displace the only ones that can throw: the C++ runtime's.

#![no_std]

rdmalloc_exports::c_library!();
