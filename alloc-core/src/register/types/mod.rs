//! Plain data, with no state of its own.

mod access;
mod adopted;
mod device;
mod hooks;
mod kind;
mod options;
mod stats;

pub use access::Access;
pub use adopted::{AdoptOptions, Dmabuf, Identity};
pub use device::{Device, DropHook, Keys, Pinning, in_backend_call, within_backend_call};
pub(super) use hooks::Hearing;
pub use hooks::Hooks;
pub(super) use kind::{Ends, Found, Kind, Kinds, OnFree, Trust, kinds_where};
pub use options::{AT_RELEASE, Flags, Limits, Mode, Options, PoolOptions, Reuse, UNTIL_EVICTED};
pub use stats::{DomainStats, RegionState, SpanInfo, SpanState, Stats};
