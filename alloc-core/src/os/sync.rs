//! The atomics of the lock-free protocols, in one place so that a model checker can replace them.

pub use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
