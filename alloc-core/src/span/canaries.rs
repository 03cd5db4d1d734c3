//! Tells a block that the program has filled with zeros from one that it has hardly touched.
//!
//! On a huge page the two look the same to an [audit](super::huge_pages), so a program that clears its new arrays would
//! never earn credit. Once there is a sign of that, `malloc` writes a *canary* into each page that an audit will sample.
//! Where a canary has turned to zeros, the program has written the page. Only huge pages that are in debt get any, so what
//! this makes resident has been paid for.
//!
//! Many an old program takes for granted that its first large blocks are zeros, as they are under any malloc. So there are
//! no canaries before the store has had a large block back. From then on a new one may have old data anyway.

use super::{Span, huge_pages, map};
use crate::os::pages::HUGE_PAGE;
use crate::os::{Extent, Isolated, numa, touched};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// There are canaries once both of these have happened.
#[derive(Clone, Copy)]
pub(super) enum Sign {
    /// An audit has found only zeros in a huge page that the program had touched.
    TouchedZeros,
    /// The store has taken a large block back.
    LargeFree,
}

/// Relaxed: they are hints.
static SIGNS: Isolated<[AtomicBool; 2]> = Isolated([const { AtomicBool::new(false) }; _]);

pub(super) fn note(sign: Sign) {
    if !SIGNS[sign as usize].load(Relaxed) {
        SIGNS[sign as usize].store(true, Relaxed);
    }
}

/// The places in a range that the audit of a huge page samples, each with its bit in [`planted`].
fn places(page: usize, range: Extent) -> impl Iterator<Item = (u8, Extent)> {
    let all = touched::places(Extent::at(page, HUGE_PAGE), huge_pages::SAMPLES.into());
    let words = all.map(|place| Extent::at(place, size_of_val(&touched::CANARY)));
    words.enumerate().map(|(number, word)| (1 << number, word)).filter(move |&(_, word)| range.contains(word))
}

/// # Safety
/// The span's block is new, and its owner expects nothing of its contents.
pub unsafe fn plant(span: &Span) {
    // This thread's touch would place the pages.
    if !SIGNS.iter().all(|sign| sign.load(Relaxed)) || numa::is_spread() {
        return;
    }
    for page in span.payload().steps(HUGE_PAGE).filter(|&page| huge_pages::is_on_credit(page)) {
        for (bit, word) in places(page, span.payload()) {
            // SAFETY: the caller's promise. The word is at the start of a page.
            unsafe { word.as_ptr().cast::<u64>().write(touched::CANARY) };
            // Release: an audit that sees the bit does not see the zeros from before.
            map::canaries(page).inspect(|bits| _ = bits.fetch_or(bit, Release));
            span.update_history(|history| history.has_canaries = true);
        }
    }
}

/// For a block that is leaving this range. Zeros there may from now on be `calloc`'s, or the kernel's.
#[cold]
pub(super) fn forget(range: Extent) {
    for page in range.steps(HUGE_PAGE) {
        let gone = places(page, range).fold(0, |bits, (bit, _)| bits | bit);
        // Relaxed: whatever clears the memory comes after the store's or a heap's lock, or a system call.
        map::canaries(page).inspect(|bits| _ = bits.fetch_and(!gone, Relaxed));
    }
}

/// A bit for each sample of a huge page at which a block that is in use has had a canary.
pub(super) fn planted(page: usize) -> u8 {
    map::canaries(page).map_or(0, |bits| bits.load(Acquire))
}
