//! What the kernel has mapped at an address. Nothing here changes `errno`, or allocates.

use super::{Extent, errno};
use core::ffi::{CStr, c_long};

/// Holds the fixed fields of a line of the list, and the start of the name.
const LINE: usize = 128;

/// `procmap_query`, of Linux 6.11.
#[derive(Default)]
#[repr(C)]
struct Query {
    size: usize,
    query_flags: u64,
    address: usize,
    start: usize,
    end: usize,
    flags: u64,
    page_size_and_offset: [u64; 2],
    inode: u64,
    device: [u32; 2],
    name_size: u32,
    build_id_size: u32,
    name: usize,
    build_id: usize,
}

const QUERY: c_long = 3 << 30 | (size_of::<Query>() as c_long) << 16 | (b'f' as c_long) << 8 | 17;
const READABLE_AND_WRITABLE: u64 = 1 | 2;
const SHARED: u64 = 8;

/// The process's list of mappings.
pub struct Mappings(usize);

impl Mappings {
    pub fn open() -> Option<Self> {
        Self::open_list(c"/proc/thread-self/maps")
    }

    fn open_list(path: &CStr) -> Option<Self> {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: the path is a C string. Raw calls are no cancellation points.
        let open = || unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) } as isize;
        errno::checked(open).ok().map(Self)
    }

    /// The mapping at an address, if it is writable, private and anonymous, and is not the main stack.
    pub fn plain_memory_at(&self, address: usize) -> Option<Extent> {
        let mut name = [0u8; LINE];
        let (size, name_size, place) = (size_of::<Query>(), LINE as u32, name.as_mut_ptr().expose_provenance());
        let mut query = Query { size, address, name_size, name: place, ..Query::default() };
        // SAFETY: the query and the name have the room that they claim.
        match errno::checked(|| unsafe { libc::syscall(libc::SYS_ioctl, self.0, QUERY, &raw mut query) } as isize) {
            Ok(_) => {
                let name = &name[..(query.name_size as usize).saturating_sub(1)];
                let is_private = query.flags & (READABLE_AND_WRITABLE | SHARED) == READABLE_AND_WRITABLE;
                (is_private && query.inode == 0 && is_plain(name))
                    .then_some(Extent { start: query.start, end: query.end })
            }
            Err(libc::ENOENT | libc::ENAMETOOLONG) => None,
            Err(_) => self.search(address),
        }
    }

    /// The same, from the text.
    fn search(&self, address: usize) -> Option<Extent> {
        let (extent, is_plain) = self.find_line(|line| parse(line).filter(|(extent, _)| address < extent.end))?;
        (extent.start <= address && is_plain).then_some(extent)
    }

    /// The first answer that `look` gives for the start of a line.
    fn find_line<T>(&self, mut look: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
        let (mut buffer, mut offset) = ([0u8; 2048], 0);
        let (mut line, mut length) = ([0u8; LINE], 0);
        loop {
            let (place, room) = (buffer.as_mut_ptr(), buffer.len());
            // SAFETY: the buffer has that much room.
            let read = || unsafe { libc::syscall(libc::SYS_pread64, self.0, place, room, offset) } as isize;
            let count = errno::checked(read).ok().filter(|&count| count > 0)?;
            offset += count;
            for &byte in &buffer[..count] {
                if byte == b'\n' {
                    if let Some(answer) = look(&line[..core::mem::take(&mut length)]) {
                        return Some(answer);
                    }
                } else if length < LINE {
                    line[length] = byte;
                    length += 1;
                }
            }
        }
    }
}

/// Whether the page at an address has `MADV_DONTFORK`. The kernel walks the page tables below it for the answer.
pub fn is_hidden_from_children(address: usize) -> Option<bool> {
    let mut is_reached = false;
    Mappings::open_list(c"/proc/thread-self/smaps")?.find_line(|line| {
        is_reached |= parse(line).is_some_and(|(extent, _)| address < extent.end);
        let flags = line.strip_prefix(b"VmFlags:").filter(|_| is_reached)?;
        Some(flags.split(|&byte| byte == b' ').any(|flag| flag == b"dc"))
    })
}

impl Drop for Mappings {
    fn drop(&mut self) {
        // SAFETY: the file is ours.
        let _ = errno::checked(|| unsafe { libc::syscall(libc::SYS_close, self.0) } as isize);
    }
}

fn is_plain(name: &[u8]) -> bool {
    name.is_empty() || name == b"[heap]" || name.starts_with(b"[anon:")
}

/// A line's range, and whether it is plain memory.
pub(super) fn parse(line: &[u8]) -> Option<(Extent, bool)> {
    let mut fields = line.split(|&byte| byte == b' ').filter(|field| !field.is_empty());
    let (start, end) = core::str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let extent = Extent { start: usize::from_str_radix(start, 16).ok()?, end: usize::from_str_radix(end, 16).ok()? };
    let (rights, inode) = (fields.next()?, fields.nth(2)?);
    Some((extent, matches!(rights, [b'r', b'w', _, b'p']) && inode == b"0" && is_plain(fields.next().unwrap_or(b""))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::pages;

    #[test]
    fn only_private_anonymous_memory_is_plain() {
        let is_plain = |rest: &str| parse(std::format!("7f00-7f80 {rest}").as_bytes()).expect("it is a line").1;
        for plain in ["rw-p 00000000 00:00 0 ", "rwxp 00000000 00:00 0    [heap]", "rw-p 0 00:00 0  [anon:a b]"] {
            assert!(is_plain(plain), "{plain}");
        }
        for other in ["r--p 0 00:00 0", "rw-s 0 00:01 0 /SYSV0", "rw-p 0 08:01 17 /a", "rw-p 0 00:00 0  [stack]"] {
            assert!(!is_plain(other), "{other}");
        }
    }

    #[test]
    fn the_text_and_the_query_agree() {
        let (room, page) = (pages::map(3 * pages::size()).expect("there is memory"), pages::size());
        let middle = Extent::at(room.start + page, page);
        for guard in [room.start, middle.end] {
            // SAFETY: the mapping is this test's.
            assert_eq!(unsafe { libc::mprotect(guard as _, page, libc::PROT_READ) }, 0);
        }
        let mappings = Mappings::open().expect("there is a /proc");
        let code = the_text_and_the_query_agree as fn() as usize;
        for (address, expected) in [(middle.end - 1, Some(middle)), (middle.end, None), (code, None), (0, None)] {
            assert_eq!((mappings.plain_memory_at(address), mappings.search(address)), (expected, expected));
        }
    }
}
