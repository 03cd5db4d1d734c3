//! Each thread's lease slots. A table outlives its thread, with its leases, and serves the next one.

use super::domain::CounterOffset;
use super::gate::{USER_BITS, Users};
use super::registry::{self, Locked, Registry};
use super::slot::{Claim, Slot};
use crate::os::tls::Word;
use crate::os::{Isolated, meta, thread};
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Enough for a deep pipeline. Further leases are counted under the lock, which bounds every scan.
const SLOTS: usize = 128;
/// How many slots are tried before the table counts as full.
const PROBES: usize = 8;

/// A slot, and what a hit needs to know of its thread, in one cache line. That is written once, before
/// the table is used.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Seat {
    pub slot: Slot,
    user: Locked<Users>,
    thread_index: Locked<u32>,
    hit_counter: Locked<CounterOffset>,
    table: Locked<Option<&'static Table>>,
}

impl Seat {
    #[inline(always)]
    pub fn user(&self) -> Users {
        // SAFETY: see above.
        unsafe { self.user.get_unlocked() }
    }

    #[inline(always)]
    pub fn thread_index(&self) -> usize {
        // SAFETY: see above.
        unsafe { self.thread_index.get_unlocked() as usize }
    }

    #[inline(always)]
    pub fn hit_counter(&self) -> CounterOffset {
        // SAFETY: see above.
        unsafe { self.hit_counter.get_unlocked() }
    }

    /// The seat that this thread tries first.
    #[inline(always)]
    pub fn current() -> Option<&'static Seat> {
        // SAFETY: the word is zero or a seat, which lives for good.
        unsafe { ptr::with_exposed_provenance::<Seat>(Word::LeaseSlot.get()).as_ref() }
    }

    fn make_current(&'static self) {
        Word::LeaseSlot.set(ptr::from_ref(self).expose_provenance());
    }

    fn is_vacant(&self) -> bool {
        self.slot.ticket() & 1 == 0
    }
}

pub struct Table {
    seats: [Seat; SLOTS],
    /// How many seats have ever been used. It is released before a new seat is published.
    used: AtomicUsize,
    older: Locked<Option<&'static Table>>,
    next_idle: Locked<Option<&'static Table>>,
}

pub struct Tables {
    /// For each bit of [`Users`], the list of the tables that share it, so that a scan visits no other.
    newest: [Option<&'static Table>; USER_BITS],
    idle: Option<&'static Table>,
    pub count: usize,
}

impl Tables {
    pub const EMPTY: Self = Self { newest: [None; _], idle: None, count: 0 };
}

static OWN_TABLE: Isolated<thread::Key> = Isolated(thread::Key::new(at_thread_exit));

unsafe extern "C" fn at_thread_exit(table: *mut c_void) {
    // A later exit handler that acquires sets the key again, and so comes back here.
    Word::LeaseSlot.set(0);
    // SAFETY: `attach` stored a table.
    shelve(unsafe { &*table.cast() });
}

fn shelve(table: &'static Table) {
    let mut registry = registry::lock();
    let next = registry.tables.idle.replace(table);
    table.next_idle.set(&registry, next);
}

fn new_table() -> Option<&'static Table> {
    let seats = core::array::from_fn(|_| Seat::default());
    let table =
        meta::leak(Table { seats, used: AtomicUsize::new(1), older: Locked::default(), next_idle: Locked::default() })?;
    let mut registry = registry::lock();
    for seat in &table.seats {
        seat.user.set(&registry, Users::only(registry.tables.count));
        seat.hit_counter.set(&registry, CounterOffset::of(registry.tables.count));
        seat.thread_index.set(&registry, registry.tables.count as u32);
        seat.table.set(&registry, Some(table));
    }
    let bit = registry.tables.count % USER_BITS;
    registry.tables.count += 1;
    let older = registry.tables.newest[bit].replace(table);
    table.older.set(&registry, older);
    Some(table)
}

#[cold]
fn attach() -> Option<&'static Seat> {
    let mut registry = registry::lock();
    let idle = registry.tables.idle.inspect(|table| registry.tables.idle = table.next_idle.get(&registry));
    drop(registry);
    let table = idle.or_else(new_table)?;
    // SAFETY: `at_thread_exit` expects a table.
    if !unsafe { OWN_TABLE.set(ptr::from_ref(table).cast()) } {
        shelve(table);
        return None;
    }
    table.seats[0].make_current();
    Some(&table.seats[0])
}

/// A small number that no other running thread has. At a thread's first call no lock may be held.
pub fn thread_index() -> Option<usize> {
    Seat::current().or_else(attach).map(Seat::thread_index)
}

/// A seat of this thread's that is not held. At a thread's first call no lock may be held.
#[inline]
pub fn vacant_seat() -> Option<&'static Seat> {
    let current = Seat::current().or_else(attach)?;
    if current.is_vacant() { Some(current) } else { next_vacant_seat(current) }
}

fn next_vacant_seat(current: &'static Seat) -> Option<&'static Seat> {
    // SAFETY: it is written once, before the table is used.
    let table = unsafe { current.table.get_unlocked() }?;
    let position = (ptr::from_ref(current).addr() - ptr::from_ref(&table.seats[0]).addr()) / size_of::<Seat>();
    let used = table.used.load(Relaxed);
    let mut nearby = table.seats[position + 1..used].iter().chain(&table.seats[..position]).take(PROBES);
    // Even a failed search moves on, so that a full table finds its vacancies in time.
    let found = nearby.find(|seat| (seat.make_current(), seat.is_vacant()).1);
    found.or_else(|| {
        let seat = table.seats.get(used)?;
        table.used.store(used + 1, Release);
        seat.make_current();
        Some(seat)
    })
}

impl Registry {
    /// The leases in the slots of these threads, and perhaps some of others.
    pub fn slot_claims(&self, users: Users) -> impl Iterator<Item = Claim> {
        users
            .bits()
            .flat_map(|bit| core::iter::successors(self.tables.newest[bit], |table| table.older.get(self)))
            .flat_map(|table| &table.seats[..table.used.load(Acquire)])
            .filter_map(|seat| seat.slot.scan())
    }

    /// Whether no other thread is among these, so that none can be in the middle of a hit.
    pub fn is_only_caller(&self, users: Users) -> bool {
        users == Users::default()
            || (self.tables.count <= USER_BITS && Seat::current().is_some_and(|seat| seat.user() == users))
    }
}
