//! Decides when freed memory may be used again, from the regions and leases over it.

use crate::heap::held::{self, Freed, Verdict};
use crate::os::settings::REUSE;
use crate::os::{Extent, Isolated, barrier};
use crate::register::hazard::Users;
use crate::register::memory::chunks;
use crate::register::state::{self, Guard, Locked, Queue, Region, Registry, Selection, Standing};
use crate::register::types::{Kind, Kinds, OnFree, kinds_where};
use crate::span::release::Policy;
use crate::span::{Span, State, map, store};

/// In blocks that are freed and held back, less the pages that they have shed.
static WAITING_BYTES: Isolated<Locked<usize>> = Isolated(Locked::new(0));
/// The part of that in blocks which are shedding now. A forked child lacks the threads that have them.
static SHEDDING_BYTES: Isolated<Locked<usize>> = Isolated(Locked::new(0));

/// From this many regions that wait for a backend, threads that only hit are summoned to deregister them.
const LONG_BACKLOG: usize = 64;

pub fn waiting_bytes(registry: &Registry) -> usize {
    *WAITING_BYTES.get(registry)
}

/// Whether a large block waits for other code's regions too.
pub fn waits_for_foreign() -> bool {
    REUSE.is("revoke")
}

/// Counts a block that has begun to wait.
pub fn wait(registry: &mut Registry, block: Extent) {
    *WAITING_BYTES.get_mut(registry) += block.len();
}

/// The same for a block that the program has freed. It retires the regions that the `free` revokes, and lets the block
/// go at once if nothing holds it back.
pub fn wait_or_let_go(mut registry: Guard, block: Extent) -> Guard {
    wait(&mut registry, block);
    let backlog = registry.total().backlog;
    registry.retire_over(Kinds::REVOKED_BY_FREE, block);
    if backlog / LONG_BACKLOG != registry.total().backlog / LONG_BACKLOG {
        registry.summon_threads();
    }
    let slot_leased = registry.slot_leased_regions(possible_users(&registry, block), block);
    if slot_leased.inspect(|region| region.gate.set_attention(true)).count() > 0 {
        // After the barrier, a release either shows or has seen the call for attention.
        drop(registry);
        barrier::heavy();
        registry = state::lock();
    }
    reconsider(&mut registry, block);
    registry
}

/// Lets go of the freed memory in a range that nothing holds back any more.
pub fn reconsider(registry: &mut Registry, range: Extent) {
    let in_heap = held::reconsider(range, &Policy::current(), |freed, extent| judge(registry, freed, extent));
    // A pool's pages stay, so its blocks never wait for other code's regions.
    let may_go = |registry: &Registry, block| judge(registry, Freed::SmallBlock, block) != Verdict::Wait;
    let in_pools = chunks::restock_waiting(registry, range, may_go);
    *WAITING_BYTES.get_mut(registry) -= in_heap + in_pools;
}

/// The same after the end of a lease, which can only have held back blocks.
pub fn after_lease(registry: &mut Registry, range: Extent) {
    if waiting_bytes(registry) > 0 {
        reconsider(registry, range);
    }
}

/// For a waiting block that the caller has put in transit.
pub fn begin_shedding(registry: &mut Registry, span: &Span) {
    *SHEDDING_BYTES.get_mut(registry) += span.len() - span.shed.get();
}

/// Has it wait again, with `shed` bytes gone in all, or lets it go if its reason to wait has ended meanwhile.
pub fn end_shedding(registry: &mut Registry, span: &'static Span, shed: usize) {
    // If a hook has forked and this is the child, the block has been written off.
    let Some(others) = SHEDDING_BYTES.get(registry).checked_sub(span.len() - span.shed.get()) else { return };
    SHEDDING_BYTES.set(registry, others);
    let verdict = judge(registry, Freed::LargeBlock, span.extent());
    *WAITING_BYTES.get_mut(registry) -= held::after_shedding(span, shed, &Policy::current(), verdict);
}

/// Forgets a region that pins nothing any more, and lets go of the memory that waited for it.
pub fn forget(registry: &mut Registry, region: &'static Region) {
    let (extent, life) = (region.extent(), region.life(registry));
    // A backend that has recovered may let the other stranded regions go too.
    if let Some(domain) = region.domain().filter(|_| life.has_failed) {
        registry.oldest(domain, Queue::Stranded).inspect(|next| registry.retry(next));
    }
    registry.forget(region);
    // The usual eviction is of a region in a block that is in use. Spans become held only under the registry's lock.
    let is_in_use = |span: &Span| matches!(span.state(), State::Small | State::Large) && span.extent().contains(extent);
    if waiting_bytes(registry) > 0 || !map::span_at(extent.start).is_some_and(is_in_use) {
        reconsider(registry, extent);
    }
    if life.blocks_release {
        store::lock().unblock(extent);
    }
}

/// In a forked child, once it has no region.
pub fn after_fork(registry: &mut Registry) {
    let written_off = core::mem::take(SHEDDING_BYTES.get_mut(registry));
    *WAITING_BYTES.get_mut(registry) -= chunks::disown(registry) + written_off;
    after_lease(registry, Extent::ALL);
    store::lock().unblock_all();
}

fn judge(registry: &Registry, freed: Freed, extent: Extent) -> Verdict {
    let present = registry.regions().present(extent);
    let verdict = present.iter().map(|(kind, standing)| verdict_of(kind, standing, freed)).max();
    let is_leased = || {
        registry.has_counted_lease(extent)
            || (verdict.is_some()
                && registry.slot_leased_regions(possible_users(registry, extent), extent).next().is_some())
    };
    match verdict.unwrap_or(Verdict::Reuse) {
        verdict if verdict == Verdict::Wait || freed == Freed::LargeOnlySpan || !is_leased() => verdict,
        _ => Verdict::Wait,
    }
}

/// What one sort of region allows.
fn verdict_of(kind: Kind, standing: Standing, freed: Freed) -> Verdict {
    let is_large = freed == Freed::LargeBlock;
    match if standing == Standing::Lent { OnFree::AskOwner } else { kind.rules().on_free } {
        OnFree::Revoke => Verdict::Wait,
        OnFree::AskOwner if is_large && waits_for_foreign() => Verdict::Wait,
        OnFree::AskOwner | OnFree::KeepForLargeBlocks => Verdict::ReuseForLargeBlocks,
        // Only a pool that failed to open leaves its region over a large block.
        OnFree::ReuseInPool if is_large => Verdict::Wait,
        OnFree::ReuseInPool | OnFree::Keep | OnFree::Nothing => Verdict::Reuse,
    }
}

/// The threads whose slots may hold a lease on part of a range.
fn possible_users(registry: &Registry, range: Extent) -> Users {
    /// With more regions than this it is cheaper to scan every thread.
    const FEW: usize = 8;
    let mut regions =
        registry.regions().overlapping(Selection::any(kinds_where!(rules => rules.found.opens_gate())), range);
    let users = regions.by_ref().take(FEW).fold(0, |users, region| users | region.gate.users().0);
    if regions.next().is_some() { Users::ALL } else { Users(users) }
}
