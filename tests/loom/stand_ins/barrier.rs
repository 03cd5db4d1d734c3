//! The pair of barriers, as the two fences that it promises to be.

use loom::sync::atomic::{Ordering::SeqCst, fence};

pub fn prepare() {}

pub fn light() {
    if !crate::execution::lacks_barriers() {
        fence(SeqCst);
    }
}

pub use light as heavy;
