//! Gives each thread a table of hazard slots, and takes it back when the thread exits.

use super::registry::{Registry, lock};
use crate::os::{Isolated, thread};
use crate::register::hazard::{SlotTable, ThreadSlot, Users};
use core::ffi::c_void;
use core::ptr;

static OWN_TABLE: Isolated<thread::Key> = Isolated(thread::Key::new(at_thread_exit));

/// The slot that this thread tries first. At a thread's first call no lock may be held.
#[inline]
pub fn own_slot() -> Option<&'static ThreadSlot> {
    ThreadSlot::current().or_else(attach)
}

#[cold]
fn attach() -> Option<&'static ThreadSlot> {
    let idle = lock().slots.take_idle();
    let table = match idle {
        Ok(table) => table,
        Err(thread_index) => SlotTable::new(thread_index).inspect(|table| lock().slots.add(table))?,
    };
    // SAFETY: `at_thread_exit` expects a table.
    if !unsafe { OWN_TABLE.set(ptr::from_ref(table).cast()) } {
        lock().slots.put_idle(table);
        return None;
    }
    Some(table.enter())
}

unsafe extern "C" fn at_thread_exit(table: *mut c_void) {
    // A later exit handler that acquires sets the key again, and so comes back here.
    ThreadSlot::forget_current();
    // SAFETY: `attach` stored a table.
    lock().slots.put_idle(unsafe { &*table.cast() });
}

impl Registry {
    /// Has every thread's next acquire take the lock, and the next counted release do the work of all domains.
    pub fn summon_threads(&mut self) {
        self.slots.of(Users::ALL).for_each(SlotTable::summon);
        self.is_summoning = true;
    }

    /// True once after each [`summon_threads`](Self::summon_threads).
    pub fn take_summons(&mut self) -> bool {
        core::mem::take(&mut self.is_summoning)
    }
}
