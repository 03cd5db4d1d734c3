//! The choices: how much to register, what fits, and which region goes. Nothing here calls a backend.

pub mod budget;
pub mod evict;
pub mod slack;
pub mod tiles;
pub mod window;
