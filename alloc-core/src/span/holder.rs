//! What the heap offers to whoever pins its pages.

use super::policy::Policy;
use super::store::{self, Store};
use super::{HoldTable, Span, State, map};
use crate::os::meta::Slab;
use crate::os::{Extent, Isolated, SLICE};
use once_cell::race::OnceRef;

/// Each is called with no lock held.
pub struct Holder {
    /// A held block was freed. The holder has it now, and gives it back when it may be reused.
    pub freed: fn(&'static Span, Extent),
    /// An address in a slice with this tag was freed. It leaves `errno` as it was.
    pub pool_freed: extern "C" fn(usize, map::PoolTag),
    /// The pool's block that is in use at an address.
    pub pool_block: fn(usize) -> Option<Extent>,
    /// These pages are to leave. The holder begins to end whatever pins them.
    pub clear: fn(Extent),
    /// Of all that pins part of a range, what starts first. The holder calls [`Store::unblock`] once that has gone.
    pub first_obstacle: fn(Extent) -> Option<Extent>,
    /// Whether some of what pins pages ends only if its owner is asked again, by `clear`.
    pub awaits_owners: fn() -> bool,
    /// Gives back the unused pages of the waiting blocks that are due, and returns how many bytes that was.
    pub shed: fn(&Policy) -> usize,
    /// Whether a transfer may be using part of a range, even one that pins nothing.
    pub is_leased: fn(Extent) -> bool,
    /// Whether some of a range is registered, and would stay so if the blocks there were freed.
    pub stays_registered: fn(Extent) -> bool,
    /// Whether nothing at all is registered.
    pub is_idle: fn() -> bool,
    /// Its part of the background thread's round.
    pub tick: fn(),
    /// The most time that may pass between two of those.
    pub longest_pause: fn() -> u64,
}

struct Holds {
    holder: OnceRef<'static, Holder>,
    tables: Slab<HoldTable>,
}

static HOLDS: Isolated<Holds> = Isolated(Holds { holder: OnceRef::new(), tables: Slab::new() });

/// Call this before the first hold.
pub fn install(holder: &'static Holder) {
    HOLDS.holder.get_or_init(|| holder);
}

#[inline]
pub fn get() -> Option<&'static Holder> {
    HOLDS.holder.get()
}

pub(super) fn clear(range: Extent) {
    get().inspect(|holder| (holder.clear)(range));
}

/// The first slices of a range whose pages must stay.
pub(super) fn first_obstacle(range: Extent) -> Option<Extent> {
    Some((get()?.first_obstacle)(range)?.round_out(SLICE).clip(range))
}

pub(super) fn awaits_owners() -> bool {
    get().is_some_and(|holder| (holder.awaits_owners)())
}

pub(super) fn shed(policy: &Policy) -> usize {
    let is_due = store::lock().waiting.next_due(policy).is_some();
    get().filter(|_| is_due).map_or(0, |holder| (holder.shed)(policy))
}

/// Whether all of these free pages may leave.
pub(super) fn may_release(range: Extent) -> bool {
    clear(range);
    first_obstacle(range).is_none()
}

/// The same for the pages of a block in use.
pub(super) fn may_move(block: Extent) -> bool {
    may_release(block) && !get().is_some_and(|holder| (holder.is_leased)(block))
}

pub(super) fn stays_registered(range: Extent) -> bool {
    get().is_some_and(|holder| (holder.stays_registered)(range))
}

pub(super) fn is_idle() -> bool {
    get().is_none_or(|holder| (holder.is_idle)())
}

/// Holds the small or large block at `address`, which the caller has, if that takes no lock.
#[inline]
#[must_use]
pub fn try_hold(span: &Span, address: usize) -> bool {
    if span.block_size() != 0 {
        // Under the lock the tag is marked before the table shows, so the table implies the mark.
        return span.holds().map(|holds| holds.held.insert(span.block_index(address))).is_some();
    }
    if !span.is_held() {
        span.set_held(true);
    }
    true
}

/// Holds every block that overlaps the range. False if there is no memory for that.
/// It may map, so no lock may be held.
#[must_use]
pub fn hold(range: Extent) -> bool {
    let mut rest = range;
    let mut spare = None;
    // A guard in the condition of a `while let` would last through its body, which may map.
    loop {
        let Some(stopped_at) = hold_while_equipped(&store::lock(), rest, &mut spare) else { break };
        rest.start = stopped_at;
        spare = HOLDS.tables.take();
        if spare.is_none() {
            return false;
        }
    }
    if let Some(unused) = spare {
        // SAFETY: taken above, and attached to no span.
        unsafe { HOLDS.tables.put(unused) };
    }
    true
}

/// The same for a hold that may outlast those blocks. A large block that is cut from these spans later is held too.
#[must_use]
pub fn hold_beyond_free(range: Extent) -> bool {
    store::lock().spans_in(range).for_each(|span| span.set_held(true));
    hold(range)
}

/// Stops at the first span that needs a table when there is no `spare`.
fn hold_while_equipped(store: &Store, range: Extent, spare: &mut Option<&'static HoldTable>) -> Option<usize> {
    for span in store.spans_in(range) {
        let part = range.clip(span.extent());
        match span.state() {
            State::Large => span.set_held(true),
            State::Small => {
                let Some(holds) = span.holds().or_else(|| spare.take()) else { return Some(part.start) };
                span.blocks_in(part).for_each(|block| holds.held.insert(block));
                map::mark_holds(span);
                span.set_holds(Some(holds));
            }
            _ => {}
        }
    }
    None
}

/// Takes the table off a span that has no block in use. Under the store's lock.
pub(super) fn drop_table(span: &Span) {
    if let Some(holds) = span.holds() {
        debug_assert!(holds.waiting.is_empty());
        span.set_holds(None);
        holds.held.clear();
        // SAFETY: it came from this slab, and the span was its only user.
        unsafe { HOLDS.tables.put(holds) };
    }
}
