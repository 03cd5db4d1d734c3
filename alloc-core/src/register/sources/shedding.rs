//! Gives back the pages of waiting blocks that no region pins and no lease covers.

use super::heap::PINNING;
use crate::os::{Extent, SLICE};
use crate::register::ops::reuse;
use crate::register::state::{self, Registry};
use crate::register::types::Kinds;
use crate::span::policy::Policy;
use crate::span::{State, store, waiting};

/// Has each block shed that the policy makes due, and returns how many bytes that was.
pub(super) fn shed(policy: &Policy) -> usize {
    // Bounded, since other threads may free as fast as this one sheds.
    let (mut released, mut allowance) = (0, reuse::waiting_bytes(&state::lock()));
    while allowance > 0 {
        let mut registry = state::lock();
        let mut store = store::lock();
        let Some(span) = store.next_to_shed(policy) else { break };
        let (block, had_shed) = (span.extent(), span.shed.get());
        allowance = allowance.saturating_sub(block.len() - had_shed);
        let is_leased = registry.is_leased(block);
        // In transit, it is neither let go nor covered by a new window.
        span.set_state(State::InTransit);
        drop(store);
        reuse::begin_shedding(&mut registry, span);
        registry.retire_over(Kinds::OWN_BOUNDED, block);
        drop(registry);

        let mut rest = block;
        let unused = core::iter::from_fn(|| next_unused(&mut rest, is_leased));
        // SAFETY: the block is in transit, and no region or lease begins on freed memory.
        let shed = unused.filter(|&part| unsafe { waiting::shed(part) }).map(Extent::len).sum::<usize>().max(had_shed);
        released += shed - had_shed;
        reuse::end_shedding(&mut state::lock(), span, shed);
    }
    released
}

/// Takes the next run of slices that nothing needs off the front of a range. The lock is given up between regions.
fn next_unused(rest: &mut Extent, may_be_leased: bool) -> Option<Extent> {
    while !rest.is_empty() {
        let (run, is_unused) = first_run(&state::lock(), *rest, may_be_leased);
        rest.start = run.end;
        if is_unused {
            return Some(run);
        }
    }
    None
}

/// Some slices at the start of a range, and whether nothing needs them.
fn first_run(registry: &Registry, range: Extent, may_be_leased: bool) -> (Extent, bool) {
    let pinned = registry.regions().lowest(PINNING, range).map(|region| region.extent().round_out(SLICE).clip(range));
    let mut run = match pinned {
        Some(pinned) if pinned.start == range.start => return (pinned, false),
        Some(pinned) => Extent { end: pinned.start, ..range },
        None => range,
    };
    // An on-demand lease has no region that pins.
    while may_be_leased && registry.is_leased(run) {
        if run.len() == SLICE {
            return (run, false);
        }
        run = Extent::at(run.start, (run.len() / 2).next_multiple_of(SLICE));
    }
    (run, true)
}
