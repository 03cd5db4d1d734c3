//! io_uring's fixed buffers. A region is one slot of the ring's buffer table, and `lkey` is its index.

use crate::heap::checked;
use crate::os::meta::Slab;
use crate::os::{Error, GIB, Isolated, clock, errno, kernel, text};
use crate::register::{Access, Device, Domain, Keys, Options, Pinning};
use core::cell::Cell;
use core::ffi::{c_int, c_uint, c_void};
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

/// The most slots that the kernel gives a table.
pub const MAX_SLOTS: u32 = 1 << 14;

const UNREGISTER_BUFFERS: c_uint = 1;
const REGISTER_PROBE: c_uint = 8;
const REGISTER_BUFFERS2: c_uint = 15;
const REGISTER_BUFFERS_UPDATE: c_uint = 16;
const REGISTER_SPARSE: u32 = 1;

/// `io_uring_rsrc_register`.
#[derive(Default)]
#[repr(C)]
struct NewTable {
    slots: u32,
    flags: u32,
    reserved: [u64; 3],
}

/// `io_uring_rsrc_update2`.
#[derive(Default)]
#[repr(C)]
struct Update {
    first_slot: u32,
    reserved: u32,
    buffers: u64,
    tags: u64,
    count: u32,
    reserved2: u32,
}

/// Used only under its domain's backend mutex.
struct Ring {
    descriptor: Cell<c_int>,
    owns_table: Cell<bool>,
    /// A bit for each slot that is the domain's, and empty.
    vacant: [Cell<u64>; MAX_SLOTS as usize / 64],
}

// SAFETY: a domain calls its backend one call at a time.
unsafe impl Sync for Ring {}

impl Default for Ring {
    fn default() -> Self {
        Self { descriptor: Cell::new(-1), owns_table: Cell::new(false), vacant: [const { Cell::new(0) }; _] }
    }
}

static RINGS: Isolated<Slab<Ring>> = Isolated(Slab::new());

impl Ring {
    fn command<T>(&self, operation: c_uint, argument: Option<&T>) -> Result<(), i32> {
        let (pointer, size) = (argument.map_or(ptr::null(), ptr::from_ref), argument.map_or(0, size_of_val));
        // SAFETY: the kernel only reads the argument, which has that size.
        let call =
            || unsafe { libc::syscall(libc::SYS_io_uring_register, self.descriptor.get(), operation, pointer, size) }
                as isize;
        core::iter::repeat_with(|| errno::checked(call))
            .find(|result| *result != Err(libc::EINTR))
            .unwrap_or(Ok(0))
            .map(drop)
    }

    fn fill(&self, slot: u32, iov_base: *mut c_void, iov_len: usize) -> Result<(), i32> {
        let buffer = libc::iovec { iov_base, iov_len };
        let buffers = (&raw const buffer).expose_provenance() as u64;
        self.command(
            REGISTER_BUFFERS_UPDATE,
            Some(&Update { first_slot: slot, buffers, count: 1, ..Update::default() }),
        )
    }

    fn empty(&self, slot: u32) -> Result<(), i32> {
        self.fill(slot, ptr::null_mut(), 0)
    }

    fn toggle(&self, slot: u32) {
        let word = &self.vacant[slot as usize / 64];
        word.set(word.get() ^ 1 << (slot % 64));
    }

    fn first_vacant(&self) -> Option<u32> {
        let (index, word) = self.vacant.iter().enumerate().find(|(_, word)| word.get() != 0)?;
        Some(index as u32 * 64 + word.get().trailing_zeros())
    }

    fn remove_table(&self) -> Result<(), i32> {
        if self.owns_table.get() { self.command::<()>(UNREGISTER_BUFFERS, None) } else { Ok(()) }
    }

    /// Makes the table, or checks that the ring's own reaches the last slot. Returns how many slots there are.
    fn prepare_table(&self, first_slot: u32, slots: u32) -> Result<u32, Error> {
        if slots != 0 {
            return self.empty(first_slot + slots - 1).map(|()| slots).map_err(explain);
        }
        let table = NewTable { slots: MAX_SLOTS, flags: REGISTER_SPARSE, ..NewTable::default() };
        self.command(REGISTER_BUFFERS2, Some(&table)).map(|()| MAX_SLOTS).map_err(explain)
    }
}

fn explain(errno: i32) -> Error {
    match errno {
        libc::EBADF | libc::EOPNOTSUPP => Error::new(libc::EBADF, "the descriptor is not an io_uring ring"),
        libc::EBUSY => Error::new(errno, "the ring has a buffer table already; name a range of its slots"),
        libc::ENXIO => Error::new(errno, "the ring has no buffer table; ask for 0 slots to have one made"),
        libc::EEXIST => Device::WRONG_THREAD,
        libc::EINVAL => {
            Error::new(errno, "the ring's table lacks those slots, or the kernel, before 5.19, has no sparse tables")
        }
        libc::ENOSYS | libc::EPERM => Error::new(libc::ENOTSUP, "io_uring is absent or forbidden here"),
        _ => Error::reported(errno, "io_uring_register failed with errno {}"),
    }
}

