//! What the commands need to know about this machine and this process.

pub mod block;
pub mod bounded;
mod empty_library;
pub mod forwarder;
pub mod memory;
pub mod preload;
mod programs;

pub use programs::search_path;
