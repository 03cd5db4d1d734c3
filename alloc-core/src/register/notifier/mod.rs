//! The kernel notifier: caches the program's own private anonymous mappings, which userfaultfd watches.
//!
//! Events alone would not do, for two reasons.
//!
//! An unmap's event comes after the address is free, so another thread may map and acquire it first.
//! But the kernel counts the changes whose events are unread. Each acquire therefore *catches up*: it
//! sees that count at zero, lets the reader post what it has read, and acts on the posts.
//!
//! A discard's event comes before the pages go, and nothing tells when they have. A region made in
//! between would hold the old ones. So memory that was ever discarded is not cached again until it
//! has been mapped anew.

mod discards;
mod inbox;
mod reader;

pub(super) use discards::Discards;
pub(super) use reader::{domain_closed, domain_opened, forget_in_child, has_news};

use super::intervals::Search;
use super::region::Kind;
use super::registry::{self, Registry};
use crate::os::mappings::Mappings;
use crate::os::userfault::{Change, Userfault};
use crate::os::{Extent, pages};
use crate::span::map;

/// Whether a range is watched, and every region over it that has gone stale is retired.
/// With `hit_only` it starts no new watch. No lock may be held.
pub(super) fn vouch_for(range: Extent, hit_only: bool) -> bool {
    let pages = range.round_out(pages::size());
    let Some(file) = map::first_span_in(pages).is_none().then(reader::catch_up).flatten() else { return false };
    let mut registry = registry::lock();
    registry.hear_news();
    let is_known = registry.regions.overlapping(Extent::at(range.start, 1)).any(|region| {
        region.kind.get(&registry) == Kind::Watched
            && region.is_charged.get(&registry)
            && region.extent().contains(range)
    });
    let discards_heard = registry.discards.heard();
    drop(registry);
    is_known || (!hit_only && watch(file, pages, discards_heard).is_some())
}

/// Watches each mapping under a range. It takes them whole, as `mremap` fails on one that is split.
fn watch(file: Userfault, mut pages: Extent, discards_heard: u64) -> Option<()> {
    let mappings = Mappings::open()?;
    while !pages.is_empty() {
        let mapping = mappings.plain_memory_at(pages.start)?;
        // Only watched mappings have events, so a discard that was heard before this one was looked
        // up, and that lies in it, was an earlier mapping's.
        if registry::lock().discards.overlaps(mapping) && file.is_unwatched(pages.start) {
            let mut registry = registry::lock();
            (registry.discards.heard() == discards_heard).then(|| registry.discards.remove(mapping))?;
        }
        file.watch(mapping).ok()?;
        pages.start = mapping.end;
    }
    Some(())
}

impl Registry {
    /// Retires the regions over the changes that the reader has posted.
    pub(super) fn hear_news(&mut self) {
        while let Some(change) = reader::INBOX.take(self) {
            let (Change::Gone(range) | Change::Discarding(range)) = change;
            if let Change::Discarding(range) = change {
                self.discards.insert(range);
            }
            let mut search = Search::new(range);
            while let Some(region) = self.regions.next(&mut search) {
                if region.kind.get(self) == Kind::Watched {
                    self.retire(region);
                }
            }
        }
    }
}
