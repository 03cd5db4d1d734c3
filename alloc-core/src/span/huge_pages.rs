//! Decides which memory asks for transparent huge pages.
//!
//! They save most page faults and TLB misses, and turn one touched byte into 2 MiB. No allocator can know what the
//! program will touch, so advice is given on credit. Each advised page is a *debt* of 2 MiB, the most that it can
//! waste. An *audit* samples the page, and cuts its debt to the share that holds only zeros. The debts together may be
//! an eighth of the rest of the process's memory, plus a little. So a heap that is being filled is always advised ahead,
//! and a sparse one soon is not.
//!
//! Advice faults nothing in, so the first touch still chooses the NUMA node.

use super::{canaries, map};
use crate::os::limits::{self, HugePages};
use crate::os::order::{Rank, Ranked};
use crate::os::pages::{self, HUGE_PAGE};
use crate::os::settings::HUGE_PAGES;
use crate::os::touched::Contents;
use crate::os::{Extent, GIB, Isolated, KIB, Lock, MIB, SLICE, clock, fork, touched};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// A page's record in the address map has these flags, and its debt in samples.
const EVER_ADVISED: u8 = 0x80;
const ADVISED: u8 = 0x40;
const AUDITED: u8 = 0x20;
const DEBT: u8 = 0x0f;
pub(super) const SAMPLES: u8 = 8;
const SAMPLE_BYTES: usize = HUGE_PAGE / SAMPLES as usize;

/// The debts may be this part of the proven memory. Huge pages also change which memory is reused, and that can cost as much.
const SHARE: usize = 8;
/// The debt that any process may have.
const FREE_CREDIT: usize = 3 * HUGE_PAGE;
/// Below this, the unused part of one huge page would show in a process's size.
const SMALL_PROCESS: usize = 6 * MIB;
/// io_uring charges a whole huge page for any part of one, so under a lower memlock limit none is asked for.
const AMPLE_MEMLOCK: usize = GIB;
const QUEUE_LENGTH: usize = 256;

struct Ledger {
    /// The sum of the pages' debts, in bytes.
    debt: usize,
    /// Memory that is resident, and would be without huge pages. It is at most what the process had at some time.
    proven: usize,
    /// A ring of the latest pages in debt, oldest first. One that drops out keeps its debt until it is released.
    unaudited: [usize; QUEUE_LENGTH],
    oldest: usize,
    count: usize,
    /// A sparse heap is refused again and again, so each refusal makes the next audit wait for more requests.
    refusals: u32,
    requests_to_skip: u32,
    system: Option<HugePages>,
    is_discouraged: bool,
}

impl Ranked for Ledger {
    const RANK: Rank = Rank::HugePages;
}

static LEDGER: Isolated<Lock<Ledger>> = Isolated(Lock::new(Ledger {
    debt: 0,
    proven: 0,
    unaudited: [0; _],
    oldest: 0,
    count: 0,
    refusals: 0,
    requests_to_skip: 0,
    system: None,
    is_discouraged: false,
}));

pub fn across_fork(phase: fork::Phase) {
    LEDGER.across_fork(phase);
}

/// Stops asking by default. A device that is charged for whole huge pages calls this under a tight limit.
pub fn discourage() {
    LEDGER.lock().is_discouraged = true;
}

/// The most that a process of this size may owe.
fn credit_limit(bytes: usize) -> usize {
    bytes / SHARE + FREE_CREDIT
}

fn record(page: usize) -> u8 {
    map::huge_page_record(page).map_or(0, |record| record.load(Relaxed))
}

impl Ledger {
    fn set_record(&mut self, page: usize, new: u8) {
        let Some(record) = map::huge_page_record(page).filter(|record| record.load(Relaxed) != new) else { return };
        let old = record.swap(new, Relaxed);
        self.debt = self.debt + usize::from(new & DEBT) * SAMPLE_BYTES - usize::from(old & DEBT) * SAMPLE_BYTES;
    }

    fn credit(&self) -> usize {
        credit_limit(self.proven).saturating_sub(self.debt)
    }

