//! This process's memory, and its limit on pinning.

use anyhow::{Context, Result};
use std::{fs, io};

fn status_bytes(name: &str) -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status").context("cannot read /proc/self/status")?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.strip_suffix("kB"));
    Ok(value.with_context(|| format!("/proc/self/status has no {name}"))?.trim().parse::<u64>()? << 10)
}

pub fn peak_resident_bytes() -> Result<u64> {
    status_bytes("VmHWM")
}

/// By the kernel's count.
pub fn pinned_bytes() -> Result<u64> {
    status_bytes("VmPin")
}

/// RLIMIT_MEMLOCK. `None` is no limit.
#[derive(serde::Serialize)]
pub struct Memlock {
    pub soft_bytes: Option<u64>,
    pub hard_bytes: Option<u64>,
    /// False without a limit, and for a process with CAP_IPC_LOCK.
    pub enforced: bool,
}

impl Memlock {
    pub fn get() -> Self {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` has room for the answer.
        unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
        let finite = |bytes| (bytes != libc::RLIM_INFINITY).then_some(bytes);
        let enforced = rdmalloc_core::os::limits::memlock().is_some();
        Self { soft_bytes: finite(limit.rlim_cur), hard_bytes: finite(limit.rlim_max), enforced }
    }

    /// Lowers the soft limit to `bytes`, unless it is lower already, and returns it.
    pub fn lower_to(&self, bytes: u64) -> io::Result<u64> {
        let rlim_cur = self.soft_bytes.map_or(bytes, |soft| soft.min(bytes));
        let limit = libc::rlimit { rlim_cur, rlim_max: self.hard_bytes.unwrap_or(libc::RLIM_INFINITY) };
        // SAFETY: `limit` is initialised.
        match unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) } {
            0 => Ok(rlim_cur),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
