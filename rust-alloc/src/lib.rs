//! A global allocator that keeps RDMA and io_uring registrations right.

#![warn(missing_docs, missing_debug_implementations, clippy::missing_errors_doc, clippy::missing_panics_doc)]

mod domain;
mod error;
mod flags;
mod heap;
pub mod inspect;
mod keys;
mod lease;
pub mod settings;
mod startup;

pub use domain::{Backend, Domain, DomainId, Limits, Options, Reuse};
pub use error::{Error, Limit, Rejected, Result};
pub use flags::{Access, Mode};
pub use heap::{Rdmalloc, is_live, trim};
pub use keys::Keys;
pub use lease::{Lease, invalidate};

/// The release that this is.
pub const VERSION: &str = rdmalloc_core::VERSION;
