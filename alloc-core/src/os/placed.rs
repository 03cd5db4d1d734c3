//! Mappings that the heap's plain memory cannot stand in for: of a file in memory, on reserved huge pages, or bound to a
//! NUMA node. None of these calls changes `errno`.

use super::text::Text;
use super::{Error, Extent, KIB, Limit, errno};
use core::ffi::{c_int, c_long};

const NO_HUGE_PAGES: Error = Error::new(
    libc::ENOMEM,
    "too few huge pages are reserved for {} more bytes: see vm.nr_hugepages, or the node's own nr_hugepages",
)
.met(Limit::Memory);

/// The size of the huge pages that `vm.nr_hugepages` reserves.
pub fn huge_page_size() -> Result<usize, Error> {
    let in_kib = |figures: Text<4096>| {
        figures.as_str().split_once("Hugepagesize:")?.1.split_ascii_whitespace().next()?.parse::<usize>().ok()
    };
    let size = Text::read(c"/proc/meminfo").and_then(in_kib).map(|kib| kib * KIB);
    size.ok_or(Error::new(libc::ENOTSUP, "the kernel has no huge pages to reserve, by /proc/meminfo"))
}

/// A memfd. It only grows, and is sealed so that no process that has it can take pages away by truncating it.
#[derive(Clone, Copy)]
pub struct MemoryFile(pub c_int);

impl MemoryFile {
    pub fn create(is_huge: bool) -> Result<Self, Error> {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING | if is_huge { libc::MFD_HUGETLB } else { 0 };
        // SAFETY: the name is a C string.
        let create = || unsafe { libc::syscall(libc::SYS_memfd_create, c"rdmalloc-pool".as_ptr(), flags) } as isize;
        let descriptor = errno::checked(create).map_err(|errno| match errno {
            libc::EMFILE => Error::new(errno, "the process has no descriptor left: RLIMIT_NOFILE (ulimit -n)"),
            _ => Error::reported(errno, "memfd_create failed with errno {}"),
        })? as c_int;
        // SAFETY: the call takes no pointer.
        errno::preserved(|| unsafe { libc::fcntl(descriptor, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) });
        Ok(Self(descriptor))
    }

    pub fn extend_to(self, length: usize) -> Result<(), Error> {
        // Beyond this limit the kernel would send a signal that ends the process.
        if let Some(limit) = super::limits::file_size().filter(|&limit| limit < length) {
            let cause = "the pool's file would be longer than RLIMIT_FSIZE (ulimit -f) of {} bytes";
            return Err(Error::new(libc::EFBIG, cause).with(limit).met(Limit::Memory));
        }
        // SAFETY: the call takes no pointer.
        match errno::checked(|| unsafe { libc::ftruncate(self.0, length as libc::off_t) } as isize) {
            // That is the seal's answer if the file is longer already.
            Ok(_) | Err(libc::EPERM) => Ok(()),
            Err(errno) => Err(Error::reported(errno, "extending the pool's memfd failed with errno {}")),
        }
    }

    pub fn close(self) {
        // SAFETY: the call takes no pointer. Being raw, it is no cancellation point.
        errno::preserved(|| unsafe { libc::syscall(libc::SYS_close, self.0) });
    }
}

/// What a mapping is made of.
#[derive(Clone, Copy)]
pub struct Placement {
    pub file: Option<MemoryFile>,
    pub is_huge: bool,
    pub node: Option<u32>,
}

impl Placement {
    /// Makes a plain mapping into such a one, of zeros or of the file from `offset` on. Both are whole pages of its kind.
    ///
    /// # Safety
    /// The range was mapped by the caller, and nobody else has seen it.
    pub unsafe fn apply(&self, range: Extent, offset: usize) -> Result<(), Error> {
        self.replace(range, offset).and_then(|()| self.bind(range)).and_then(|()| self.fill(range))
    }

    fn replace(&self, range: Extent, offset: usize) -> Result<(), Error> {
        let (kind, descriptor) = match self.file {
            Some(MemoryFile(descriptor)) => (libc::MAP_SHARED, descriptor),
            None if self.is_huge => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB, -1),
            None => return Ok(()),
        };
        let [protection, flags, descriptor] =
            [libc::PROT_READ | libc::PROT_WRITE, kind | libc::MAP_FIXED, descriptor].map(c_long::from);
        // SAFETY: it replaces a mapping that nobody has seen, so no other library's hook need hear of it.
        let map = || unsafe {
            libc::syscall(libc::SYS_mmap, range.start, range.len(), protection, flags, descriptor, offset)
        };
        errno::checked(|| map() as isize).map(drop).map_err(|errno| match errno {
            libc::ENOMEM if self.is_huge => NO_HUGE_PAGES.with(range.len()),
            libc::ENOMEM => Error::NO_MEMORY,
            _ => Error::reported(errno, "mapping the pool's memory failed with errno {}"),
        })
    }

    fn bind(&self, range: Extent) -> Result<(), Error> {
        const BIND: usize = 2;
        /// The most that Linux can be built for.
        const NODES: usize = 1024;
        let Some(node) = self.node.map(|node| node as usize) else { return Ok(()) };
        let unknown = "NUMA node {} does not exist, has no memory, or is outside the process's cpuset";
        let unknown = Error::new(libc::EINVAL, unknown).with(node);
        let mut mask = [0u64; NODES / 64];
        *mask.get_mut(node / 64).ok_or(unknown)? = 1 << (node % 64);
        // SAFETY: the kernel reads one bit fewer than it is told, which is the mask.
        let bind = || unsafe {
            libc::syscall(libc::SYS_mbind, range.start, range.len(), BIND, mask.as_ptr(), NODES + 1, 0usize)
        };
        match (errno::checked(|| bind() as isize), node) {
            // A kernel without NUMA has one node.
            (Ok(_), _) | (Err(libc::ENOSYS), 0) => Ok(()),
            (Err(libc::EINVAL | libc::ENOSYS), _) => Err(unknown),
            (Err(errno), _) => Err(Error::reported(errno, "mbind failed with errno {}; a container may forbid it")),
        }
    }

    /// Huge pages are reserved for the whole machine. If the node or the cgroup has none, a first touch is SIGBUS.
    fn fill(&self, range: Extent) -> Result<(), Error> {
        // SAFETY: the advice changes no contents.
        let fill = || unsafe { libc::syscall(libc::SYS_madvise, range.start, range.len(), libc::MADV_POPULATE_WRITE) };
        match self.is_huge.then(|| errno::checked(|| fill() as isize)) {
            // Before Linux 5.14 it is the registration that finds out.
            None | Some(Ok(_) | Err(libc::EINVAL)) => Ok(()),
            Some(Err(_)) => Err(NO_HUGE_PAGES.with(range.len())),
        }
    }
}

/// Frees a file's pages under a shared mapping, which unmapping would not.
///
/// # Safety
/// The caller owns the range, and nothing refers to it.
pub unsafe fn punch_hole(range: Extent) {
    // SAFETY: the caller's promise. After a failure the pages stay until the file is closed.
    errno::preserved(|| unsafe { libc::syscall(libc::SYS_madvise, range.start, range.len(), libc::MADV_REMOVE) });
}
