//! Gives the spans that one short class has mostly left to another, so that the heap need not grow, and frees the
//! [strays](Strays) that this makes.

use super::{Backing, Spans};
use crate::heap::block::Block;
use crate::heap::checked;
use crate::heap::classes::{CLASSES, Class, SHORT_CLASSES};
use crate::heap::inbox::Inbox;
use crate::heap::span_lists::Refill;
use crate::heap::tag::Tag;
use crate::os::{Extent, KIB, SLICE, text};
use crate::span::{FreeBitmap, Span, SpareTable, Strays, map, purge, store};
use core::ops::Range;

/// The least that the new class must get out of a span, and how much more for each stray, whose `free` will be slow.
const LEAST_GAIN: usize = SLICE / 8;
const GAIN_FOR_A_STRAY: usize = 16;
/// A look at a span walks its blocks in use. Each span that the heap needs pays for this many that come to nothing.
const LOOKS_FOR_A_SPAN: usize = 4;
const MOST_LOOKS: usize = 256;

impl Backing {
    /// Takes blocks for a short class from a span that was another's. For the heap's thread, with no lock held.
    pub fn reclass(&self, tag: Tag) -> Option<Refill> {
        // The checked mode keeps a mark in each free block.
        let is_promising = !checked::is_on() && self.spans.lock().find_donor(tag.class()).is_some();
        let mut spare = is_promising.then(Strays::spare)??;
        let mut spans = self.spans.lock();
        while spans.looks > 0 {
            // A purge has taken blocks out of some span, and will return them by their numbers.
            let donor = spans.find_donor(tag.class()).filter(|_| !purge::is_running())?;
            if spans.reclass_last(donor, tag, &mut spare).is_some() {
                spans.earn_looks();
                self.note_use(tag.class());
                return spans.lists.take_blocks(tag.class(), 1);
            }
            spans.looks -= 1;
            spans.lists.rotate(donor);
            spans.first_donor = donor + 1;
        }
        None
    }

    /// Where strays that are free, and that nothing holds, wait to go back to their spans, whichever heap has those.
    #[inline]
    pub fn stray_inbox(&self) -> &Inbox {
        &self.inboxes.strays
    }

    /// The stray waits in place of the last one, so that a second `free` of it is seen. No lock may be held.
    pub fn free_stray(&self, stray: Block) {
        self.return_strays();
        self.stray_inbox().push(stray, stray, 1);
    }

    /// No lock may be held.
    #[inline]
    pub(super) fn return_strays(&self) {
        let mut chain = self.stray_inbox().take().filter(|_| !self.is_lost()).map(|(first, _)| first);
        while let Some(block) = chain {
            chain = block.next();
            Self::return_stray(block.address());
        }
    }

    /// Frees the covered blocks that only this stray lay on.
    #[cold]
    fn return_stray(address: usize) {
        let (Some(span), Some(strays), Some(stray)) =
            (map::span_at(address), Strays::at(address), Strays::block_at(address))
        else {
            text::misuse(address, "double free")
        };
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
        tag.owner().backing.unlock_within_grant(spans);
    }
}

impl Spans {
    pub(super) fn earn_looks(&mut self) {
        self.looks = MOST_LOOKS.min(self.looks + LOOKS_FOR_A_SPAN);
    }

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
        let (old_grid, grid) = (Grid::of(span, donor), Grid::of(span, tag.class()));
        // The blocks that are neither free nor covered will be the new strays.
        let (seen, in_use) = (FreeBitmap::default(), FreeBitmap::default());
        let old_strays = Strays::at(span.start()).into_iter().flat_map(|strays| strays.blocks(span));
        let mut cover = Cover::new(grid);
        for stray in old_strays {
            cover.add(stray)?;
            old_grid.numbers_under(stray).for_each(|number| _ = seen.insert(number));
        }
        for number in span.free_blocks.others(span.carved.get().into()).filter(|&number| seen.insert(number)) {
            cover.add(span.block(number))?;
            _ = in_use.insert(number);
        }
        let strays = spare.table_for(span)?;
        in_use.blocks().for_each(|number| strays.insert(span.block(number)));
        strays.publish(span);
        // A hold goes by the number of its block, and is made under the store's lock. If one has come meanwhile, the span
        // keeps its class, and each new stray covers just the block that it was.
        let _store = store::lock();
        span.holds().is_none().then(|| self.lists.reclass_last(donor, tag, &cover.blocks))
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
}

/// The blocks of a new class that a span's survivors would lie on.
struct Cover {
    grid: Grid,
    blocks: FreeBitmap,
    bytes_to_spare: usize,
}

impl Cover {
    fn new(grid: Grid) -> Self {
        Self {
            grid,
            blocks: FreeBitmap::default(),
            bytes_to_spare: (grid.last + 1) * grid.layout.size as usize - LEAST_GAIN,
        }
    }

    /// `None` if the class would then gain too little.
    #[inline]
    fn add(&mut self, survivor: Extent) -> Option<()> {
        let newly_covered = self.grid.numbers_under(survivor).filter(|&number| self.blocks.insert(number)).count();
        let cost = newly_covered * self.grid.layout.size as usize + GAIN_FOR_A_STRAY;
        self.bytes_to_spare.checked_sub(cost).map(|rest| self.bytes_to_spare = rest)
    }
}