    fn enqueue(&mut self, page: usize) {
        if self.count == QUEUE_LENGTH {
            self.dequeue();
        }
        self.unaudited[(self.oldest + self.count) % QUEUE_LENGTH] = page;
        self.count += 1;
    }

    fn queued(&self, place: usize) -> usize {
        self.unaudited[(self.oldest + place) % QUEUE_LENGTH]
    }

    fn dequeue(&mut self) -> Option<usize> {
        self.count = self.count.checked_sub(1)?;
        let page = self.unaudited[self.oldest];
        self.oldest = (self.oldest + 1) % QUEUE_LENGTH;
        Some(page)
    }

    fn borrow(&mut self, page: usize) {
        self.set_record(page, EVER_ADVISED | ADVISED | SAMPLES);
        self.enqueue(page);
    }

    /// Borrows for the start of a range, as far as the credit goes; for nothing if that is under an eighth of it.
    fn borrow_for(&mut self, wanted: Extent) -> Extent {
        let length = wanted.len().min(self.credit() / HUGE_PAGE * HUGE_PAGE);
        let is_worthwhile = length >= wanted.len() / 8 && (wanted.len() > HUGE_PAGE || self.proven >= SMALL_PROCESS);
        let granted = Extent::at(wanted.start, if is_worthwhile { length } else { 0 });
        granted.steps(HUGE_PAGE).for_each(|page| self.borrow(page));
        granted
    }
}

/// A new mapping gets no huge page unasked, whatever the system's mode.
pub(super) fn note_mapping(mapping: Extent) {
    if HUGE_PAGES.is("on") { advise_freely(mapping) } else { _ = pages::advise_huge(mapping, false) }
}

fn advise_freely(range: Extent) {
    if pages::advise_huge(range, true) {
        let mut ledger = LEDGER.lock();
        range.steps(HUGE_PAGE).for_each(|page| ledger.set_record(page, EVER_ADVISED | ADVISED));
    }
}

fn system_mode() -> HugePages {
    let known = LEDGER.lock().system;
    known.unwrap_or_else(|| {
        // With larger base pages, a huge page is 32 MiB or more.
        let mode = if pages::size() == 4 * KIB { limits::huge_pages() } else { HugePages::Never };
        *LEDGER.lock().system.insert(mode)
    })
}

/// Advises a span that is being handed out if that needs no credit, and says whether the matter is settled.
pub(super) fn advise_by_rule(span: Extent) -> bool {
    if HUGE_PAGES.is("off") {
        return true;
    }
    // A site that has chosen `always` gets huge pages for its arrays under glibc too.
    let is_wanted = HUGE_PAGES.is("on") || (span.len() >= 2 * HUGE_PAGE && system_mode() == HugePages::Always);
    if is_wanted && span.steps(HUGE_PAGE).any(|page| record(page) & ADVISED == 0) {
        advise_freely(span);
    }
    is_wanted
}

/// The limit can change while the process runs, as when a service drops its privileges.
fn are_advisable() -> bool {
    limits::memlock().is_none_or(|limit| limit >= AMPLE_MEMLOCK) && system_mode() != HugePages::Never
}

/// Asks for the huge pages of the heap that lie wholly in a range. The caller is about to make all of it resident, by
/// pinning or writing it, so they can waste nothing and need no credit.
pub fn advise_before_filling(range: Extent) {
    let whole = Extent { start: range.start.next_multiple_of(HUGE_PAGE), end: range.end & !(HUGE_PAGE - 1) };
    let is_unsettled = |page| record(page) & (ADVISED | DEBT) != ADVISED;
    let is_ours = || map::span_at(whole.start).is_some_and(|span| span.extent().contains(whole));
    let is_wanted = || !HUGE_PAGES.is("off") && !LEDGER.lock().is_discouraged && are_advisable();
    if !whole.is_empty() && is_ours() && whole.steps(HUGE_PAGE).any(is_unsettled) && is_wanted() {
        advise_freely(whole);
    }
}

