//! What rdmalloc calls. Each call is shown to the oracle, may be made to fail, and may call rdmalloc back.

pub mod device;
pub mod faults;
pub(crate) mod hooks;
pub(crate) mod system;

use rdmalloc_core::os::Extent;
use std::sync::OnceLock;

/// The program's code that runs inside rdmalloc's calls.
pub(crate) struct Callbacks {
    /// In every backend call, and in the hooks on the calls that release pages.
    pub reenter: fn(),
    /// When the owners of regions over a range are asked to let go.
    pub let_go: fn(Extent),
}

pub(crate) static CALLBACKS: OnceLock<Callbacks> = OnceLock::new();

fn reenter() {
    CALLBACKS.get().inspect(|callbacks| (callbacks.reenter)());
}
