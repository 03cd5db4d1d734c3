//! Which process and which kernel this is.

use super::errno;
use core::mem::MaybeUninit;

pub fn process_id() -> i32 {
    // SAFETY: no preconditions.
    unsafe { libc::getpid() }
}

/// Whether a page that a device has pinned stays the parent's when the parent writes to it after `fork`. Before
/// Linux 5.9 the parent moved to a copy, and left the device on the old page.
pub fn keeps_pinned_pages_at_fork() -> bool {
    version() >= (5, 9)
}

/// Whether io_uring unpins an emptied slot's pages from a timer, up to a second later.
pub fn io_uring_unpins_late() -> bool {
    ((5, 13)..(6, 4)).contains(&version())
}

/// The major and minor number, or zeros.
fn version() -> (u32, u32) {
    let mut names = MaybeUninit::<libc::utsname>::zeroed();
    // SAFETY: the struct is writable, and valid as zeros.
    let names = unsafe {
        errno::preserved(|| libc::uname(names.as_mut_ptr()));
        names.assume_init()
    };
    let release = names.release.map(|letter| letter.to_ne_bytes()[0]);
    let mut numbers = release.split(|letter| !letter.is_ascii_digit());
    let mut next = || numbers.next().and_then(|digits| core::str::from_utf8(digits).ok()?.parse().ok()).unwrap_or(0);
    (next(), next())
}
