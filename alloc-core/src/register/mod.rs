//! The registration cache: domains, their regions, and leases on those.
//!
//! One lock, the registry's, guards the state of every region. It is never held across a backend call; each domain's
//! backend mutex makes those one at a time. A hit takes neither: it publishes its lease as a hazard pointer, and then
//! checks that the region's gate is still open.
//!
//! Every region leaves the same way. It is *retired*, which closes its gate and needs no backend. Once it has no
//! lease, the next call that may call its backend deregisters it.
//!
//! Each floor imports only those below it:
//!
//! | floor | job |
//! |---|---|
//! | `open`, `inspect`, `trim` | what spans the whole cache, or the heap too |
//! | `sources` | who says that memory is going: the heap, the owners of adopted ranges, other code's regions, `fork`, and time |
//! | `pool` | opening, growing and closing pools, and their blocks' way in and out |
//! | `ops` | acquire, release, deregister, reuse, close |
//! | `policy` | how much to register; budgets; what to evict |
//! | `memory` | what an address is: a block, a pool's chunk, static data, an adopted range, a watched mapping |
//! | `state` | domains, regions and counted leases, under the one lock |
//! | `index`, `hazard` | ways to find a region; hazard pointers |
//! | `types` | the table of memory kinds, rights, backends, options, counters |

mod hazard;
mod index;
mod inspect;
mod memory;
mod open;
mod ops;
mod policy;
mod pool;
mod sources;
mod state;
mod trim;
mod types;

pub use inspect::{RegionInfo, heap_stats, query, regions, spans, stats, total_stats, validate};
pub use memory::chunks::{Block as PoolBlock, Pool, PoolMemory};
pub use ops::{FrontDoor, Lease, invalidate, make_room, retire};
pub use pool::free as free_pooled;
pub(crate) use sources::prepare_for_fork;
pub use sources::{Foreign, abandon_adopted, adopt, disown, query_adopted};
pub use state::Domain;
pub(crate) use trim::apply_settings;
pub use trim::trim;
pub use types::{
    AT_RELEASE, Access, AdoptOptions, Device, Dmabuf, DomainStats, DropHook, Flags, Hooks, Identity, Keys, Limits,
    Mode, Options, Pinning, PoolOptions, RegionState, Reuse, SpanInfo, SpanState, Stats, UNTIL_EVICTED,
    in_backend_call, within_backend_call,
};
