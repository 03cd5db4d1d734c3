//! The thread's `errno`, which `free` must leave as it was.

#[inline]
pub fn get() -> i32 {
    // SAFETY: libc gives every thread a valid location.
    unsafe { *libc::__errno_location() }
}

#[inline]
pub fn set(value: i32) {
    // SAFETY: libc gives every thread a valid location.
    unsafe { *libc::__errno_location() = value }
}

/// Runs `work`, and then puts `errno` back.
pub fn preserved<T>(work: impl FnOnce() -> T) -> T {
    let before = get();
    let result = work();
    set(before);
    result
}

/// Runs a call that fails with -1, and returns its error without changing `errno`.
pub fn checked(call: impl FnOnce() -> isize) -> Result<usize, i32> {
    preserved(|| match call() {
        -1 => Err(get()),
        value => Ok(value as usize),
    })
}
