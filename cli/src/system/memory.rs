//! This process's memory, and its limit on pinning.

use anyhow::{Context, Result};
use std::{fs, io};

fn status_field(name: &str) -> Result<String> {
    let status = fs::read_to_string("/proc/self/status").context("cannot read /proc/self/status")?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    Ok(value.with_context(|| format!("/proc/self/status has no {name}"))?.trim().into())
}

fn status_bytes(name: &str) -> Result<u64> {
    Ok(status_field(name)?.trim_end_matches(" kB").parse::<u64>()? << 10)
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
    /// False for a process with CAP_IPC_LOCK.
    pub enforced: bool,
}

impl Memlock {
    pub fn get() -> Self {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` has room for the answer.
        unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
        let finite = |bytes| (bytes != libc::RLIM_INFINITY).then_some(bytes);
        Self { soft_bytes: finite(limit.rlim_cur), hard_bytes: finite(limit.rlim_max), enforced: !may_pin_freely() }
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

/// The capability counts only in the first user namespace, which maps every id to itself.
fn may_pin_freely() -> bool {
    const CAP_IPC_LOCK: u32 = 14;
    let capabilities = status_field("CapEff").ok().and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    let in_first_namespace = fs::read_to_string("/proc/self/uid_map")
        .map_or(true, |map| map.split_whitespace().eq(["0", "0", "4294967295"]));
    capabilities.is_some_and(|bits| bits >> CAP_IPC_LOCK & 1 == 1) && in_first_namespace
}
