//! What calls on a domain or a lease do. Only this floor calls backends, and only through [`Backend`].

mod acquire;
mod backend;
mod chunk_regions;
mod close;
mod due;
mod einval;
mod hit;
mod hooks;
mod lookup;
mod miss;
pub mod owners;
mod progress;
mod release;
pub mod reuse;
mod room;
mod upkeep;

pub use acquire::FrontDoor;
pub use backend::{Backend, NotDeregistered, find_out_if_hiding};
pub use close::dismiss_threads;
pub use due::{Permit, do_due};
pub use release::Lease;
pub use upkeep::{invalidate, make_room, retire, retire_unleased};
