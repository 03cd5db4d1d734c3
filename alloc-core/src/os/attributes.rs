//! What a program can set on its pages, and `munmap` would clear. Nothing here changes `errno` or any contents.

use super::{Extent, errno, pages};
use libc::c_long;

const MPOL_DEFAULT: usize = 0;
/// Of Linux 6.13.
const MADV_GUARD_REMOVE: libc::c_int = 103;

fn call(number: c_long, range: Extent, argument: usize) -> Result<usize, i32> {
    // SAFETY: each caller passes a call that takes a range and a number, and whose other arguments may be zero.
    errno::checked(
        || unsafe { libc::syscall(number, range.start, range.len(), argument, 0usize, 0usize, 0usize) } as isize
    )
}

/// Makes a range of the heap like a new mapping, but for its contents and for what [`let_children_inherit`] resets.
/// What the kernel lacks or a sandbox refuses, the program cannot have set either.
pub fn reset(range: Extent) {
    let _ = call(libc::SYS_mprotect, range, (libc::PROT_READ | libc::PROT_WRITE) as usize);
    let _ = call(libc::SYS_mbind, range, MPOL_DEFAULT);
    if has_locked_pages(range) && !are_new_mappings_locked() {
        let _ = call(libc::SYS_munlock, range, 0);
    }
    for advice in [libc::MADV_KEEPONFORK, libc::MADV_DODUMP, libc::MADV_NORMAL, MADV_GUARD_REMOVE] {
        pages::advise(range, advice);
    }
}

/// Undoes `MADV_DONTFORK`, which libibverbs sets on registered pages after `ibv_fork_init`.
pub fn let_children_inherit(range: Extent) {
    pages::advise(range, libc::MADV_DOFORK);
}

fn has_locked_pages(range: Extent) -> bool {
    // On anonymous memory this request does nothing, but it is refused for locked pages.
    call(libc::SYS_msync, range, libc::MS_INVALIDATE as usize) == Err(libc::EBUSY)
}

/// Whether `mlockall(MCL_FUTURE)` is in force.
fn are_new_mappings_locked() -> bool {
    pages::mmap(Extent::at(0, pages::size()), libc::PROT_READ | libc::PROT_WRITE).is_ok_and(|probe| {
        let is_locked = has_locked_pages(probe);
        // SAFETY: the mapping was just made.
        unsafe { pages::unmap_unused(probe) };
        is_locked
    })
}
