//! The cache as the heap's holder: what a `free` does to regions, and when the memory may be used again.

use super::drain::{self, Permit};
use super::gate::Users;
use super::intervals::Search;
use super::region::{Kind, Region};
use super::registry::{self, Lock, Registry};
use super::{foreign, pool, upkeep};
use crate::heap::checked;
use crate::heap::held::{self, Freed, Verdict};
use crate::os::settings::REUSE;
use crate::os::{Extent, barrier, pages, text};
use crate::span::policy::{self, Policy};
use crate::span::{Holder, Span, State, background};

pub static HOLDER: Holder = Holder {
    freed,
    pool_freed: pool::free,
    pool_block: pool::block_in_use,
    may_release,
    stays_registered,
    is_idle,
    tick: upkeep::tick,
};

fn stays_registered(range: Extent) -> bool {
    let registry = registry::lock();
    let stays = |region: &'static Region| match region.kind.get(&registry) {
        Kind::OnDemand => false,
        kind => !kind.is_revoked_by_free() || registry.lease_count(region) > 0,
    };
    registry.regions.overlapping(range).any(stays)
}

fn is_idle() -> bool {
    registry::lock().regions.overlapping(Extent::ALL).next().is_none()
}

/// Whether a large block waits for other code's regions too.
fn waits_for_foreign() -> bool {
    REUSE.is("revoke")
}

/// For a large block that is about to be freed, while it cannot yet be someone else's.
pub fn ask_owners_if_awaited(block: Extent) {
    if waits_for_foreign() && !pages::is_called_back() {
        foreign::ask_owners(block);
    }
}

/// What lay over a block when it was freed.
#[derive(Default)]
pub struct Coverage {
    own: bool,
    pub revoked: bool,
    kept: bool,
    foreign: bool,
}

fn freed(span: &'static Span, block: Extent) {
    let is_large = span.state() == State::Large;
    if is_large {
        policy::expect_to_keep(block.len());
        ask_owners_if_awaited(block);
    }
    let mut registry = registry::lock();
    held::begin_waiting(span, block);
    let coverage = registry.revoke_over(block);
    if coverage.foreign && !(is_large && waits_for_foreign()) {
        registry.foreign_reuses += 1;
    }
    let mut registry = wait_or_let_go(registry, block);
    let is_reported = checked::is_on() && registry.is_leased(block);
    if coverage.kept {
        registry.demote_freed(block);
    }
    drop(registry);
    if is_reported {
        text::say(format_args!("{:#x}: free under a lease; the block waits for its release", block.start));
    }
    if is_large && !pages::is_called_back() {
        drain::tidy(if coverage.own { Permit::Everyone } else { Permit::Nobody });
        if coverage.foreign {
            background::stay_for_decay();
        }
    }
}

/// Counts a block that has begun to wait, and lets it go at once if nothing holds it back.
pub fn wait_or_let_go(mut registry: Lock, block: Extent) -> Lock {
    registry.waiting_bytes += block.len();
    if registry.reconsider(block) {
        // After the barrier, a release either shows or has seen the call for attention.
        drop(registry);
        barrier::heavy();
        registry = registry::lock();
        registry.reconsider(block);
    }
    registry
}

/// Retires whatever stands in the way of releasing these pages, and says whether nothing does.
fn may_release(range: Extent) -> bool {
    let mut registry = registry::lock();
    let (mut search, mut is_clear, mut has_foreign) = (Search::new(range), true, false);
    while let Some(region) = registry.regions.next(&mut search) {
        if region.kind.get(&registry) == Kind::OnDemand {
            // It is not in the way, but the driver has a table for each of its pages.
            if !region.is_implicit() {
                registry.retire(region);
            }
            continue;
        }
        is_clear = false;
        has_foreign |= region.kind.get(&registry) == Kind::Foreign;
        region.blocks_release.set(&registry, true);
        registry.retire(region);
    }
    drop(registry);
    if has_foreign {
        foreign::ask_owners(range);
        // Some owners deregister on the spot.
        let registry = registry::lock();
        return registry.regions.overlapping(range).all(|region| region.kind.get(&registry) == Kind::OnDemand);
    }
    is_clear
}

