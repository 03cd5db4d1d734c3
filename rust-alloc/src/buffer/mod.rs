//! Owned buffers: memory that moves to a device and back with no copy.
//!
//! Each type is one state of a buffer, and allows only what is sound in that state:
//!
//! | type | who else may touch it | you may | the way back |
//! |---|---|---|---|
//! | [`Registered`] | nobody | read and write it | [`into_inner`](Registered::into_inner) |
//! | [`MultiRegistered`] | nobody | the same, with keys in several domains | [`into_inner`](MultiRegistered::into_inner) |
//! | [`InFlight`] | the local device | take its address | `unsafe` [`finish`](InFlight::finish) |
//! | [`Exposed`] | a peer | take its address and key | [`revoke`](Exposed::revoke), which kills the key |
//! | [`Part`] | nobody | read and write one piece | [`into_whole`](Part::into_whole) |
//!
//! All of them own their memory, so to leak one leaks the memory too, and none of them can grow it.
//! None borrows its [`Domain`](crate::Domain).

mod aligned;
mod exposed;
mod held;
mod in_flight;
mod kinds;
mod local;
mod multi;
mod part;
mod registered;
mod remote_key;
#[cfg(doctest)]
mod rules;

pub use aligned::{Aligned, AlignedVec};
pub use exposed::Exposed;
pub use in_flight::InFlight;
pub use kinds::{Buffer, BufferMut, Memory, SpareCapacity, StableAllocator};
pub use multi::MultiRegistered;
pub use part::Part;
pub use registered::Registered;
pub(crate) use remote_key::SharedValues;
