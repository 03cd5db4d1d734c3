//! Each thread's hazard slots. A table outlives its thread, with its leases, and serves the next one.

use super::gate::{USER_BITS, Users};
use super::slot::{Hazard, Slot};
use crate::os::meta;
use crate::os::tls::Word;
use core::cell::Cell;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

/// Enough for a deep pipeline. Further leases are counted under the lock, which bounds every scan.
const SLOTS: usize = 128;
/// How many slots are tried before the table counts as full.
const PROBES: usize = 8;
/// Threads beyond this many share counters, and may lose a count.
const HIT_COUNTERS: usize = 1024;

/// A slot, and what a hit needs to know of its thread, in one cache line.
#[repr(C, align(64))]
pub struct ThreadSlot {
    pub slot: Slot,
    /// The thread's bit of [`Users`], or zero while the thread is summoned. Relaxed: a summons may come late.
    user: AtomicU64,
    /// Where the thread's counter lies among a domain's [`HitCounters`].
    counter_offset: usize,
    thread_index: u32,
    /// Its place in its table.
    position: u32,
}

impl ThreadSlot {
    /// The slot that this thread tries first.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the word is zero or a slot, which lives for good.
        unsafe { ptr::with_exposed_provenance::<Self>(Word::LeaseSlot.get()).as_ref() }
    }

    /// For a thread that gives its table up.
    pub fn forget_current() {
        Word::LeaseSlot.set(0);
        Word::PoolCache.set(0);
    }

    fn make_current(&'static self) {
        Word::LeaseSlot.set(ptr::from_ref(self).addr());
    }

    /// The thread's bit, whether or not it is summoned.
    pub fn bit(&self) -> Users {
        Users::only(self.thread_index())
    }

    /// The same, but empty while the thread is summoned, so that no gate admits it.
    #[inline(always)]
    pub fn user(&self) -> Users {
        Users(self.user.load(Relaxed))
    }

    /// A small number that no other running thread has.
    #[inline(always)]
    pub fn thread_index(&self) -> usize {
        self.thread_index as usize
    }

    pub fn table(&'static self) -> &'static SlotTable {
        let first = ptr::from_ref(self).addr() - self.position as usize * size_of::<Self>();
        // SAFETY: a table starts with its slots, and `SlotTable::new` has exposed its provenance.
        unsafe { &*ptr::with_exposed_provenance(first) }
    }

    fn is_vacant(&self) -> bool {
        self.slot.ticket() & 1 == 0
    }

    /// A slot of the same table that the next hit may use. `None` if all are held, or if the thread was summoned.
    #[inline]
    pub fn vacant(&'static self) -> Option<&'static Self> {
        let vacant = if self.is_vacant() { self } else { self.next_vacant()? };
        if vacant.user() == Users::default() {
            self.table().set_user(self.bit());
            return None;
        }
        Some(vacant)
    }

    fn next_vacant(&'static self) -> Option<&'static Self> {
        let (table, position) = (self.table(), self.position as usize);
        let used = table.used.load(Relaxed);
        let mut nearby = table.slots[position + 1..used].iter().chain(&table.slots[..position]).take(PROBES);
        // Even a failed search moves on, so that a full table finds its vacant slots in time.
        let found = nearby.find(|slot| (slot.make_current(), slot.is_vacant()).1);
        found.or_else(|| {
            let slot = table.slots.get(used)?;
            table.used.store(used + 1, Release);
            slot.make_current();
            Some(slot)
        })
    }
}

#[repr(C)]
pub struct SlotTable {
    slots: [ThreadSlot; SLOTS],
    /// How many slots have ever been used. It is released before a new slot is published.
    used: AtomicUsize,
    /// These two are reached only through [`SlotTables`].
    older: Cell<Option<&'static SlotTable>>,
    next_idle: Cell<Option<&'static SlotTable>>,
}

// SAFETY: the cells are under the lock of the one `SlotTables` that the table is in.
unsafe impl Sync for SlotTable {}

impl SlotTable {
    /// It may map, so no lock may be held.
    pub fn new(thread_index: usize) -> Option<&'static Self> {
        let slots = core::array::from_fn(|position| ThreadSlot {
            slot: Slot::default(),
            user: AtomicU64::new(Users::only(thread_index).0),
            counter_offset: thread_index % HIT_COUNTERS * size_of::<HitCounter>(),
            thread_index: thread_index as u32,
            position: position as u32,
        });
        let table = Self { slots, used: AtomicUsize::new(1), older: Cell::new(None), next_idle: Cell::new(None) };
        meta::leak(table).inspect(|&table| _ = ptr::from_ref(table).expose_provenance())
    }

    /// Makes it the calling thread's table.
    pub fn enter(&'static self) -> &'static ThreadSlot {
        self.slots[0].make_current();
        &self.slots[0]
    }

    /// Has the thread's next acquire take the lock, so that the release of that lease does the work that is due. This
    /// is how a program that only hits comes to call its backend, at no cost to its other hits.
    pub fn summon(&self) {
        self.set_user(Users::default());
    }

    fn set_user(&self, user: Users) {
        self.used_slots().iter().for_each(|slot| slot.user.store(user.0, Relaxed));
    }

    fn used_slots(&self) -> &[ThreadSlot] {
        &self.slots[..self.used.load(Acquire)]
    }
}

/// All tables.
pub struct SlotTables {
    /// For each bit of [`Users`], the list of the tables that share it, so that a scan visits no other.
    newest: [Option<&'static SlotTable>; USER_BITS],
    idle: Option<&'static SlotTable>,
    count: usize,
    /// The lists' cells are for one thread at a time.
    not_sync: core::marker::PhantomData<Cell<()>>,
}

impl SlotTables {
    pub const EMPTY: Self = Self { newest: [None; _], idle: None, count: 0, not_sync: core::marker::PhantomData };

    /// A table whose thread has exited, or else the thread index for a new one.
    pub fn take_idle(&mut self) -> Result<&'static SlotTable, usize> {
        let idle = self.idle.inspect(|table| self.idle = table.next_idle.get());
        idle.ok_or_else(|| {
            self.count += 1;
            self.count - 1
        })
    }

    pub fn put_idle(&mut self, table: &'static SlotTable) {
        table.next_idle.set(self.idle.replace(table));
    }

    pub fn add(&mut self, table: &'static SlotTable) {
        table.older.set(self.newest[table.slots[0].thread_index() % USER_BITS].replace(table));
    }

    /// The tables of these threads, and perhaps some of others.
    pub fn of(&self, users: Users) -> impl Iterator<Item = &'static SlotTable> {
        users.bits().flat_map(|bit| core::iter::successors(self.newest[bit], |table| table.older.get()))
    }

    pub fn hazards(&self, users: Users) -> impl Iterator<Item = Hazard> {
        self.of(users).flat_map(SlotTable::used_slots).filter_map(|slot| slot.slot.scan())
    }

    /// Whether no other thread is among these, so that none can be in the middle of a hit.
    pub fn is_only_caller(&self, users: Users) -> bool {
        let is_own = |slot: &ThreadSlot| slot.bit() == users;
        users == Users::default() || (self.count <= USER_BITS && ThreadSlot::current().is_some_and(is_own))
    }
}

#[repr(align(64))]
struct HitCounter(AtomicU64);

/// A domain's hits, with a counter for each thread, so that plain loads and stores do. All zeros is none.
pub struct HitCounters([HitCounter; HIT_COUNTERS]);

impl HitCounters {
    #[inline(always)]
    pub fn count(&self, thread: &ThreadSlot) {
        // SAFETY: `SlotTable::new` gives each slot the offset of one of the counters.
        let counter = unsafe { &(*self.0.as_ptr().byte_add(thread.counter_offset)).0 };
        counter.store(counter.load(Relaxed) + 1, Relaxed);
    }

    pub fn sum(&self, tables: &SlotTables) -> u64 {
        self.0.iter().take(tables.count).map(|counter| counter.0.load(Relaxed)).sum()
    }

    pub fn clear(&self, tables: &SlotTables) {
        self.0.iter().take(tables.count).for_each(|counter| counter.0.store(0, Relaxed));
    }
}
