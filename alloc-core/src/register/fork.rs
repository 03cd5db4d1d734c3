//! The cache across `fork`. The child's pages are copies, so no region of the parent's holds them.

use super::domain::Status;
use super::freed::HOLDER;
use super::intervals::Search;
use super::region::{Kind, Stage};
use super::registry::{self, Registry};
use super::{DomainStats, inspect, notifier};
use crate::heap::{self, held};
use crate::os::fork::{self, Phase, Rank};
use crate::os::{Extent, pages};
use crate::span::{holder, map, store};

/// Call this before the first region is made.
pub fn start() {
    if holder::get().is_none() {
        heap::start();
        fork::register(Rank::Registry, across_fork);
        holder::install(&HOLDER);
        inspect::report_leases_at_exit_if_checked();
    }
}

fn across_fork(phase: Phase) {
    registry::across_fork(phase);
    if phase == Phase::Child {
        // The only thread there is may keep the lock across system calls.
        fork::repair_in_child(|| registry::lock().disown());
    }
}

impl Registry {
    fn disown(&mut self) {
        for domain in self.domains() {
            // Even a closed one's turn may belong to a thread that is not here.
            domain.status.set(self, Status::Inherited);
        }
        self.disown_pools();
        notifier::forget_in_child();
        self.hear_news();
        let mut search = Search::new(Extent::ALL);
        while let Some(region) = self.regions.next(&mut search) {
            region.gate.close();
            region.stage.set(self, Stage::Inherited);
            // SAFETY: it was found there.
            unsafe { self.regions.remove(region) };
            // After `ibv_fork_init`, registered pages do not come along.
            let pinned = region.extent().round_out(pages::size());
            let holds_pages = region.kind.get(self) != Kind::OnDemand;
            if holds_pages && map::first_span_in(pinned).is_some() && !pages::is_mapped(pinned) {
                pages::plug_holes(pinned);
                held::abandon(pinned);
            }
        }
        (self.totals, self.charged_bytes, self.foreign_regions) = (DomainStats::ZERO, 0, 0);
        if self.waiting_bytes > 0 {
            self.reconsider(Extent::ALL);
        }
        store::lock().unblock();
    }
}
