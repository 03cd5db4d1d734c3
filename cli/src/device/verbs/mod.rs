//! Verbs devices, through a libibverbs that is loaded at run time so that the build needs no RDMA package.

mod abi;
mod adapter;
#[cfg(test)]
mod layout_test;
mod library;
mod loopback;
mod route;

pub use adapter::{Adapter, Port};
pub use library::protect_registrations_from_fork;
pub use loopback::{Loopback, RemoteWrite};
pub use route::has_active_port;
