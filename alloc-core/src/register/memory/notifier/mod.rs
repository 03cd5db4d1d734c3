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

pub use reader::{domain_closed, domain_opened, forget_in_child, has_news, hear_news_at_once};

use crate::os::mappings::Mappings;
use crate::os::userfault::{Change, Userfault};
use crate::os::{Extent, Isolated, pages};
use crate::register::state::{self, Locked, Registry, Selection};
use crate::register::types::{Kind, Kinds};
use crate::span::map;
use discards::Discards;

const WATCHED: Kinds = Kinds::only(Kind::Watched);

static DISCARDS: Isolated<Locked<Discards>> = Isolated(Locked::new(Discards::NONE));

/// Whether some of a range has been discarded since it was mapped.
pub fn was_discarded(registry: &Registry, range: Extent) -> bool {
    DISCARDS.get(registry).overlaps(range)
}

/// Whether a range is watched, and every region over it that has gone stale is retired.
/// With `hit_only` it starts no new watch. No lock may be held.
pub fn vouch_for(range: Extent, hit_only: bool) -> bool {
    let pages = range.round_out(pages::size());
    let Some(file) = map::first_span_in(pages).is_none().then(reader::catch_up).flatten() else { return false };
    let mut registry = state::lock();
    // A pool's own mapping is as the heap: each acquire has to hold the blocks there.
    if super::chunks::any_over(&registry, pages) {
        return false;
    }
    hear_news(&mut registry);
    let is_known = registry.regions().has_one_containing(Selection::in_service(WATCHED), range);
    let discards_heard = DISCARDS.get(&registry).heard();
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
        if was_discarded(&state::lock(), mapping) && file.is_unwatched(pages.start) {
            let mut registry = state::lock();
            let discards = DISCARDS.get_mut(&mut registry);
            (discards.heard() == discards_heard).then(|| discards.remove(mapping))?;
        }
        file.watch(mapping).ok()?;
        pages.start = mapping.end;
    }
    Some(())
}

/// Retires the regions over the changes that the reader has posted.
pub fn hear_news(registry: &mut Registry) {
    while let Some(change) = reader::INBOX.take(registry) {
        let (Change::Gone(range) | Change::Discarding(range)) = change;
        if let Change::Discarding(range) = change {
            DISCARDS.get_mut(registry).insert(range);
        }
        registry.retire_over(WATCHED, range);
    }
}
