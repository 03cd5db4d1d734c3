//! The counters of one domain, or of all.

use super::domain::Domain;
use super::region::{Life, Stage};
use super::registry::Registry;
use crate::register::types::{DomainStats, OnFree};

/// Declares the sums over regions, each with what one region adds to it.
macro_rules! usage {
    ($life:ident; $($(#[$doc:meta])* $name:ident: $amount:expr, if $condition:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Usage {
            $($(#[$doc])* pub $name: usize,)*
            /// What the regions in service that lie on huge pages are charged.
            pub huge_page_bytes: usize,
            /// The counts of events, and the peak. [`Usage::stats`] fills in the sums.
            pub(super) events: DomainStats,
        }

        impl Usage {
            pub(super) const ZERO: Self = Self { $($name: 0,)* huge_page_bytes: 0, events: DomainStats::ZERO };

            /// What one region adds to the sums.
            #[inline]
            pub(super) fn of($life: &Life) -> Self {
                let exists = $life.standing().is_some();
                Self { $($name: if exists && $condition { $amount } else { 0 },)* ..Self::ZERO }
            }

            #[inline]
            pub(super) fn replace(&mut self, old: &Self, new: &Self) {
                $(self.$name = self.$name + new.$name - old.$name;)*
            }
        }
    };
}

usage! {
    life;
    regions: 1, if true;
    pinned_bytes: life.pinned_bytes, if true;
    stranded_bytes: life.pinned_bytes, if life.has_failed;
    /// The regions that are not retired, and their bytes.
    active_regions: 1, if !life.is_retired;
    active_bytes: life.pinned_bytes, if !life.is_retired;
    /// What those of them are charged that do not lie on huge pages.
    small_page_bytes: life.pinned_bytes, if !life.is_retired && !life.is_on_huge_pages;
    /// In the windows around small blocks.
    kept_small_bytes: life.pinned_bytes, if !life.is_retired && life.kind.rules().on_free == OnFree::Keep;
    /// The slack that hits may be leasing unseen, and the slack under counted leases.
    open_slack: life.most_slack, if !life.is_guarded;
    leased_slack: life.slack, if life.counted_leases > 0;
    counted_leases: life.counted_leases, if true;
    /// The regions that are queued for the backend, or in its hands to be deregistered.
    backlog: 1, if matches!(life.stage, Stage::Queued | Stage::Deregistering);
    backlog_bytes: life.pinned_bytes, if matches!(life.stage, Stage::Queued | Stage::Deregistering);
}

impl Usage {
    /// What the default budget counts.
    pub fn charged_bytes(&self) -> usize {
        self.small_page_bytes + self.huge_page_bytes
    }

    pub fn registrations(&self) -> u64 {
        self.events.registrations
    }

    /// Without the limits, and without the hits that took no lock.
    pub fn stats(&self) -> DomainStats {
        DomainStats {
            regions: self.regions,
            pinned_bytes: self.pinned_bytes,
            waiting_bytes: self.pinned_bytes - self.active_bytes - self.stranded_bytes,
            stranded_bytes: self.stranded_bytes,
            ..self.events
        }
    }
}

impl Registry {
    /// Applies a change to a domain's counters and to the totals.
    #[inline]
    pub(super) fn account(&mut self, domain: &Domain, change: impl Fn(&mut Usage)) {
        change(&mut domain.book.get_mut(self).usage);
        change(&mut self.total);
    }

    /// Counts an event.
    pub fn count(&mut self, domain: &Domain, change: impl Fn(&mut DomainStats)) {
        self.account(domain, |usage| change(&mut usage.events));
    }
}
