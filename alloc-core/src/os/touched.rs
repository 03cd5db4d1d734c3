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

/// The first word of a page that the heap has marked. To a solver that forgets to clear an array, it is still zero.
pub const CANARY: u64 = (-0.0f64).to_bits();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Zeros,
    /// Nothing else, so the program has not been there.
    Canary,
    Data,
}

/// One page in each of `count` equal parts of the range. The same range always gives the same pages.
pub fn places(range: Extent, count: usize) -> impl Iterator<Item = usize> {
    let pages_in_part = (range.len() / count / PAGE).max(1);
    (0..count).map(move |part| {
        let first = range.start / PAGE + part * pages_in_part;
        // A fixed place in each part would fall in step with arrays of a round size.
        let scattered = first.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        (first + scattered % pages_in_part) * PAGE
    })
}

/// What is in each of those pages. It ends early at one that cannot be read.
pub fn sample(range: Extent, count: usize) -> impl Iterator<Item = Contents> {
    // SAFETY: no preconditions.
    let thread = unsafe { libc::syscall(libc::SYS_gettid) } as libc::pid_t;
    places(range, count).map_while(move |page| contents(thread, page))
}

/// The kernel does the reading, as the page may be in use, protected or gone.
fn contents(thread: libc::pid_t, page: usize) -> Option<Contents> {
    let mut copy = [0u64; PAGE / 8];
    let local = libc::iovec { iov_base: copy.as_mut_ptr().cast(), iov_len: PAGE };
    let remote = libc::iovec { iov_base: core::ptr::without_provenance_mut(page), iov_len: PAGE };
    // SAFETY: the copy has room for a page, and the kernel checks the other address.
    errno::checked(|| unsafe { libc::process_vm_readv(thread, &local, 1, &remote, 1, 0) }).ok()?;
    Some(match (copy[0], copy[1..].iter().all(|&word| word == 0)) {
        (0, true) => Contents::Zeros,
        (CANARY, true) => Contents::Canary,
        _ => Contents::Data,
    })
}

/// How many page faults this thread has had. A sample of a page that nobody has touched is one.
pub fn faults() -> libc::c_long {
    // SAFETY: zeros are a valid `rusage`, which is writable. The call cannot fail.
    unsafe {
        let mut usage = core::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_minflt
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::MIB;

    #[test]
    fn only_written_pages_count_and_a_protected_one_does_no_harm() {
        let range = pages::map(2 * MIB).expect("there is memory");
        let written = || sample(range, 8).filter(|&contents| contents == Contents::Data).count();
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
