//! Other code's registrations, which take whole pages, as UCX's do.

use super::blocks;
use crate::oracle::call::Call;
use crate::oracle::{self, whole_pages};
use crate::script::{FOREIGN_REGIONS, Part, Target};
use rdmalloc_core::os::Extent;
use rdmalloc_core::register::Foreign;
use std::sync::Mutex;

pub static SLOTS: [Mutex<Option<Foreign>>; FOREIGN_REGIONS] = [const { Mutex::new(None) }; _];

pub fn hold(slot: usize, block: usize, part: Part) {
    drop_region(slot);
    let Some(mut place) = SLOTS[slot].try_lock().ok().filter(|place| place.is_none()) else { return };
    let Some(memory) = blocks::borrow(Target::Block(block), part).filter(|memory| !memory.range.is_empty()) else {
        return;
    };
    let extent = whole_pages(memory.range);
    let (region, events) = Call::quiet("a foreign registration").run(|| Foreign::hold(extent.as_ptr(), extent.len()));
    let is_on_large_block = memory.blocks[0].is_large && memory.blocks[0].pool.is_none();
    let mut oracle = oracle::lock();
    match region {
        Some(_) => oracle.foreign.push(oracle::Foreign { extent, slot, is_on_large_block }),
        None => {
            assert!(events.faults > 0 || oracle.is_off_heap(&memory.blocks[0]), "guarantee 8: {extent:x?} is not held")
        }
    }
    *place = region;
}

pub fn drop_region(slot: usize) {
    let Ok(mut place) = SLOTS[slot].try_lock() else { return };
    if let Some(region) = place.take() {
        oracle::lock().foreign.retain(|region| region.slot != slot);
        Call::quiet("a foreign deregistration").run(|| drop(region));
    }
}

pub fn let_go(range: Extent) {
    let oracle = oracle::lock();
    let asked = oracle.foreign.iter().filter(|region| oracle.setup.owners_listen && region.extent.overlaps(range));
    let slots: Vec<_> = asked.map(|region| region.slot).collect();
    drop(oracle);
    slots.into_iter().for_each(drop_region);
}