/// The huge pages of which a thread has the start, and is still finding out whether to advise them. Each is in the place
/// of its number. Relaxed: one that is missed only gets small pages.
static UNDECIDED: Isolated<[AtomicUsize; 8]> = Isolated([const { AtomicUsize::new(0) }; _]);

fn place_among_undecided(page: usize) -> &'static AtomicUsize {
    &UNDECIDED[page / HUGE_PAGE % UNDECIDED.len()]
}

/// For untouched memory that has just been handed out. If this thread touched it before another's advice had come, the
/// whole huge page would be small ones, which costs far more than a short wait. No lock may be held.
pub(super) fn await_decision(address: usize) {
    const NAPS: usize = 4;
    let page = address & !(HUGE_PAGE - 1);
    for _ in (0..NAPS).take_while(|_| place_among_undecided(page).load(Relaxed) == page) {
        clock::sleep(clock::MILLISECOND / 100);
    }
}

/// Asks for as many of these whole, untouched huge pages as the credit allows, and returns those.
pub(super) fn advise_on_credit(wanted: Extent) -> Extent {
    let last = wanted.end - HUGE_PAGE;
    place_among_undecided(last).store(last, Relaxed);
    let granted = borrow_and_advise(wanted);
    _ = place_among_undecided(last).compare_exchange(last, 0, Relaxed, Relaxed);
    granted
}

fn borrow_and_advise(wanted: Extent) -> Extent {
    let nothing = Extent::at(wanted.start, 0);
    let mut ledger = LEDGER.lock();
    if ledger.is_discouraged || ledger.system == Some(HugePages::Never) {
        return nothing;
    }
    if ledger.requests_to_skip > 0 && wanted.len() <= 2 * HUGE_PAGE {
        ledger.requests_to_skip -= 1;
        return nothing;
    }
    let is_short = ledger.credit() < wanted.len() || ledger.proven < SMALL_PROCESS;
    drop(ledger);
    if !are_advisable() {
        return nothing;
    }
    if is_short {
        audit(wanted.len());
    }
    let mut ledger = LEDGER.lock();
    let granted = ledger.borrow_for(wanted);
    let is_refused = granted.is_empty() && ledger.credit() < HUGE_PAGE;
    ledger.refusals = if is_refused { ledger.refusals.saturating_add(1) } else { 0 };
    ledger.requests_to_skip = (ledger.refusals / 2).min(16);
    drop(ledger);
    if granted.is_empty() || pages::advise_huge(granted, true) {
        return granted;
    }
    forget(granted);
    nothing
}

/// Looks for evidence that allows `wanted` bytes of new debt.
fn audit(wanted: usize) {
    let resident = touched::resident_bytes();
    let mut ledger = LEDGER.lock();
    let most = ledger.count.min(4 + 2 * wanted / HUGE_PAGE);
    let is_hopeless = credit_limit(resident) < wanted / 8;
    for _ in 0..most {
        ledger.proven = resident.saturating_sub(ledger.debt);
        if is_hopeless || ledger.credit() >= wanted {
            break;
        }
        let Some(page) = ledger.dequeue().filter(|&page| record(page) & DEBT != 0) else { continue };
        drop(ledger);
        let written = written_samples(page);
        ledger = LEDGER.lock();
        let debt = (record(page) & DEBT).min(SAMPLES - written);
        ledger.set_record(page, record(page) & !DEBT | AUDITED | debt);
        // The program may not have come to this page yet.
        if debt > 0 {
            ledger.enqueue(page);
        }
    }
    ledger.proven = resident.saturating_sub(ledger.debt);
}

/// How many of a huge page's samples the program has written. No lock may be held.
fn written_samples(page: usize) -> u8 {
    let (planted, faults) = (canaries::planted(page), touched::faults());
    let (mut data, mut zeros) = (0u8, 0u8);
    for (number, contents) in touched::sample(Extent::at(page, HUGE_PAGE), SAMPLES.into()).enumerate() {
        data |= u8::from(contents == Contents::Data) << number;
        zeros |= u8::from(contents == Contents::Zeros) << number;
    }
    // An earlier audit's reads would have left the page present too.
    if zeros == u8::MAX && record(page) & AUDITED == 0 && touched::faults() == faults {
        canaries::note(canaries::Sign::TouchedZeros);
    }
    // A canary counts only if its block has been in use all the while.
    (data | zeros & planted & canaries::planted(page)).count_ones() as u8
}

