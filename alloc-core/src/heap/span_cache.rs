//! The empty spans that a thread heap keeps, so that a thread's work arrays come and go without the store's lock.
//!
//! What it may keep is granted by the store, and counts against the bound on kept memory. All of it is under its heap's
//! lock, so other threads can take the spans back.

use super::shelf::Shelf;
use crate::os::{MIB, SLICE, set_bits_in};
use crate::span::policy::Policy;
use crate::span::store::Store;
use crate::span::{Span, SpanQueue, State, decay};
use core::num::NonZeroUsize;

const LENGTHS: usize = u128::BITS as usize;
/// The longest span that is cached.
pub const MAX_LENGTH: usize = LENGTHS * SLICE;
/// What a cache may ask for at first, and at most.
const FIRST_GRANT: usize = MIB;
const MAX_GRANT: usize = 32 * MIB;

/// A stack for each number of slices.
struct Stacks {
    /// A bit for each that is not empty.
    occupied: u128,
    by_length: [SpanQueue; LENGTHS],
}

impl Stacks {
    fn occupied_indices(&self) -> impl Iterator<Item = usize> + use<> {
        set_bits_in([self.occupied as u64, (self.occupied >> 64) as u64])
    }
}

/// All zeros is an empty cache.
pub struct SpanCache {
    /// Of the spans here, and of the places that are reserved on the heap's shelf.
    bytes: usize,
    reserved_bytes: usize,
    grant: usize,
    /// `spilled` is what did not fit in the grant and went to the store. If the thread then asks for such memory again, it
    /// has `earned` a larger grant. So a thread that reuses its arrays gets room, and one that only frees its data does not.
    spilled: usize,
    earned: usize,
    /// How many spans the thread had reused when another last took some away, if one ever has, and at the last visit.
    hits_at_loss: Option<NonZeroUsize>,
    hits_at_visit: usize,
    /// The coarse time of that loss.
    lost_at: u64,
    /// Those that had small blocks, and those that had a large one. The holder may be looking at a span, so it goes from
    /// one kind to the other only under the store's lock.
    kinds: [Stacks; 2],
}

impl SpanCache {
    /// Of the spans here.
    pub fn bytes(&self) -> usize {
        self.bytes - self.reserved_bytes
    }

    pub fn has_grant(&self) -> bool {
        self.grant > 0
    }

    pub fn is_over_grant(&self) -> bool {
        self.bytes > self.grant
    }

    pub fn was_just_robbed(&self, now: u64) -> bool {
        self.hits_at_loss.is_some() && is_recent(self.lost_at, now)
    }

    pub fn note_loss(&mut self, hits: usize, now: u64) {
        (self.hits_at_loss, self.lost_at) = (NonZeroUsize::new(hits + 1), now);
        self.earned = self.earned.min(self.bytes);
    }

    pub fn forget_loss(&mut self) {
        self.hits_at_loss = None;
    }

    /// Whether a span that has lain here since the last visit may well be needed again. If taking spans has proved a
    /// mistake before, the thread is probably only waiting, for a core or at a barrier, and threads that went on robbing
    /// each other would all come to the store's lock again and again. But one that has been busy since has done without.
    pub fn is_in_demand(&self, hits: usize) -> bool {
        const PROOF_OF_MISTAKE: usize = 32;
        const PROOF_OF_DISUSE: usize = 256;
        self.hits_at_loss.is_some_and(|then| hits >= then.get() + PROOF_OF_MISTAKE)
            && hits < self.hits_at_visit + PROOF_OF_DISUSE
    }

    /// Marks every span, so that the next visit can tell which of them have not been used meanwhile.
    pub fn note_visit(&mut self, hits: usize) {
        self.hits_at_visit = hits;
        self.spans().for_each(|span| span.was_seen_cached.set(true));
    }

    /// Adds a stamped span in state `Small` or `InTransit`, whether or not the grant covers it.
    #[inline]
    pub fn put(&mut self, span: &'static Span) {
        let (stacks, index) = (&mut self.kinds[usize::from(span.state() != State::Small)], span.len() / SLICE - 1);
        stacks.by_length[index].push_front(span);
        stacks.occupied |= 1 << index;
        self.bytes += span.len();
    }

    /// Reserves a place on the shelf, if there is one and the grant covers it.
    pub fn reserve(&mut self, shelf: &Shelf, length: usize) -> bool {
        let is_reserved = self.bytes + length <= self.grant && shelf.reserve(length);
        let added = if is_reserved { length } else { 0 };
        (self.bytes, self.reserved_bytes) = (self.bytes + added, self.reserved_bytes + added);
        is_reserved
    }

    /// Moves what is on the shelf here.
    pub fn absorb(&mut self, shelf: &Shelf) {
        self.bytes -= core::mem::take(&mut self.reserved_bytes);
        shelf.clear().for_each(|span| self.put(span));
    }

