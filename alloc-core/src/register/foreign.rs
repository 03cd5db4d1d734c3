//! Regions that other code has made over heap memory (guarantee 8).

use super::region::{Kind, Region, Stage};
use super::registry::{self, SHARED};
use super::{Access, Keys, fork};
use crate::os::{Extent, pages, settings};
use crate::span::{holder, map};

/// Keeps the pages of a range where they are until it is dropped. Neither making nor dropping one
/// releases a page, calls a backend or calls malloc, so both are safe under the owner's locks.
pub struct Foreign(&'static Region);

impl Foreign {
    /// Call this before the registration. `None` if there is nothing to hold.
    pub fn hold(address: *const u8, length: usize) -> Option<Foreign> {
        let range = Extent::checked(address.addr(), length).filter(|range| !range.is_empty())?;
        map::first_span_in(range)?;
        fork::start();
        let Some(region) = holder::hold(range).then(|| SHARED.regions.take()).flatten() else {
            // With no memory to note which pages are pinned, all of them stay.
            settings::make_pages_stay();
            return None;
        };
        let mut registry = registry::lock();
        region.reset(&registry, None, Kind::Foreign, Access::LOCAL_READ);
        region.keys.set(&registry, Keys::for_range(range));
        region.stage.set(&registry, Stage::Active);
        registry.regions.insert(region, range);
        registry.foreign_regions += 1;
        Some(Foreign(region))
    }

    /// Records what the registration gave, for those who walk the regions.
    pub fn describe(&self, keys: Keys, access: Access) {
        let registry = registry::lock();
        self.0.keys.update(&registry, |old| Keys { addr: old.addr, length: old.length, ..keys });
        self.0.set_access(&registry, access);
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        let mut registry = registry::lock();
        if self.0.stage.get(&registry) != Stage::Inherited {
            registry.foreign_regions -= 1;
            registry.forget(self.0);
        }
    }
}

/// Asks the owners of the foreign regions over freed memory to let go. No lock may be held.
pub(super) fn ask_owners(freed: Extent) {
    let registry = registry::lock();
    let foreign = registry.regions.overlapping(freed).filter(|region| region.kind.get(&registry) == Kind::Foreign);
    // Open MPI exits if a released range starts where a registration in use does, and one that
    // reaches beyond this range may be in use there.
    let may_be_in_use = |extent: Extent| extent.round_out(pages::size()).start == freed.start && extent.end > freed.end;
    let skips_first_page = foreign.map(|region| may_be_in_use(region.extent())).max();
    drop(registry);
    let asked =
        skips_first_page.map(|skips| Extent { start: freed.start + if skips { pages::size() } else { 0 }, ..freed });
    if let Some(range) = asked.filter(|range| !range.is_empty()) {
        pages::announce_release(range);
    }
}
