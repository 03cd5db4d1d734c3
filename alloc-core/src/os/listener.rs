//! A registration cache that does not hook libc, and has to be told by name when pages leave.

use super::{Extent, Isolated};
use once_cell::race::OnceRef;

/// Each is called with no lock held, never inside `malloc`, and may deregister and call `free`.
pub struct Listener {
    /// The pages of this range are about to leave, or would if the cache let go of them.
    pub let_go: fn(Extent),
    /// The background thread's round, for work that the cache has put off.
    pub catch_up: fn(),
}

static LISTENER: Isolated<OnceRef<'static, Listener>> = Isolated(OnceRef::new());

/// There is room for one.
pub fn install(listener: &'static Listener) {
    LISTENER.get_or_init(|| listener);
}

pub fn get() -> Option<&'static Listener> {
    LISTENER.get()
}