pub(super) fn is_on_credit(page: usize) -> bool {
    record(page) & ADVISED != 0 && record(page) & DEBT != 0
}

/// For a process that has shrunk to about this size: takes back the advice that it could no longer have on credit.
pub(super) fn call_in_credit(resident: usize) {
    let mut allowed = credit_limit(resident);
    let count = Some(LEDGER.lock()).filter(|ledger| ledger.debt > allowed).map_or(0, |ledger| ledger.count);
    for place in 0..count {
        let page = LEDGER.lock().queued(place);
        if record(page) & ADVISED == 0 || map::span_at(page).is_none() {
            continue;
        }
        match allowed.checked_sub(usize::from(record(page) & DEBT) * SAMPLE_BYTES) {
            Some(rest) => allowed = rest,
            None => {
                // An audit may have mapped the kernel's huge page of zeros, which a write would copy whatever the
                // advice. Advice on a part splits it.
                pages::advise_huge(Extent::at(page, SLICE), false);
                withdraw(Extent::at(page, SLICE));
            }
        }
    }
}

/// Takes the advice off a range, and off the rest of each huge page that it touches, whoever gave it. Else khugepaged
/// would fill in what has gone back. The debts stay, as the pages that remain are as sparse as before.
pub(super) fn withdraw(range: Extent) {
    let mut whole = range;
    let mut ledger = LEDGER.lock();
    for page in range.steps(HUGE_PAGE).filter(|&page| record(page) & ADVISED != 0) {
        ledger.set_record(page, record(page) & !ADVISED);
        whole = whole.hull(Extent::at(page, HUGE_PAGE));
    }
    drop(ledger);
    // The heap's own part of a huge page may end before the page does.
    let is_ours = |end: Extent| end.steps(SLICE).all(|slice| map::span_at(slice).is_some());
    let start = if is_ours(Extent { end: range.start, ..whole }) { whole.start } else { range.start };
    let end = if is_ours(Extent { start: range.end, ..whole }) { whole.end } else { range.end };
    pages::advise_huge(Extent { start, end }, false);
}

/// For a range that is about to be pinned: turns the huge pages that it covers only in part into small ones. The heap's
/// own advice ends for good. The program's stays, so the kernel may join the pages again once they are unpinned.
pub fn split_around(range: Extent) {
    let (first, last) = (range.start, range.end - 1);
    let ends = [first, last].into_iter().take(if first / HUGE_PAGE == last / HUGE_PAGE { 1 } else { 2 });
    for page in ends.map(|end| Extent::at(end, 1).round_out(pages::size())) {
        if range.round_out(pages::size()).contains(page.round_out(HUGE_PAGE)) {
            continue;
        }
        if map::span_at(page.start).is_some() && record(page.start) & ADVISED != 0 {
            withdraw(page);
        } else {
            // Else pinning would fault in a new huge page.
            pages::populate(page);
        }
        pages::split_huge(page.start);
    }
}

/// Cancels the debts of the huge pages within a range that has no resident page left.
pub(super) fn forget(range: Extent) {
    let mut ledger = LEDGER.lock();
    for page in range.steps(HUGE_PAGE).filter(|&page| range.contains(Extent::at(page, HUGE_PAGE))) {
        ledger.set_record(page, record(page) & EVER_ADVISED);
    }
    ledger.proven = 0;
}

/// Has the records follow pages that `mremap` has moved, with their advice.
pub(super) fn follow(source: Extent, target: usize) {
    let mut ledger = LEDGER.lock();
    for page in source.steps(HUGE_PAGE) {
        let (moved, new_page) = (record(page), (target + page.saturating_sub(source.start)) & !(HUGE_PAGE - 1));
        ledger.set_record(page, moved & EVER_ADVISED);
        ledger.set_record(new_page, moved | record(new_page) & EVER_ADVISED);
    }
}