    pub fn take_small(&mut self, length: usize) -> Option<&'static Span> {
        self.pop(0, length / SLICE - 1).or_else(|| self.miss(length))
    }

    /// The shortest span that has `length` bytes, unless it is too long.
    #[inline]
    pub fn take_large(&mut self, length: usize) -> Option<&'static Span> {
        let slices = length / SLICE;
        let extra = (self.kinds[1].occupied >> (slices - 1)).trailing_zeros() as usize;
        if length + extra * SLICE <= longest_for(length) { self.pop(1, slices - 1 + extra) } else { self.miss(length) }
    }

    /// Gives the store one span whose uses a new one of `length` bytes will serve too. Else arrays whose size varies
    /// would leave a span behind at every step up.
    pub fn make_way_for(&mut self, length: usize, shelf: &Shelf, give: impl FnOnce(&'static Span)) {
        let mut superseded = (1..length / SLICE).rev().take_while(|slices| longest_for(slices * SLICE) >= length);
        let take = |slices: usize| {
            if shelf.has(slices * SLICE) {
                self.absorb(shelf);
            }
            self.pop(1, slices - 1)
        };
        superseded.find_map(take).map(give);
    }

    fn miss(&mut self, length: usize) -> Option<&'static Span> {
        let regretted = length.min(self.spilled);
        self.spilled -= regretted;
        self.earned = MAX_GRANT.min(self.earned + regretted);
        None
    }

    #[inline]
    fn pop(&mut self, kind: usize, index: usize) -> Option<&'static Span> {
        let stacks = &mut self.kinds[kind];
        let span = stacks.by_length[index].pop_front()?;
        stacks.occupied &= !(u128::from(stacks.by_length[index].is_empty()) << index);
        self.bytes -= span.len();
        Some(span)
    }

    /// Asks for a grant that covers the contents. If there is none to be had, everything goes back, which makes room for
    /// the spans that the thread uses now. False if other threads' grants were in the way.
    pub fn fit_to_grant(&mut self, store: &mut Store, policy: &Policy) -> bool {
        // Room to grow saves a few visits here, but a thread that is refused for want of it comes with every span.
        let headroom = if store.granted_bytes() < policy.cache_budget() / 2 { self.bytes / 4 } else { 0 };
        let wanted = (FIRST_GRANT + self.earned).min(MAX_GRANT).min(self.bytes + headroom);
        self.grant = store.regrant(self.grant, wanted, policy);
        if self.is_over_grant() {
            self.spilled = MAX_GRANT.min(self.spilled + self.bytes);
            self.evict(store, policy, |_| true);
        }
        self.grant == wanted
    }

    /// Gives the store the spans that `is_unwanted` picks, and the part of the grant that the others do not need.
    pub fn shrink(&mut self, store: &mut Store, policy: &Policy, is_unwanted: impl FnMut(&Span) -> bool) {
        self.evict(store, policy, is_unwanted);
        self.grant = store.regrant(self.grant, self.bytes, policy);
        if self.is_over_grant() {
            // The bound has been lowered.
            self.shrink(store, policy, (|_| true) as fn(&Span) -> bool);
        }
    }

    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.kinds.iter().flat_map(|stacks| stacks.occupied_indices().flat_map(|index| &stacks.by_length[index]))
    }

    fn evict(&mut self, store: &mut Store, policy: &Policy, mut is_unwanted: impl FnMut(&Span) -> bool) {
        for stacks in &mut self.kinds {
            for index in stacks.occupied_indices() {
                let mut cursor = stacks.by_length[index].front_mut();
                while let Some(span) = cursor.get() {
                    if is_unwanted(span) {
                        self.bytes -= span.len();
                        store.give_cached(cursor.remove().expect("the cursor is at a span"), policy);
                    } else {
                        cursor.move_next();
                    }
                }
                stacks.occupied &= !(u128::from(stacks.by_length[index].is_empty()) << index);
            }
        }
        store.report_surplus(policy);
    }

    pub fn validate(&self) {
        assert_eq!(self.spans().map(Span::len).sum::<usize>(), self.bytes());
        for (stacks, state) in self.kinds.iter().zip([State::Small, State::InTransit]) {
            for (index, stack) in stacks.by_length.iter().enumerate() {
                assert_eq!(stacks.occupied >> index & 1 == 0, stack.is_empty());
                assert!(stack.iter().all(|span| span.state() == state && span.len() == (index + 1) * SLICE));
            }
        }
    }
}

/// Whether a time is within the last 20 ms, by default. Beside a longer wait, the few locks that a thread takes to get its
/// spans back cost nothing, and threads that take turns would each keep a set.
pub fn is_recent(time: u64, now: u64) -> bool {
    now.saturating_sub(time) < decay::period() / 32
}

/// The longest cached span that serves for a length.
#[inline]
pub fn longest_for(length: usize) -> usize {
    length + length / 4
}

/// Marks a span that is about to be cached.
#[inline]
pub fn stamp(span: &Span, now: u64) {
    span.freed_at.set(now);
    span.was_seen_cached.set(false);
}
