//! Looking inside: counters, spans and regions, as plain data.
//!
//! A *span* is a run of pages that holds one large block or many small ones. A *region* is one
//! registration.
//!
//! ```
//! # #[global_allocator] static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;
//! use rdmalloc::inspect::{self, SpanState};
//!
//! let matrix = vec![0f64; 1 << 20];
//! let span = inspect::query(&matrix[1000]).expect("it is in the heap");
//! assert_eq!(span.state, SpanState::Large);
//! assert_eq!(span.block.map(|block| block.start), Some(matrix.as_ptr().addr()));
//! assert!(inspect::stats().live_bytes >= 8 << 20);
//! ```

mod regions;
mod spans;
mod stats;

pub use regions::{Region, RegionState, regions};
pub use spans::{Span, SpanState, query, spans};
pub use stats::{DomainStats, Stats, stats, total_stats};
