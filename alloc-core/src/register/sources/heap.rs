//! The cache as the heap's holder: what a `free` does to regions, and which pages may leave.

use crate::heap::{checked, held};
use crate::os::{Extent, Isolated, SLICE, pages, text};
use crate::register::ops::{Permit, do_due, owners, reuse};
use crate::register::policy::evict;
use crate::register::state::{self, Locked, Region, Registry, Selection};
use crate::register::types::{Kinds, OnFree};
use crate::span::{Span, State, background, policy, store};

pub(super) const PINNING: Selection = Selection::any(Kinds::PINNING);

/// How many blocks were freed under other code's regions, and did not wait for them.
static FOREIGN_REUSES: Isolated<Locked<u64>> = Isolated(Locked::new(0));

pub fn foreign_reuses(registry: &Registry) -> u64 {
    *FOREIGN_REUSES.get(registry)
}

pub(super) fn freed(span: &'static Span, block: Extent) {
    if span.state() != State::Large {
        hold_back(span, block);
        return;
    }
    policy::expect_to_keep(block.len());
    owners::ask_if_awaited(block);
    if reuse::waits_for_foreign() {
        free_beside_foreign(span);
    }
    let was_cut = span.extent() != block;
    // A region from an earlier use may lie on the span and not on its staggered block, whose `free` then calls no backend.
    let payload = span.payload();
    let is_beside_regions = payload != block && !state::lock().regions().present(payload).has(Kinds::OWN_BOUNDED);
    let present = hold_back(span, span.extent());
    if !reuse::waits_for_foreign() && (present.has(Kinds::FOREIGN) || !present.and(evict::KEPT).is_empty()) {
        store::lock().registered.note(payload);
    }
    if !pages::is_called_back() {
        let is_registered = present.has(Kinds::OWN_BOUNDED) && !is_beside_regions;
        do_due(if is_registered { Permit::ALL_BACKENDS } else { Permit::NO_BACKEND }.releasing_pages());
        if present.has(Kinds::FOREIGN) || was_cut {
            background::stay_for_decay();
        }
    }
}

/// Has a freed block wait for as long as it must, and returns the sorts of region that lay over it.
fn hold_back(span: &'static Span, block: Extent) -> Selection {
    let mut registry = state::lock();
    let (present, is_large) = (registry.regions().present(block), span.state() == State::Large);
    held::begin_waiting(span, block);
    if present.has(Kinds::FOREIGN) && !(is_large && reuse::waits_for_foreign()) {
        *FOREIGN_REUSES.get_mut(&mut registry) += 1;
    }
    let mut registry = reuse::wait_or_let_go(registry, block);
    let is_reported = checked::is_on() && registry.is_leased(block);
    if !present.and(evict::KEPT).is_empty() {
        evict::note_freed(&mut registry, block);
    }
    drop(registry);
    if is_reported {
        text::say(format_args!("{:#x}: free under a lease; the block waits for its release", block.start));
    }
    present
}

/// Cuts up a large block that only other code's regions hold back, so that only their own slices wait. The caller
/// keeps the last piece.
fn free_beside_foreign(span: &'static Span) {
    let registry = state::lock();
    let present = registry.regions().present(span.extent());
    if !present.has(Kinds::FOREIGN) || present.has(Kinds::OWN_BOUNDED) || registry.is_leased(span.extent()) {
        return;
    }
    drop(registry);
    loop {
        let rest = span.extent();
        let Some(region) = state::lock().regions().lowest(Selection::any(Kinds::FOREIGN), rest).map(Region::extent)
        else {
            return;
        };
        let slices = region.round_out(SLICE).clip(rest);
        let end = if slices.start > rest.start { slices.start } else { slices.end };
        let Some(front) = held::split_front(span, end) else { return };
        hold_back(front, front.extent());
    }
}

/// Retires our regions over pages that are to leave, and asks the owners of the others. An on-demand region is not in
/// the way, but its driver has a table for each of its pages.
pub(super) fn clear(range: Extent) {
    state::lock().retire_over(Kinds::OWN_BOUNDED, range);
    owners::ask(range);
}

pub(super) fn first_obstacle(range: Extent) -> Option<Extent> {
    let mut registry = state::lock();
    let region = registry.regions().lowest(PINNING, range)?;
    registry.mark_blocking_release(region);
    Some(region.extent())
}

pub(super) fn awaits_owners() -> bool {
    state::lock().foreign_regions() > 0
}

pub(super) fn is_leased(range: Extent) -> bool {
    state::lock().is_leased(range)
}

pub(super) fn stays_registered(range: Extent) -> bool {
    let registry = state::lock();
    let stays = |region| {
        Region::life(region, &registry).kind.rules().on_free != OnFree::Revoke || registry.lease_count(region) > 0
    };
    registry.regions().overlapping(PINNING, range).any(stays)
}

pub(super) fn is_idle() -> bool {
    state::lock().regions().is_empty()
}
