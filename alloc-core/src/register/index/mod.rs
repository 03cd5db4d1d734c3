//! Ways to find a record by its addresses. They know nothing else about it.

mod hash;
mod intervals;
mod slices;

pub use hash::{HashIndex, Table};
pub use intervals::{Adapter, Interval, IntervalTree, Query};
pub use slices::{Entry, SliceIndex};
