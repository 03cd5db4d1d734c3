//! A global allocator that keeps RDMA and io_uring registrations right.
//!
//! A device reads and writes only registered memory, and registering is slow. rdmalloc is the heap, so
//! it knows when a registration can be used again and when it must end. Any `Vec` of plain data is then
//! a DMA buffer, with no pool and no copy:
//!
//! ```
//! use rdmalloc::{Domain, Options};
//!
//! #[global_allocator]
//! static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;
//!
//! # fn main() -> std::io::Result<()> {
//! let ring = io_uring::IoUring::new(8)?;
//! let domain = Domain::io_uring(&ring, Options::new())?;
//!
//! let mut samples = vec![0f32; 1 << 16];
//! for _ in 0..100 {
//!     let buffer = domain.register(samples)?;
//!     let _for_the_device = buffer.keys().buffer_index();
//!     samples = buffer.into_inner();
//! }
//! assert_eq!(domain.stats()?.registrations, 1);
//! # Ok(())
//! # }
//! ```
//!
//! | to | use |
//! |---|---|
//! | register with a device | a [`Domain`]: [`io_uring`](Domain::io_uring), [`verbs_raw`](Domain::verbs_raw), or a [`Backend`] |
//! | give a buffer to the local device | [`Domain::register`], and the [`buffer`] module |
//! | give a buffer to a peer | [`Domain::expose`] |
//! | use one buffer on several devices | [`MultiRegistered`] and [`Exposed::expose_in`] |
//! | build a transport on borrowed memory | [`Domain::acquire`] and [`Domain::acquire_raw`] |
//! | keep data on each region, and tell peers when it ends | [`Hooks`] |
//! | wake an event loop for a domain's work | [`Domain::progress_fd`] |
//! | allocate from memory that is registered once | a [`Pool`] |
//! | cache a shared segment, or a GPU's memory | [`Adopted`] |
//! | look inside, or tune | [`inspect`] and [`settings`] |
//!
//! If rdmalloc is not the global allocator, all of it stays correct, and [`is_live`] says that nothing
//! but pools and static data is cached.
//!
//! # Features
//!
//! | feature | adds |
//! |---|---|
//! | `bytes` | `Bytes` and `BytesMut` as buffers |
//! | `serde` | serialization of statistics, queries and options |
//! | `rdma-sys` | the `verbs` module: typed PDs and scatter-gather entries. It needs libclang and rdma-core's headers |
//! | `override` | rdmalloc as the executable's C `malloc` too, watching other libraries' verbs calls; see `watches_verbs` |
//!
//! It runs on Linux with glibc, on x86-64 and AArch64. The oldest Rust that builds it is the package's `rust-version`.

#![warn(missing_docs, missing_debug_implementations, clippy::missing_errors_doc, clippy::missing_panics_doc)]
#![allow(clippy::result_large_err, reason = "an error gives back what the call took, and must not allocate to do so")]

mod adopted;
pub mod buffer;
#[cfg(feature = "override")]
mod c_malloc;
mod domain;
mod error;
mod flags;
mod heap;
pub mod inspect;
mod keys;
mod lease;
mod pool;
pub mod settings;
mod startup;
#[cfg(feature = "rdma-sys")]
pub mod verbs;

pub use adopted::{AdoptOptions, Adopted, AdoptedInfo};
pub use buffer::{Exposed, InFlight, MultiRegistered, Part, Registered};
#[cfg(feature = "override")]
pub use c_malloc::watches_verbs;
pub use domain::{Backend, Domain, DomainId, Hooks, Limits, Options, Reuse};
pub use error::{Error, Limit, Rejected, Result};
pub use flags::{Access, Mode};
pub use heap::{Rdmalloc, is_live, trim};
pub use keys::Keys;
pub use lease::{Lease, invalidate, retire};
pub use pool::{Pool, PoolOptions, PoolVec};

pub use {allocator_api2, bytemuck};

/// The release that this is.
pub const VERSION: &str = rdmalloc_core::VERSION;

// `cargo package` moves the README into the crate, and changes the variable to match.
#[cfg(doctest)]
#[doc = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", env!("CARGO_PKG_README")))]
mod readme {}
