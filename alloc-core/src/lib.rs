//! The heap and the registration cache behind rdmalloc. Programs use the `rdmalloc` crate or the C
//! library; this crate's interface may change in any release.
//!
//! It is `no_std`, never calls malloc, and never unwinds. Each layer imports only those below it:
//!
//! | layer | job |
//! |---|---|
//! | [`statistics`] | the summary at exit, and the file of samples |
//! | [`backend`] | verbs, io_uring, callbacks |
//! | [`register`] | domains, regions, leases, windows, budgets |
//! | [`heap`] | size classes, thread heaps, remote frees |
//! | [`span`] | descriptors, the address map, free spans, decay |
//! | [`os`] | system calls, locks, thread state, settings |

#![no_std]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("rdmalloc runs on Linux, on x86-64 and AArch64");

#[cfg(test)]
extern crate std;

pub mod backend;
pub mod heap;
pub mod os;
mod process;
pub mod register;
pub mod span;
pub mod statistics;

pub use process::{owns, set, start};

/// The release that this is.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
