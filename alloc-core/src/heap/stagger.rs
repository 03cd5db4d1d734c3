//! Which blocks start at a varying offset in a page, and by how much.
//!
//! Devices register whole pages. A staggered block of whole pages takes one more, which a budget that was made to fit may
//! not have; and a caller that rounds a small block out to pages gets its neighbours too, so that nothing can be cached.
//! A process that has a domain therefore keeps such blocks on pages of their own.

use super::classes::{self, CLASSES, LINE, PAGE};
use crate::os::settings::{REUSE, STAGGER, VERBS};
use crate::os::{Isolated, KIB, SLICE};
use crate::span::{Span, map, policy};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// Relaxed: it only moves a block by some lines.
static COLOURS_GIVEN: Isolated<AtomicUsize> = Isolated(AtomicUsize::new(0));

fn small_blocks_keep_to_pages() -> bool {
    STAGGER.is("off") || (STAGGER.is("auto") && (policy::has_had_domain() || VERBS.is("cache")))
}

/// Below this, rounding up to whole pages would waste too much.
const ALWAYS_WHOLE_PAGES: usize = 16 * KIB;

/// Whether requests are kept away from a class. Its bins then stay empty, so that every request falls off the fast path.
#[inline]
pub(super) fn is_shunned(class: usize) -> bool {
    let (size, stagger) = (CLASSES[class].size as usize, CLASSES[class].stagger as usize);
    stagger != 0 && (size > ALWAYS_WHOLE_PAGES || size % PAGE == stagger) && small_blocks_keep_to_pages()
}

/// The class that serves a request whose own class is `class`.
#[inline]
pub(super) fn class_in_use(class: usize, size: usize) -> usize {
    if !is_shunned(class) {
        return class;
    }
    let is_just_over_a_page = size > CLASSES[class].size as usize / PAGE * PAGE && size < ALWAYS_WHOLE_PAGES;
    if is_just_over_a_page && !is_shunned(class + 1) {
        return class + 1;
    }
    classes::class_for(size, PAGE).expect("the size is small")
}

/// The step in which a large block is staggered; a page for one that is not.
#[inline(always)]
pub(super) fn step_for_large(size: usize, alignment: usize) -> usize {
    /// In cache mode a longer block is taken for an array, whose offset matters more than one page of its region.
    const LONGEST_MESSAGE: usize = 256 * KIB;
    let is_message = || size <= LONGEST_MESSAGE && VERBS.is("cache");
    let is_registered_whole =
        || size.is_multiple_of(PAGE) && (policy::program_registers() || REUSE.is("revoke") || is_message());
    // The room to move in may take another slice. That is never touched, but `ulimit -v` counts it.
    let costs_too_much = || policy::is_address_space_short() && size < 32 * SLICE;
    let is_staggered = STAGGER.is("on") || (STAGGER.is("auto") && !is_registered_whole() && !costs_too_much());
    if is_staggered { alignment.clamp(LINE, PAGE) } else { PAGE }
}

/// Where a large block starts in its span. Each address keeps the colour that it is first given, so that a block that
/// is freed and allocated again is the same range to a cache of registrations.
///
/// Spans start at multiples of sixteen pages, and so compete for one set of the TLB too. The block therefore also moves
/// by whole pages, through as many `spare` bytes as it has.
#[inline]
pub(super) fn offset_in(span: &Span, step: usize, spare: usize) -> usize {
    const IS_CHOSEN: u8 = 0x80;
    /// The golden section of a page's lines, which spreads any number of arrays over the whole page. On neighbouring lines
    /// a loop's streams would all cross into their next pages at about the same time.
    const STRIDE: usize = 39;
    if step == PAGE {
        return 0;
    }
    let colour = map::colour(span);
    if colour.load(Relaxed) == 0 {
        // Each lap starts one colour further on, so that every second or fourth array gets all of them too.
        let given = COLOURS_GIVEN.fetch_add(1, Relaxed);
        colour.store((given.wrapping_mul(STRIDE) + given / (PAGE / LINE)) as u8 | IS_CHOSEN, Relaxed);
    }
    let (colour, pages) = (usize::from(colour.load(Relaxed)), SLICE / PAGE);
    colour * step % PAGE + colour % pages * (spare / PAGE + 1).min(pages) / pages * PAGE
}