/// For a slot that could not be filled. The kernel says only EFAULT of any memory that a ring cannot pin.
fn explain_refusal(errno: i32) -> Option<Error> {
    let cause = "io_uring cannot pin memory that is read-only, as a literal or a constant is, or not mapped, or a \
                 shared mapping of a file; copy it to the heap";
    match errno {
        libc::EFAULT => Some(Error::new(errno, cause)),
        libc::EEXIST => Some(Device::WRONG_THREAD),
        _ => None,
    }
}

/// Code that serves a NIC and a ring alike asks both for the same rights, so this is no error.
fn report_remote_rights_if_checked(access: c_uint) {
    /// Relaxed: it only elects a thread.
    static IS_REPORTED: Isolated<AtomicBool> = Isolated(AtomicBool::new(false));
    if checked::is_on() && Access::from_bits(access).is_ok_and(Access::is_remote) && !IS_REPORTED.swap(true, Relaxed) {
        text::say(format_args!("remote rights were asked of an io_uring domain, which has no remote keys; rkey is 0"));
    }
}

unsafe extern "C" fn register(
    ring: *mut c_void,
    address: *mut c_void,
    length: usize,
    access: c_uint,
    keys: *mut Keys,
) -> c_int {
    // SAFETY: the context is the ring, and the domain passes valid keys.
    let (ring, keys) = unsafe { (&*ring.cast::<Ring>(), &mut *keys) };
    report_remote_rights_if_checked(access);
    let Some(slot) = ring.first_vacant() else { return libc::ENOSPC };
    keys.lkey = slot;
    ring.fill(slot, address, length).map(|()| ring.toggle(slot)).err().unwrap_or(0)
}

unsafe extern "C" fn deregister(ring: *mut c_void, keys: *const Keys) -> c_int {
    // SAFETY: as in `register`.
    let (ring, slot) = unsafe { (&*ring.cast::<Ring>(), (*keys).lkey) };
    ring.empty(slot).map(|()| ring.toggle(slot)).err().unwrap_or(0)
}

unsafe fn accepts_thread(ring: *mut c_void) -> Option<bool> {
    // A SINGLE_ISSUER ring says EEXIST to another thread before it finds that this request is incomplete.
    // SAFETY: the context is the ring.
    match unsafe { &*ring.cast::<Ring>() }.command::<()>(REGISTER_PROBE, None) {
        Err(libc::EINVAL) => Some(true),
        Err(libc::EEXIST) => Some(false),
        _ => None,
    }
}

unsafe extern "C" fn close(ring: *mut c_void) -> c_int {
    // SAFETY: the context is the ring, which came from the slab and is not used after a success.
    unsafe {
        let ring = &*ring.cast::<Ring>();
        ring.remove_table().map(|()| RINGS.put(ring)).err().unwrap_or(0)
    }
}

/// Opens a domain over a range of the slots of a ring's table, or with no `slots`, over a table of its own.
///
/// # Safety
/// The descriptor stays this ring's until the domain is closed, and nothing else changes those slots.
pub unsafe fn open(
    descriptor: c_int,
    first_slot: u32,
    slots: u32,
    options: &Options,
) -> Result<&'static Domain, Error> {
    if first_slot.saturating_add(slots) > MAX_SLOTS || (slots == 0 && first_slot != 0) {
        return Err(Error::new(libc::EINVAL, "the slots must lie in a table of at most {}, and be at least one")
            .with(MAX_SLOTS as usize));
    }
    if descriptor < 0 {
        return Err(explain(libc::EBADF));
    }
    let ring = RINGS.take().ok_or(Error::NO_MEMORY)?;
    ring.descriptor.set(descriptor);
    ring.owns_table.set(slots == 0);
    let opened = ring.prepare_table(first_slot, slots).and_then(|slots| {
        ring.vacant.iter().for_each(|word| word.set(0));
        (first_slot..first_slot + slots).for_each(|slot| ring.toggle(slot));
        let device = Device {
            close: Some(close),
            max_region_length: GIB,
            capacity: slots as usize,
            pinning: Pinning::HugePages,
            // The kernel's timer runs for a second, and a busy machine is late.
            unpin_delay: if kernel::io_uring_unpins_late() { 2 * clock::SECOND } else { 0 },
            accepts_thread: Some(accepts_thread),
            explain: explain_refusal,
            ..Device::new(register, deregister, ptr::from_ref(ring).cast_mut().cast())
        };
        // SAFETY: the functions expect this context, and the caller keeps the ring.
        unsafe { Domain::open(device, options) }.inspect_err(|_| _ = ring.remove_table())
    });
    // SAFETY: it came from the slab, and no domain has it.
    opened.inspect_err(|_| unsafe { RINGS.put(ring) })
}
