//! What the figures were measured on, and whether they had it to themselves.

use std::fs::read_to_string;

use anyhow::{Result, bail};

pub fn description() -> Result<String> {
    let cpuinfo = read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let huge_pages = read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    let release = read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!(
        "{} cores of {}{}, Linux {}, transparent huge pages `{}`",
        std::thread::available_parallelism()?,
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
        if cpuinfo.contains(" hypervisor") { " in a virtual machine" } else { "" },
        release.trim().split('-').next().unwrap_or_default(),
        huge_pages.split(['[', ']']).nth(1).unwrap_or("never"),
    ))
}

pub fn may_pin(bytes: u64) -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for the write, and `geteuid` has no precondition.
    unsafe { libc::geteuid() == 0 || libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) == 0 && limit.rlim_cur >= bytes }
}

/// Touches and frees memory, which the kernel then hands out first. A hypervisor takes back pages that have lain
/// free for seconds, and their next use costs several times as much, which would charge a run for its predecessor.
pub fn warm_free_memory() {
    /// More than any allocator needs for any of the timed workloads.
    const LENGTH: usize = 512 << 20;
    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, and is used only here.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), LENGTH, protection, flags, -1, 0);
        if start != libc::MAP_FAILED {
            libc::madvise(start, LENGTH, libc::MADV_HUGEPAGE);
            (0..LENGTH).step_by(4096).for_each(|offset| start.byte_add(offset).cast::<u8>().write_volatile(1));
            libc::munmap(start, LENGTH);
        }
    }
}

/// Processor time so far, in clock ticks. Only user time tells whose work it was, since kernel
/// threads finish some of a benchmark's own.
pub struct LoadMeter {
    total: f64,
    user: f64,
    our_user: f64,
}

impl LoadMeter {
    pub fn start() -> Result<Self> {
        let numbers = |text: &str, skip, count| -> Vec<f64> {
            text.split_whitespace().skip(skip).take(count).filter_map(|field| field.parse().ok()).collect()
        };
        // user, nice, system, idle, iowait, irq, softirq and steal.
        let machine = numbers(&read_to_string("/proc/stat")?, 1, 8);
        // utime, stime and cutime are the 12th to 14th fields after the command's name.
        let ours = numbers(read_to_string("/proc/self/stat")?.rsplit(')').next().unwrap_or_default(), 11, 3);
        let ([user, nice, ..], [own, _, children]) = (&machine[..], &ours[..]) else { bail!("/proc has no times") };
        Ok(Self { total: machine.iter().sum(), user: user + nice, our_user: own + children })
    }

    /// The share of all processors that went to other programs since the start.
    pub fn others_share(&self) -> Result<f64> {
        let now = Self::start()?;
        Ok(((now.user - self.user) - (now.our_user - self.our_user)) / (now.total - self.total).max(1.0))
    }
}
