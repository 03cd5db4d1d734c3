//! What an address is: part of a heap block, of a pool's block, of static data, of an adopted range, or of a watched mapping.

pub mod adopted;
pub mod chunks;
pub mod notifier;
mod place;
mod stack;

pub use place::{Place, Request, find_static_data};
pub use stack::Stack;
