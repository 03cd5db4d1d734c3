//! Hazard pointers with an asymmetric fence, which let a hit and its release go without a lock.
//!
//! A hit publishes the region in a [`Slot`] of its thread, passes a light barrier, and reads the region's [`Gate`].
//! Whoever retires the region closes the gate, passes a heavy barrier, and reads the slots. So either the hit sees a
//! closed gate, or its lease is seen. A release pairs up with the gate's call for attention in the same way.

mod gate;
mod slot;
mod table;

pub use gate::{Gate, Users};
pub use slot::{Hazard, Slot};
pub use table::{HitCounters, SlotTable, SlotTables, ThreadSlot};
