//! Regions that other code has made over heap memory (guarantee 8).

use crate::os::{Extent, settings};
use crate::register::ops::reuse;
use crate::register::state::{self, Region, Stage};
use crate::register::types::{Access, Keys};
use crate::span::{holder, map};

/// Keeps the pages of a range where they are until it is dropped. Neither making nor dropping one
/// releases a page, calls a backend or calls malloc, so both are safe under the owner's locks.
pub struct Foreign(&'static Region);

impl Foreign {
    /// Call this before the registration. `None` if there is nothing to hold.
    pub fn hold(address: *const u8, length: usize) -> Option<Foreign> {
        let range = Extent::checked(address.addr(), length).filter(|range| !range.is_empty())?;
        map::first_span_in(range)?;
        super::start();
        let Some(spare) = holder::hold_beyond_free(range).then(Region::spare).flatten() else {
            // With no memory to note which pages are pinned, all of them stay.
            settings::make_pages_stay();
            return None;
        };
        Some(Foreign(state::lock().admit_foreign(spare, range)))
    }

    /// Records what the registration gave, for those who walk the regions.
    pub fn describe(&self, keys: Keys, access: Access) {
        state::lock().describe_foreign(self.0, keys, access);
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        let mut registry = state::lock();
        if self.0.life(&registry).stage != Stage::Inherited {
            reuse::forget(&mut registry, self.0);
        }
    }
}
