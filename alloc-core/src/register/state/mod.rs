//! The state of all domains, regions and counted leases, under one lock.
//!
//! Floors above read it freely, and change it only through [`Registry`]'s methods. None of those calls a backend, or
//! takes a lock of the heap.

mod adopted;
mod agenda;
mod by_address;
mod callers;
mod counted;
mod domain;
mod domains;
mod idle;
mod lifecycle;
mod refusals;
mod region;
mod registry;
mod threads;
mod usage;
mod validate;

pub use adopted::{Adoption, AdoptionRoom};
pub use by_address::{Search, Selection, Standing};
pub use counted::CountedLease;
pub use domain::{Domain, DomainId, Setup, lane};
pub use domains::{DueCursor, each_open_domain};
pub use idle::{Among, Queue};
pub use lifecycle::Plan;
pub use region::{Region, Spare, Stage};
pub use registry::{FORKS, Guard, Locked, Registry, across_fork, lock, try_lock};
pub use threads::own_slot;
pub use usage::Usage;
