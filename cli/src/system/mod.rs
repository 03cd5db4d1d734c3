//! What the commands need to know about this machine and this process.

pub mod block;
pub mod memory;
pub mod preload;
