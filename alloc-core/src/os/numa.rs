//! Which NUMA node a thread runs on. Nothing here changes `errno`.
//!
//! A process is taken to live on one node, its *home*, until its affinity at start-up or one of its threads shows
//! otherwise. Until then [`current`] is one load.

use super::text::Text;
use super::{Isolated, errno};
use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU64};

const MAX_CPUS: usize = 8192;

/// A node, numbered so that zeros mean the home node. Beyond [`Node::COUNT`], several share a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node(u8);

impl Node {
    pub const HOME: Self = Self(0);
    pub const COUNT: usize = 64;

    fn of(kernel_number: u32) -> Self {
        Self((kernel_number as u8 ^ STATE.home.load(Relaxed)) % Self::COUNT as u8)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// All are relaxed: a thread that reads an old value only places some memory less well.
#[repr(C)]
struct State {
    is_spread: AtomicBool,
    is_started: AtomicBool,
    is_surveyed: AtomicBool,
    /// The kernel's number of the home node.
    home: AtomicU8,
    cpu_count: AtomicU16,
    first_affinity: [AtomicU64; MAX_CPUS / 64],
    /// For each CPU, its node's index plus one, or zero until a thread has run there.
    node_of_cpu: [AtomicU8; MAX_CPUS],
}

// SAFETY: it has only atomics, for which zeros are valid.
static STATE: Isolated<State> = Isolated(unsafe { core::mem::zeroed() });

/// The CPU and the node, as the kernel numbers them.
fn ask_kernel() -> (usize, u32) {
    let (mut cpu, mut node) = (0u32, 0u32);
    // SAFETY: both are writable.
    errno::preserved(|| unsafe { libc::syscall(libc::SYS_getcpu, &raw mut cpu, &raw mut node, 0usize) });
    (cpu as usize, node)
}

/// Call this at the first allocation: an OpenMP runtime binds the main thread to one core soon after.
pub fn start() {
    if !STATE.is_started.load(Relaxed) && !STATE.is_started.swap(true, Relaxed) {
        STATE.home.store(ask_kernel().1 as u8, Relaxed);
        let mask = &STATE.first_affinity;
        // SAFETY: the mask has that many bytes, and they may be written through a shared reference.
        errno::preserved(|| unsafe { libc::syscall(libc::SYS_sched_getaffinity, 0, size_of_val(mask), mask.as_ptr()) });
        STATE.cpu_count.store(mask.iter().map(|word| word.load(Relaxed).count_ones() as u16).sum(), Relaxed);
    }
}

/// How many CPUs the process could use at start-up.
pub fn cpu_count() -> usize {
    STATE.cpu_count.load(Relaxed).into()
}

/// Whether the process may run on several nodes, as far as is known.
#[inline]
pub fn is_spread() -> bool {
    STATE.is_spread.load(Relaxed)
}

#[inline]
pub fn current() -> Node {
    if is_spread() { observe() } else { Node::HOME }
}

/// As [`current`], and notices a thread that has left the home node.
#[inline(never)]
pub fn observe() -> Node {
    // SAFETY: no preconditions.
    let cpu = errno::preserved(|| unsafe { libc::sched_getcpu() });
    let known = STATE.node_of_cpu.get(cpu as usize).and_then(|entry| entry.load(Relaxed).checked_sub(1));
    known.map(Node).unwrap_or_else(|| {
        start();
        let (cpu, number) = ask_kernel();
        let node = Node::of(number);
        STATE.node_of_cpu.get(cpu).inspect(|entry| entry.store(node.0 + 1, Relaxed));
        if node != Node::HOME {
            STATE.is_spread.store(true, Relaxed);
        }
        node
    })
}

/// Holds the affinity at start-up against the home node, once. It reads a file, which a small process is spared.
#[inline]
pub fn survey() {
    if !STATE.is_surveyed.load(Relaxed) {
        survey_now();
    }
}

#[cold]
fn survey_now() {
    start();
    let path = Text::<64>::of(format_args!("/sys/devices/system/node/node{}/cpulist", STATE.home.load(Relaxed)));
    if let Some(list) = Text::<2048>::read(path.as_c_str()) {
        let word = |index: usize| STATE.first_affinity.get(index).map_or(0, |word| word.load(Relaxed));
        let at_home = cpu_ranges(list.as_str()).flatten().filter(|cpu| word(cpu / 64) >> (cpu % 64) & 1 != 0).count();
        if at_home < cpu_count() {
            STATE.is_spread.store(true, Relaxed);
        }
    }
    STATE.is_surveyed.store(true, Relaxed);
}

/// Reads a list such as `0-15,64`.
fn cpu_ranges(list: &str) -> impl Iterator<Item = RangeInclusive<usize>> {
    list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    })
}

/// The node that has the page at an address, if the kernel will tell.
pub fn of_page(address: usize) -> Option<Node> {
    const NODE_OF_ADDRESS: usize = 1 | 2;
    let mut number = 0u32;
    // SAFETY: `number` is writable, and the kernel checks the address.
    errno::checked(|| unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut number, 0usize, 0usize, address, NODE_OF_ADDRESS) as isize
    })
    .ok()?;
    Some(Node::of(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kernels_lists_of_cpus() {
        assert!(cpu_ranges("0-2,64,70-71\n").flatten().eq([0, 1, 2, 64, 70, 71]));
        assert_eq!(cpu_ranges("\n").count(), 0);
    }
}
