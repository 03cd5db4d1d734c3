//! The limits that the process runs under. Each is read anew, as a program may change it.

use super::text::Text;
use super::{errno, launcher, pages};
use core::ffi::CStr;

fn rlimit(resource: libc::__rlimit_resource_t) -> Option<usize> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    errno::preserved(|| unsafe { libc::getrlimit(resource, &mut limit) });
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as usize)
}

fn number_in(path: &CStr) -> Option<usize> {
    Text::<32>::read(path)?.as_str().trim().parse().ok()
}

/// `ulimit -v` or `ulimit -d`, under which untouched mappings count too.
pub fn address_space() -> Option<usize> {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].into_iter().filter_map(rlimit).min()
}

/// This rank's share of what strict overcommit grants, under which untouched mappings count too.
pub fn commit_share() -> Option<usize> {
    number_in(c"/proc/sys/vm/overcommit_memory").filter(|&mode| mode == 2)?;
    let in_kib = |figures: Text<2048>| {
        figures.as_str().split_once("CommitLimit:")?.1.split_ascii_whitespace().next()?.parse::<usize>().ok()
    };
    let limit = Text::read(c"/proc/meminfo").and_then(in_kib);
    Some(limit.map_or_else(memory_share, |kib| kib * super::KIB / launcher::ranks_on_node()))
}

/// `ulimit -f`.
pub fn file_size() -> Option<usize> {
    rlimit(libc::RLIMIT_FSIZE)
}

/// `vm.max_map_count`.
pub fn mappings() -> usize {
    number_in(c"/proc/sys/vm/max_map_count").unwrap_or(65530)
}

/// When the kernel uses transparent huge pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HugePages {
    Always,
    WhenAdvised,
    Never,
}

pub fn huge_pages() -> HugePages {
    match Text::<64>::read(c"/sys/kernel/mm/transparent_hugepage/enabled") {
        Some(modes) if modes.as_str().contains("[always]") => HugePages::Always,
        Some(modes) if modes.as_str().contains("[never]") => HugePages::Never,
        _ => HugePages::WhenAdvised,
    }
}

pub fn huge_pages_always() -> bool {
    huge_pages() == HugePages::Always
}

/// `RLIMIT_MEMLOCK`, if the kernel enforces it on this process.
pub fn memlock() -> Option<usize> {
    rlimit(libc::RLIMIT_MEMLOCK).filter(|_| !may_lock_any_amount())
}

/// `CAP_IPC_LOCK`, which counts only in the first user namespace.
fn may_lock_any_amount() -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    const CAP_IPC_LOCK: u32 = 14;
    let (mut header, mut sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: version 3 takes this header, and fills two sets of three words, the effective one first.
    errno::preserved(|| unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) });
    let maps_all_users = |map: Text<128>| map.as_str().split_ascii_whitespace().eq(["0", "0", "4294967295"]);
    sets[0] & 1 << CAP_IPC_LOCK != 0 && Text::read(c"/proc/self/uid_map").is_none_or(maps_all_users)
}

/// This rank's share of the machine's memory, or of its cgroup's.
pub fn memory_share() -> usize {
    // SAFETY: no preconditions.
    let physical = errno::preserved(|| unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }) as usize;
    physical.saturating_mul(pages::size()).min(cgroup_memory().unwrap_or(usize::MAX)) / launcher::ranks_on_node()
}

/// The tightest limit on the process's cgroup or one above it, in either version of cgroups.
fn cgroup_memory() -> Option<usize> {
    let memberships = Text::<2048>::read(c"/proc/self/cgroup")?;
    let limit_of = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => ("", "memory.max"),
            "memory" => ("/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        core::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
            .filter_map(|path| {
                number_in(Text::<512>::of(format_args!("/sys/fs/cgroup{mount}{path}/{file}")).as_c_str())
            })
            .min()
    };
    memberships.as_str().lines().filter_map(limit_of).min()
}
