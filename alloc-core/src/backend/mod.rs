//! The backends that come with rdmalloc. For a user's callbacks there is [`Device::new`](crate::register::Device::new).

pub mod io_uring;
mod on_demand;
pub mod verbs;
