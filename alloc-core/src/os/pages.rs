//! The system calls on memory. None changes `errno`.
//!
//! Pages that anyone may have registered leave through libc's wrappers, where UCX, Open MPI and
//! libfabric listen. Those hooks take locks and allocate, so no caller may hold a lock. Every
//! other call goes around libc, so that no hook ever runs inside `malloc`.

use super::tls::Word;
use super::{Extent, Isolated, MIB, avoided, errno, order, thread};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE, c_int, c_void};

/// A transparent huge page over 4 KiB pages. With larger ones it is merely a good alignment.
pub const HUGE_PAGE: usize = 2 * MIB;

#[inline]
pub fn size() -> usize {
    /// Relaxed: every thread that finds it zero stores the same value.
    static SIZE: Isolated<AtomicUsize> = Isolated(AtomicUsize::new(0));
    if SIZE.load(Relaxed) == 0 {
        // SAFETY: no preconditions.
        SIZE.store(unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }, Relaxed);
    }
    SIZE.load(Relaxed)
}

fn pointer(range: Extent) -> *mut c_void {
    range.as_ptr().cast()
}

/// Makes a call that other libraries hook and take for the range's release, and says whether it succeeded.
fn hooked(range: Extent, call: impl FnOnce() -> isize) -> bool {
    order::expect_no_lock();
    let before = Word::InHook.get();
    Word::InHook.set(1);
    let outcome = thread::uncancellable(|| {
        super::listener::get().inspect(|listener| errno::preserved(|| (listener.let_go)(range)));
        errno::checked(call)
    });
    Word::InHook.set(before);
    outcome.is_ok()
}

/// Whether a hook or a backend is on the stack. It may have a lock that the others take, so a `free`
/// that it makes calls none of them, and leaves that work for later.
#[inline]
pub fn is_called_back() -> bool {
    Word::InHook.get() | Word::BackendDepth.get() != 0
}

pub(super) fn mmap(hint: Extent, protection: c_int) -> Result<Extent, i32> {
    let [protection, flags, file, offset] = [protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0].map(libc::c_long::from);
    // SAFETY: without MAP_FIXED no existing mapping changes.
    let mmap = || unsafe { libc::syscall(libc::SYS_mmap, hint.start, hint.len(), protection, flags, file, offset) };
    let start = errno::checked(|| mmap() as isize)?;
    Ok(Extent::at(start, hint.len()))
}

/// The address is only a hint, which the kernel takes if the whole range is vacant. `MAP_FIXED_NOREPLACE` would say the
/// same, but Linux 4.17 to 4.18.14 checked only the first page, and replaced what lay behind it.
pub(super) fn mmap_exactly(range: Extent, protection: c_int) -> Result<(), i32> {
    let mapped = mmap(range, protection)?;
    if mapped == range {
        return Ok(());
    }
    // SAFETY: the mapping was just made.
    unsafe { unmap_unused(mapped) };
    Err(libc::EEXIST)
}

/// Maps zeroed memory wherever the kernel likes, but for adopted addresses. No lock may be held.
pub fn map(length: usize) -> Option<Extent> {
    avoided::map_clear(length, |mapping| mapping)
}

/// As [`map`], at a multiple of `alignment`, which is a page or more.
pub fn map_aligned(length: usize, alignment: usize) -> Option<Extent> {
    let room = map(length.checked_add(alignment)?)?;
    let wanted = Extent::at(room.start.next_multiple_of(alignment), length);
    for slack in [Extent { end: wanted.start, ..room }, Extent { start: wanted.end, ..room }] {
        // SAFETY: the mapping was just made.
        unsafe { unmap_unused(slack) };
    }
    Some(wanted)
}

/// Maps zeroed memory at `range`; EEXIST if something is there, or it is adopted. No lock may be held.
pub fn map_at(range: Extent) -> Result<(), i32> {
    avoided::first_in(range).map_or_else(|| mmap_exactly(range, PROT_READ | PROT_WRITE), |_| Err(libc::EEXIST))
}

