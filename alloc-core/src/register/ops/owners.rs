//! Asks the owners of other code's regions to let go, through the hooks that they have on libc.

use super::reuse;
use crate::os::{Extent, pages};
use crate::register::state::{self, Selection};
use crate::register::types::Kinds;

const FOREIGN: Selection = Selection::any(Kinds::FOREIGN);

/// For memory that the program no longer has. No lock may be held.
pub fn ask(freed: Extent) {
    let registry = state::lock();
    if registry.regions().lowest(FOREIGN, freed).is_none() {
        return;
    }
    // Open MPI exits if a released range starts where a registration in use does, and one that
    // reaches beyond this range may be in use there.
    let second_page = freed.start + pages::size();
    let skips_first_page =
        registry.regions().has_one_from(FOREIGN, Extent { end: second_page, ..freed }, freed.end + 1);
    drop(registry);
    let asked = Extent { start: if skips_first_page { second_page } else { freed.start }, ..freed };
    if !asked.is_empty() {
        pages::announce_release(asked);
    }
}

/// For a large block that is about to be freed, while it cannot yet be someone else's.
pub fn ask_if_awaited(block: Extent) {
    if reuse::waits_for_foreign() && !pages::is_called_back() {
        ask(block);
    }
}
