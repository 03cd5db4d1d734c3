//! The registration cache: domains, their regions, and leases on those.
//!
//! One lock, the registry's, guards the state of every region. It is never held across a backend
//! call; a domain's *turn* makes those one at a time. A hit takes neither: it publishes its lease in
//! a slot of its own thread, and then checks that the region's gate is still open.
//!
//! Every region leaves the same way. It is *retired*, which closes its gate and needs no backend, and
//! is *drained* by the next call that may call its backend, once it has no lease.

mod abandon;
mod access;
mod acquire;
mod budget;
mod device;
mod domain;
mod drain;
mod foreign;
mod fork;
mod freed;
mod gate;
mod hints;
mod hit;
mod inspect;
mod intervals;
mod lease;
mod lifecycle;
mod lookup;
mod memo;
mod miss;
mod notifier;
mod place;
mod pool;
mod region;
mod registry;
mod slot;
mod slot_table;
mod upkeep;
mod window;

pub use abandon::Estate;
pub use access::Access;
pub use acquire::Mode;
pub use device::{Device, Keys, Pinning, in_backend_call, within_backend_call};
pub use domain::{AT_RELEASE, Domain, Flags, Limits, Options, Reuse, UNTIL_EVICTED};
pub use foreign::Foreign;
pub use hit::Glance;
pub use inspect::{
    DomainStats, RegionInfo, RegionState, SpanInfo, SpanState, Stats, query, regions, spans, stats, total_stats,
};
pub use lease::Lease;
pub use pool::{Pool, PoolOptions};
pub(crate) use upkeep::apply_settings;
pub use upkeep::{invalidate, make_room, trim};