/// Fills the holes in `range` with inaccessible pages, so that nothing else is mapped there.
pub fn plug_holes(range: Extent) {
    if is_mapped(range) || mmap_exactly(range, PROT_NONE).is_ok() || range.len() <= size() {
        return;
    }
    let middle = (range.start + range.len() / 2) & !(size() - 1);
    plug_holes(Extent { end: middle, ..range });
    plug_holes(Extent { start: middle, ..range });
}

/// Unmaps around libc's hooks, which makes it safe inside `malloc`.
///
/// # Safety
/// The range was mapped by the caller, and nobody else has seen it.
pub unsafe fn unmap_unused(range: Extent) {
    if !range.is_empty() {
        // SAFETY: the caller's promise. A failure only leaves untouched address space behind.
        let _ = errno::checked(|| unsafe { libc::syscall(libc::SYS_munmap, range.start, range.len()) } as isize);
    }
}

/// # Safety
/// The caller owns the range, and nothing refers to it.
#[must_use]
pub unsafe fn unmap(range: Extent) -> bool {
    // SAFETY: the caller's promise.
    hooked(range, || unsafe { libc::munmap(pointer(range), range.len()) } as isize)
}

/// Gives the pages back, and leaves the range mapped and zero.
///
/// # Safety
/// The caller owns the range, and nothing refers to it.
#[must_use]
pub unsafe fn discard(range: Extent) -> bool {
    // SAFETY: the caller's promise.
    hooked(range, || unsafe { libc::madvise(pointer(range), range.len(), libc::MADV_DONTNEED) } as isize)
}

/// Asks for huge pages, or for none. False if the kernel takes no such advice.
pub fn advise_huge(range: Extent, wanted: bool) -> bool {
    advise(range, if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE })
}

/// Faults pages in as a write would, at two thirds of the cost, and changes no contents.
pub fn populate(range: Extent) {
    advise(range.round_out(size()), libc::MADV_POPULATE_WRITE);
}

/// Breaks up the huge page at an address, unless something has pinned it. Linux does so for advice on a part of one.
pub fn split_huge(address: usize) {
    advise(Extent::at(address, 1).round_out(size()), libc::MADV_COLD);
}

/// For advice that changes no contents. It goes around the hooks, as `malloc` gives it.
pub(super) fn advise(range: Extent, advice: c_int) -> bool {
    // SAFETY: the call takes no memory away.
    errno::checked(|| unsafe { libc::syscall(libc::SYS_madvise, range.start, range.len(), advice) } as isize).is_ok()
}

/// Tells the caches that hook libc that the range is going away, and changes nothing.
pub fn announce_release(range: Extent) {
    // SAFETY: a remap to the same size and place does nothing.
    hooked(range, || unsafe { libc::mremap(pointer(range), range.len(), range.len(), 0) } as isize);
}

/// Moves pages onto `target`, replacing what is there, and leaves `source` unmapped. It goes around
/// libc, as UCX before 1.15 loses the target on the way, so [`announce_release`] must come first.
/// After a failure `source` is intact, and `target` may have been unmapped.
///
/// # Safety
/// The caller owns both ranges, and nothing refers to them.
#[must_use]
pub unsafe fn transplant(source: Extent, target: usize) -> bool {
    let (length, flags) = (source.len(), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
    // SAFETY: the caller's promise.
    errno::checked(|| unsafe { libc::syscall(libc::SYS_mremap, source.start, length, length, flags, target) } as isize)
        .is_ok()
}

/// False if the range has a hole.
pub fn is_mapped(range: Extent) -> bool {
    let pages = range.round_out(size());
    // SAFETY: MS_ASYNC only checks the range. The raw call is no cancellation point.
    errno::checked(|| unsafe { libc::syscall(libc::SYS_msync, pages.start, pages.len(), libc::MS_ASYNC) } as isize)
        != Err(libc::ENOMEM)
}
