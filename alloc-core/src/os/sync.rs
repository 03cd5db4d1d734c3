//! The atomics of the lock-free protocols, in one place so that a model checker can replace them.

pub use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};
