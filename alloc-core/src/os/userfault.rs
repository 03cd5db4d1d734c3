//! userfaultfd, for its events alone. None of these calls changes `errno`, or is a cancellation point.
//!
//! A mapping is registered for write-protect faults, and no page is ever protected. So no fault comes
//! here, and none waits.

use super::{Error, Extent, clock, errno, pages};
use core::ffi::{c_int, c_long};
use core::mem::MaybeUninit;
use core::ptr;

/// An `_IOWR` request whose argument is this many 64-bit words.
const fn request(number: c_long, words: c_long) -> c_long {
    3 << 30 | (8 * words) << 16 | 0xaa << 8 | number
}

const API: c_long = request(0x3f, 3);
const REGISTER: c_long = request(0, 4);
const WRITEPROTECT: c_long = request(6, 3);
const CONTINUE: c_long = request(7, 4);

const API_VERSION: u64 = 0xaa;
/// What an ordinary user may ask for.
const USER_MODE_ONLY: c_int = 1;
const REGISTER_MODE_WP: u64 = 1 << 1;
const FEATURE_WP: u64 = 1 << 0;
const FEATURE_EVENTS: u64 = 1 << 2 | 1 << 3 | 1 << 6;
/// Asked for only as a sign of Linux 5.18. Some older kernels have a flag where [`Userfault::is_quiet`]
/// needs a count, and the first of two changes to end clears it.
const FEATURE_EXACT_ADDRESS: u64 = 1 << 11;

const EVENT_REMAP: u8 = 0x14;
const EVENT_REMOVE: u8 = 0x15;
const EVENT_UNMAP: u8 = 0x16;

/// `uffd_msg`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Message {
    event: u8,
    reserved: [u8; 7],
    arguments: [usize; 3],
}

#[derive(Clone, Copy)]
pub enum Change {
    /// The pages have left these addresses.
    Gone(Extent),
    /// `madvise` is about to discard the pages, and says nothing when it has.
    Discarding(Extent),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Userfault(pub c_int);

/// A watched page of our own. Dropping it makes an event, which ends a [`Userfault::wait`].
pub struct Bell(usize);

impl Drop for Bell {
    fn drop(&mut self) {
        // SAFETY: the page is this value's. No other library has seen it, so none needs to hear of this.
        errno::preserved(|| unsafe { libc::syscall(libc::SYS_munmap, self.0, pages::size()) });
    }
}

impl Userfault {
    pub fn open() -> Result<Self, Error> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK | USER_MODE_ONLY;
        // SAFETY: the call takes no pointer.
        let file = errno::checked(|| unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } as isize).map_err(|errno| {
            let cause = "the notifier needs userfaultfd, which failed with errno {}: the kernel lacks it, or a sandbox forbids it";
            let is_short = matches!(errno, libc::EMFILE | libc::ENFILE | libc::ENOMEM);
            Error::new(if is_short { errno } else { libc::ENOTSUP }, cause).with(errno as usize)
        })?;
        let file = Self(file as c_int);
        let mut api = [API_VERSION, FEATURE_WP | FEATURE_EVENTS | FEATURE_EXACT_ADDRESS, 0];
        if file.control(API, &mut api).is_ok() && api[1] & FEATURE_WP != 0 {
            return Ok(file);
        }
        file.close();
        Err(Error::new(libc::ENOTSUP, "the notifier needs Linux 5.18 or later, with userfaultfd's write-protect mode"))
    }

    pub fn close(self) {
        // SAFETY: the call takes no pointer.
        let _ = errno::checked(|| unsafe { libc::syscall(libc::SYS_close, self.0) } as isize);
    }

    fn control(self, request: c_long, argument: &mut [u64]) -> Result<(), i32> {
        debug_assert!(request >> 16 & 0x3fff == size_of_val(argument) as c_long);
        // SAFETY: the argument is as long as the request says.
        errno::checked(|| unsafe { libc::syscall(libc::SYS_ioctl, self.0, request, argument.as_mut_ptr()) } as isize)
            .map(drop)
    }

    /// Tells this file from one that has since been given its number.
    pub fn identity(self) -> Result<u64, i32> {
        let mut status = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: `status` is writable, and a success fills it.
        unsafe {
            errno::checked(|| libc::syscall(libc::SYS_fstat, self.0, status.as_mut_ptr()) as isize)?;
            Ok(status.assume_init().st_ino ^ status.assume_init().st_dev.rotate_left(32))
        }
    }

    /// Asks for the events of whole pages. EBUSY if another userfaultfd has some of them.
    pub fn watch(self, range: Extent) -> Result<(), i32> {
        self.control(REGISTER, &mut [range.start as u64, range.len() as u64, REGISTER_MODE_WP, 0])
    }

    /// Whether a page of private anonymous memory is known to be watched by no userfaultfd.
    pub fn is_unwatched(self, page: usize) -> bool {
        // The request does nothing to such memory, and fails with EINVAL if it is watched.
        self.control(CONTINUE, &mut [page as u64, pages::size() as u64, 0, 0]) == Err(libc::ENOENT)
    }

    /// Whether every change to a watched mapping that has begun has had its event read. The kernel
    /// counts a change before it frees the address. `None` if this is no longer a userfaultfd.
    pub fn is_quiet(self) -> Option<bool> {
        // The kernel looks at that count first, and then refuses the empty range.
        match self.control(WRITEPROTECT, &mut [0; 3]) {
            Err(libc::EINVAL) => Some(true),
            Err(libc::EAGAIN) => Some(false),
            _ => None,
        }
    }

    /// Sleeps until an event waits, for at most `timeout` nanoseconds.
    pub fn wait(self, timeout: u64) {
        let mut watched = libc::pollfd { fd: self.0, events: libc::POLLIN, revents: 0 };
        let mut timeout = clock::timespec(timeout);
        // SAFETY: both are writable, and there is no signal mask.
        let _ = errno::checked(|| unsafe {
            libc::syscall(libc::SYS_ppoll, &raw mut watched, 1, &raw mut timeout, ptr::null::<u8>(), 0) as isize
        });
    }

    pub fn bell(self) -> Option<Bell> {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let map =
            || unsafe { libc::syscall(libc::SYS_mmap, 0usize, pages::size(), protection, flags, -1, 0usize) } as isize;
        let bell = Bell(errno::checked(map).ok()?);
        self.watch(Extent::at(bell.0, pages::size())).ok().map(|()| bell)
    }

    /// Reads some of the events that wait, which lets the threads that caused them go on.
    pub fn read(self) -> impl Iterator<Item = Change> {
        let mut messages = [Message::default(); 16];
        let room = size_of_val(&messages);
        // SAFETY: the buffer has that much room.
        let read = || unsafe { libc::syscall(libc::SYS_read, self.0, messages.as_mut_ptr(), room) } as isize;
        let count = errno::checked(read).unwrap_or(0) / size_of::<Message>();
        messages.into_iter().take(count).filter_map(|message| match (message.event, message.arguments) {
            (EVENT_UNMAP, [start, end, _]) => Some(Change::Gone(Extent { start, end })),
            // With MREMAP_DONTUNMAP no unmap event follows.
            (EVENT_REMAP, [from, _, length]) => Some(Change::Gone(Extent::at(from, length))),
            (EVENT_REMOVE, [start, end, _]) => Some(Change::Discarding(Extent { start, end })),
            _ => None,
        })
    }
}
