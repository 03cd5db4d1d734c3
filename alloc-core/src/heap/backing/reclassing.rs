//! Gives the spans that one short class has mostly left to another, so that the heap need not grow, and frees the
//! [strays](Strays) that this makes.

use super::{Backing, Spans};
use crate::heap::block::Block;
use crate::heap::classes::{CLASSES, SHORT_CLASSES};
use crate::heap::span_lists::Refill;
use crate::heap::tag::Tag;
use crate::heap::{checked, free};
use crate::os::{Extent, KIB, SLICE};
use crate::span::{FreeBitmap, Span, SpareTable, Strays, map, purge, store};

/// Every `free` in a span with strays misses the fast path, so a class first gets this many spans in other ways.
const OWN_SPANS: usize = 4;
/// The least that the new class must get out of a span.
const LEAST_GAIN: usize = SLICE / 3;
const LOOKS: usize = 4;

impl Backing {
    /// Takes blocks for a short class from a span that was another's. For the heap's thread, with no lock held.
    pub fn reclass(&self, tag: Tag) -> Option<Refill> {
        // The checked mode keeps a mark in each free block.
        let is_promising = !checked::is_on() && self.spans.lock().find_donor(tag.class()).is_some();
        let mut spare = is_promising.then(Strays::spare)??;
        let mut spans = self.spans.lock();
        for _ in 0..LOOKS {
            // A purge has taken blocks out of some span, and will return them by their numbers.
            let donor = spans.find_donor(tag.class()).filter(|_| !purge::is_running())?;
            if spans.reclass_last(donor, tag, &mut spare).is_some() {
                return spans.lists.take_blocks(tag.class(), 1);
            }
            spans.lists.rotate(donor);
            spans.first_donor = donor + 1;
        }
        None
    }

    /// Frees the covered blocks that only this stray lay on. The program no longer has it. No lock may be held.
    #[cold]
    pub fn free_stray(stray: Extent) {
        let strays = Strays::at(stray.start).expect("a stray's span has a table");
        let span = map::span_at(stray.start).expect("a stray lies in a span");
        let (tag, mut spans) = Self::lock_owner(span);
        strays.remove(span, stray);
        let uncovered = FreeBitmap::default();
        for number in span.blocks_in(stray).filter(|&number| !strays.overlap(span.block(number))) {
            _ = uncovered.insert(number);
        }
        let Some(holds) = span.holds() else {
            spans.return_unwritten(tag.class(), span, &uncovered);
            tag.owner().backing.unlock(spans);
            return;
        };
        drop(spans);
        // A hold names only one of the blocks that a stray lies on, and a lease may be on any of them.
        uncovered.take_lowest(usize::MAX, |number| {
            holds.held.insert(number);
            free::pass_to_holder(span, span.block(number));
        });
    }

    /// The same for a chain of strays that lay in bins or in the mail when their spans changed class.
    #[cold]
    pub(super) fn free_strays(first: Block) {
        let mut chain = Some(first);
        while let Some(block) = chain {
            chain = block.next();
            Self::free_stray(Strays::block_at(block.address()).expect("only a free ends a stray"));
        }
    }
}

impl Spans {
    /// The next class that has far more free blocks than chance would leave it.
    fn find_donor(&mut self, class: usize) -> Option<usize> {
        let can_spare = |&donor: &usize| {
            let stock = self.lists.stock(donor);
            donor != class && stock.free_bytes(donor) >= (stock.bytes() / 8).max(256 * KIB)
        };
        (self.lists.stock(class).spans() >= OWN_SPANS).then_some(())?;
        let in_turn = (0..SHORT_CLASSES).map(|step| (self.first_donor + step) % SHORT_CLASSES);
        self.first_donor = { in_turn }.find(can_spare)?;
        Some(self.first_donor)
    }

    /// Gives the span that a class would use last to the class that `tag` names, if that is worthwhile.
    fn reclass_last(&mut self, donor: usize, tag: Tag, spare: &mut SpareTable) -> Option<()> {
        let span = self.lists.last_with_room(donor).filter(|span| span.holds().is_none())?;
        let old = Strays::at(span.start());
        let blocks_in_use = || {
            let used = span.free_blocks.others(span.carved.get().into()).map(|number| span.block(number));
            used.filter(move |&block| !old.is_some_and(|strays| strays.overlap(block)))
        };
        let survivors = old.into_iter().flat_map(|strays| strays.blocks(span)).chain(blocks_in_use());
        let covered = cover(span, tag.class(), survivors)?;
        let strays = spare.table_for(span)?;
        blocks_in_use().for_each(|block| strays.insert(block));
        strays.publish(span);
        // A hold goes by the number of its block, and is made under the store's lock.
        let _store = store::lock();
        span.holds().is_none().then(|| self.lists.reclass_last(donor, tag, &covered))
    }
}

/// The blocks of a class that would lie on these, unless they are too many.
fn cover(span: &Span, class: usize, survivors: impl Iterator<Item = Extent>) -> Option<FreeBitmap> {
    let layout = &CLASSES[class];
    let (capacity, covered) = (SLICE / layout.size as usize, FreeBitmap::default());
    let mut allowed = capacity - LEAST_GAIN / layout.size as usize;
    for block in survivors {
        let [first, last] = [block.start, block.end - 1].map(|address| layout.number_at(address - span.start()));
        // A stray behind the last block would cover nothing, and so would not keep the span in use.
        (last < capacity).then_some(())?;
        allowed = allowed.checked_sub((first..last + 1).filter(|&number| covered.insert(number)).count())?;
    }
    Some(covered)
}
