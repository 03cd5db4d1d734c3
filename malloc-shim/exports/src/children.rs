//! `RDMALLOC_CHILDREN=off`: takes the library out of `LD_PRELOAD` once it is loaded.

use core::slice;
use rdmalloc_core::os::settings;

pub fn withhold_preload_if_asked() {
    if !settings::CHILDREN.is("off") {
        return;
    }
    // SAFETY: a constructor runs before the program has threads, and the environment's strings are writable. The
    // string is edited in place, because to set a variable allocates, and `main`'s third argument would not show it.
    unsafe {
        let list = libc::getenv(c"LD_PRELOAD".as_ptr());
        if !list.is_null() && remove_ours(slice::from_raw_parts_mut(list.cast(), libc::strlen(list))) == 0 {
            libc::unsetenv(c"LD_PRELOAD".as_ptr());
        }
    }
}

/// Moves the other entries to the front, fills the rest with NULs, and returns the length that is left.
pub(super) fn remove_ours(list: &mut [u8]) -> usize {
    let (mut start, mut kept) = (0, 0);
    while start < list.len() {
        let end =
            list[start..].iter().position(|byte| b": ".contains(byte)).map_or(list.len(), |length| start + length);
        let name = list[start..end].rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        if !name.is_empty() && !name.starts_with(b"librdmalloc") {
            if kept > 0 {
                list[kept] = b':';
                kept += 1;
            }
            list.copy_within(start..end, kept);
            kept += end - start;
        }
        start = end + 1;
    }
    list[kept..].fill(0);
    kept
}
