//! Running a program on a chosen allocator, and proving that it did.

mod allocator;
mod invocation;
mod proof;

pub use allocator::Allocator;
pub use invocation::{Figures, Invocation, inherited_settings};
