//! Spans: runs of slices that hold one large block, many small ones, or nothing.
//!
//! This layer knows nothing of devices. Whoever pins pages installs a [`Holder`], which hears of a
//! held block's `free` and is asked before any page leaves.

pub mod background;
pub(crate) mod canaries;
pub mod decay;
mod descriptor;
mod free_bitmap;
mod free_spans;
mod grow;
mod hold_table;
pub mod holder;
pub mod huge_pages;
pub mod map;
pub mod policy;
pub(crate) mod purge;
pub(crate) mod recycle;
pub mod registered;
pub mod release;
pub mod relocate;
mod request;
mod search;
pub mod store;
mod strays;
pub(crate) mod take;
mod validate;
pub mod waiting;

pub use descriptor::{QueueAdapter, Span, SpanQueue, State};
pub use free_bitmap::FreeBitmap;
pub use hold_table::{HoldTable, MAX_BLOCKS};
pub use holder::Holder;
pub use request::Purpose;
pub(crate) use request::{Placement, Request, is_little_slack};
pub use strays::{SpareTable, Strays};

/// From this size a new block gets room to grow behind it, and moves without being copied.
/// It is the size from which glibc always maps a block by itself.
pub const HUGE: usize = 32 * crate::os::MIB;
/// A block shorter than this is a work array or a message buffer, which is reused as it is.
pub const LONG: usize = 8 * crate::os::MIB;