impl Registry {
    fn is_leased(&self, block: Extent) -> bool {
        self.leases.overlapping(block).next().is_some() || self.slot_leased_regions(Users::ALL, block).next().is_some()
    }

    pub(super) fn revoke_over(&mut self, block: Extent) -> Coverage {
        let (mut search, mut coverage) = (Search::new(block), Coverage::default());
        while let Some(region) = self.regions.next(&mut search) {
            let kind = region.kind.get(self);
            coverage.own |= kind != Kind::Foreign && !region.is_implicit();
            coverage.kept |= matches!(kind, Kind::KeptLarge | Kind::KeptSmall);
            coverage.foreign |= kind == Kind::Foreign;
            if kind.is_revoked_by_free() {
                coverage.revoked = true;
                self.retire(region);
            }
        }
        coverage
    }

    /// Puts the kept regions that now cover only freed memory first in line for eviction.
    fn demote_freed(&mut self, block: Extent) {
        let mut search = Search::new(block);
        while let Some(region) = self.regions.next(&mut search) {
            let is_kept = matches!(region.kind.get(self), Kind::KeptLarge | Kind::KeptSmall);
            if is_kept && held::is_all_freed(block) && held::is_all_freed(region.extent()) {
                self.demote(region);
            }
        }
    }

    /// Lets go of the freed memory in a range that nothing holds back any more.
    /// True if a lease in a slot holds some back; its region has then been marked for attention.
    pub(super) fn reconsider(&mut self, range: Extent) -> bool {
        let mut found_slot_lease = false;
        let mut judge = |freed, extent| {
            let (verdict, users) = self.judge_by_regions(freed, extent);
            if freed == Freed::HeldSpan {
                return verdict;
            }
            let slot_leases =
                self.slot_leased_regions(users, extent).inspect(|region| region.gate.set_attention(true)).count();
            found_slot_lease |= slot_leases > 0;
            let is_leased = slot_leases > 0 || self.leases.overlapping(extent).next().is_some();
            if is_leased { Verdict::Wait } else { verdict }
        };
        // A pool's pages stay, so its blocks never wait for other code's regions.
        let let_go = held::reconsider(range, &Policy::current(), &mut judge)
            + self.reconsider_pool_blocks(range, |block| judge(Freed::SmallBlock, block) != Verdict::Wait);
        self.waiting_bytes -= let_go;
        found_slot_lease
    }

    /// What the regions over freed memory allow, and which threads may hold leases on them.
    fn judge_by_regions(&self, freed: Freed, extent: Extent) -> (Verdict, Users) {
        let owner_may_keep = freed != Freed::LargeBlock || !waits_for_foreign();
        let (mut verdict, mut users) = (Verdict::Reuse, Users::default());
        for region in self.regions.overlapping(extent) {
            users.0 |= region.gate.users().0;
            let kind = region.kind.get(self);
            let is_others = kind == Kind::Foreign || (kind.is_revoked_by_free() && region.loose_leases.get(self) > 0);
            verdict = verdict.max(match kind {
                _ if is_others && owner_may_keep => Verdict::ReuseForLargeBlocks,
                _ if is_others || kind.is_revoked_by_free() => Verdict::Wait,
                // Only a pool that failed to open leaves its region over a large block.
                Kind::Pool if freed == Freed::LargeBlock => Verdict::Wait,
                Kind::KeptLarge => Verdict::ReuseForLargeBlocks,
                _ => Verdict::Reuse,
            });
            // One region keeps such a span held, and thousands may lie over it.
            if freed == Freed::HeldSpan && verdict != Verdict::Reuse {
                break;
            }
        }
        (verdict, users)
    }
}
