//! Which of a heap's spans are purged, and how their free blocks are kept out of use meanwhile.

use super::Backing;
use crate::heap::classes::SHORT_CLASSES;
use crate::os::{KIB, MIB, set_bits_in};
use crate::span::purge::Purge;
use crate::span::{FreeBitmap, Span};
use core::sync::atomic::Ordering::Relaxed;

impl Backing {
    /// For a heap that is growing. If its spans have far more free than they are worth, it marks the classes that have
    /// that, and says so.
    pub fn mark_stale_classes(&self) -> bool {
        const ALWAYS_TOLERATED: usize = 8 * MIB;
        let spans = self.spans.lock();
        let free_bytes = |class: usize| spans.lists.stock(class).free_bytes(class);
        let span_bytes = |class: usize| spans.lists.stock(class).bytes();
        // Short blocks leave whole pages free only when few of them are in use.
        let tolerated = |class: usize| span_bytes(class) / 4 * if class < SHORT_CLASSES { 3 } else { 2 };
        let is_stale = |&class: &usize| free_bytes(class) > tolerated(class) && spans.lists.may_gain_by_purge(class);
        let stale: usize = self.classes_in_use().filter(is_stale).map(free_bytes).sum();
        let in_use: usize = self.classes_in_use().map(|class| spans.lists.stock(class).used_bytes(class)).sum();
        let is_too_much = stale > ALWAYS_TOLERATED + in_use / 2;
        for class in self.classes_in_use().filter(|class| is_too_much && is_stale(class)) {
            self.stale_classes[class / 64].fetch_or(1 << (class % 64), Relaxed);
        }
        is_too_much
    }

    pub fn take_stale_classes(&self) -> impl Iterator<Item = usize> {
        set_bits_in(
            self.stale_classes.iter().map(|word| if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Relaxed) }),
        )
    }

    /// Gives back the free pages in a class's spans, and returns how many bytes that was. No lock may be held.
    pub fn purge(&self, purge: &Purge, class: usize) -> usize {
        const WORTHWHILE: usize = 256 * KIB;
        let stock = self.stock(class);
        let mut looks = if stock.free_bytes(class) >= WORTHWHILE { stock.spans() } else { 0 };
        let taken = core::iter::from_fn(|| self.spans.lock().lists.take_to_purge(class, &mut looks));
        let purge_one = |(span, blocks): (&'static Span, FreeBitmap)| {
            // SAFETY: the blocks are out of the span, and a span with a foreign region has a hold table.
            let discarded = unsafe { purge.discard(span, &blocks) };
            let (tag, mut spans) = Self::lock_owner(span);
            spans.return_unwritten(tag.class(), span, &blocks);
            tag.owner().backing.unlock(spans);
            discarded
        };
        taken.map(purge_one).sum()
    }
}
