//! Gives the spans that one short class has mostly left to another, so that the heap need not grow, and frees the
//! [strays](Strays) that this makes.

use super::{Backing, Spans};
use crate::heap::block::Block;
use crate::heap::checked;
use crate::heap::classes::{CLASSES, Class, SHORT_CLASSES};
use crate::heap::span_lists::Refill;
use crate::heap::tag::Tag;
use crate::os::{Extent, KIB, SLICE};
use crate::span::{FreeBitmap, Span, SpareTable, Strays, map, purge, store};
use core::ops::Range;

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
                self.note_use(tag.class());
                return spans.lists.take_blocks(tag.class(), 1);
            }
            spans.lists.rotate(donor);
            spans.first_donor = donor + 1;
        }
        None
    }

    /// Frees the covered blocks that only this stray lay on. It is free, and nothing holds it. No lock may be held.
    #[cold]
    pub fn free_stray(stray: Extent) {
        let strays = Strays::at(stray.start).expect("a stray's span has a table");
        let span = map::span_at(stray.start).expect("a stray lies in a span");
        let (tag, mut spans) = Self::lock_owner(span);
        if tag.owner().backing.is_lost() {
            return;
        }
        strays.remove(span, stray);
        let (grid, uncovered) = (Grid::of(span, tag.class()), FreeBitmap::default());
        for number in grid.numbers_under(stray).filter(|&number| !strays.overlap(grid.reach(number))) {
            _ = uncovered.insert(number);
            span.holds().inspect(|holds| holds.held.remove(number));
        }
        spans.return_unwritten(tag.class(), span, &uncovered);
        tag.owner().backing.unlock(spans);
    }

    /// The same for a chain of strays that have come back from a bin or an inbox, where they passed for blocks of their
    /// old class.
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
        self.first_donor = (self.first_donor..SHORT_CLASSES).chain(0..self.first_donor).find(can_spare)?;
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
        let covered = Grid::of(span, tag.class()).cover(survivors)?;
        let strays = spare.table_for(span)?;
        blocks_in_use().for_each(|block| strays.insert(block));
        strays.publish(span);
        // A hold goes by the number of its block, and is made under the store's lock.
        let _store = store::lock();
        span.holds().is_none().then(|| self.lists.reclass_last(donor, tag, &covered))
    }
}

/// Where a short class has its blocks in a span. The last one stands for the slack behind it too, so that a stray there
/// keeps the span in use.
#[derive(Clone, Copy)]
struct Grid {
    span: Extent,
    layout: &'static Class,
    last: usize,
}

impl Grid {
    fn of(span: &Span, class: usize) -> Self {
        let layout = &CLASSES[class];
        Self { span: span.extent(), layout, last: layout.number_at(SLICE) - 1 }
    }

    fn numbers_under(self, stray: Extent) -> Range<usize> {
        let number = |address: usize| self.layout.number_at(address - self.span.start).min(self.last);
        number(stray.start)..number(stray.end - 1) + 1
    }

    fn reach(self, number: usize) -> Extent {
        let block = Extent::at(self.span.start + number * self.layout.size as usize, self.layout.size as usize);
        if number == self.last { Extent { end: self.span.end, ..block } } else { block }
    }

    /// The blocks that these would cover, unless too few would be left.
    fn cover(self, survivors: impl Iterator<Item = Extent>) -> Option<FreeBitmap> {
        let (covered, mut allowed) = (FreeBitmap::default(), self.last + 1 - self.layout.number_at(LEAST_GAIN));
        for survivor in survivors {
            allowed =
                allowed.checked_sub(self.numbers_under(survivor).filter(|&number| covered.insert(number)).count())?;
        }
        Some(covered)
    }
}
