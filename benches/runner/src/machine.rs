//! What the figures were measured on, and whether they had it to themselves.

use std::fs::read_to_string;

use anyhow::{Context, Result};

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

/// Processor time so far, in clock ticks.
pub struct LoadMeter {
    total: f64,
    idle: f64,
    ours: f64,
}

impl LoadMeter {
    pub fn start() -> Result<Self> {
        let numbers = |text: &str, skip, count| -> Vec<f64> {
            text.split_whitespace().skip(skip).take(count).filter_map(|field| field.parse().ok()).collect()
        };
        // user, nice, system, idle, iowait, irq, softirq and steal.
        let machine = numbers(&read_to_string("/proc/stat")?, 1, 8);
        // After the command's name: utime, stime, cutime and cstime are the 12th to 15th fields.
        let stat = read_to_string("/proc/self/stat")?;
        let ours = numbers(stat.rsplit(')').next().unwrap_or_default(), 11, 4);
        let idle = machine.get(3..5).context("/proc/stat has no idle time")?;
        Ok(Self { total: machine.iter().sum(), idle: idle.iter().sum(), ours: ours.iter().sum() })
    }

    /// The share of all processors that went to other programs and other guests since the start.
    pub fn others_share(&self) -> Result<f64> {
        let now = Self::start()?;
        let total = now.total - self.total;
        Ok((total - (now.idle - self.idle) - (now.ours - self.ours)) / total.max(1.0))
    }
}
