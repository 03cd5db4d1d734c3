//! Evidence of which memory the program has touched. Nothing here changes `errno`.
//!
//! The kernel's own record of residency is no such evidence: one touched byte makes a whole huge page resident.

use super::text::Text;
use super::{Extent, KIB, errno, pages};

/// The unit of a sample: the least page size.
const PAGE: usize = 4 * KIB;

/// The process's anonymous resident memory; zero without `/proc`.
pub fn resident_bytes() -> usize {
    let anonymous_pages = |figures: Text<128>| {
        let mut numbers = figures.as_str().split_ascii_whitespace().skip(1).map(str::parse::<usize>);
        numbers.next()?.ok()?.checked_sub(numbers.next()?.ok()?)
    };
    // The process's own file is empty once its main thread has ended.
    Text::read(c"/proc/thread-self/statm").and_then(anonymous_pages).unwrap_or(0) * pages::size()
}

/// For one page in each of `count` equal parts of the range, whether anything but zeros has been written to it. The
/// same range always gives the same pages. It ends early at a page that cannot be read.
pub fn sample(range: Extent, count: usize) -> impl Iterator<Item = bool> {
    let pages_in_part = (range.len() / count / PAGE).max(1);
    // SAFETY: no preconditions.
    let thread = unsafe { libc::syscall(libc::SYS_gettid) } as libc::pid_t;
    (0..count).map_while(move |part| {
        let first = range.start / PAGE + part * pages_in_part;
        // A fixed place in each part would fall in step with arrays of a round size.
        let scattered = first.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        has_contents(thread, (first + scattered % pages_in_part) * PAGE)
    })
}

/// The kernel does the reading, as the page may be in use, protected or gone.
fn has_contents(thread: libc::pid_t, page: usize) -> Option<bool> {
    let mut copy = [0u64; PAGE / 8];
    let local = libc::iovec { iov_base: copy.as_mut_ptr().cast(), iov_len: PAGE };
    let remote = libc::iovec { iov_base: core::ptr::without_provenance_mut(page), iov_len: PAGE };
    // SAFETY: the copy has room for a page, and the kernel checks the other address.
    let read = || unsafe { libc::process_vm_readv(thread, &local, 1, &remote, 1, 0) };
    errno::checked(read).ok().map(|_| copy.iter().any(|&word| word != 0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::MIB;

    #[test]
    fn only_written_pages_count_and_a_protected_one_does_no_harm() {
        let range = pages::map(2 * MIB).expect("there is memory");
        let written = || sample(range, 8).filter(|&is_written| is_written).count();
        assert_eq!(written(), 0);
        for page in Extent::at(range.start, MIB).steps(PAGE) {
            // SAFETY: the mapping is this test's.
            unsafe { Extent::at(page + 4000, 1).as_ptr().write_volatile(1) };
        }
        // SAFETY: it is given nothing to copy.
        let probe = || unsafe { libc::process_vm_readv(libc::getpid(), core::ptr::null(), 0, core::ptr::null(), 0, 0) };
        // qemu-user lacks the call. There must then be no sample, rather than one that says "untouched".
        let expected = if errno::checked(probe) == Err(libc::ENOSYS) { (0, 0) } else { (8, 4) };
        assert_eq!((sample(range, 8).count(), written()), expected);
        // SAFETY: as above.
        assert_eq!(unsafe { libc::mprotect(range.as_ptr().cast(), range.len(), libc::PROT_NONE) }, 0);
        assert_eq!(sample(range, 8).count(), 0);
    }
}
