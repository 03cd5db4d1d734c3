//! What each row of the demo runs.

use super::address_cache::AddressCache;
use crate::device::{Cache, Choice, Device, MAX_MESSAGE};
use crate::system::block::Heap;
use crate::system::memory;
use crate::worker::Task;
use anyhow::Result;
use rdmalloc_core::os::MIB;
use rdmalloc_core::register::{Limits, Reuse};
use serde::{Deserialize, Serialize};

/// glibc maps a block of more than 32 MiB afresh each time, however it has tuned itself.
const WORK_ARRAY: usize = 40 * MIB;
const STEPS: usize = 40;
const MESSAGES_PER_BLOCK: usize = 4;
/// As in HPL, each problem is a little larger than the last.
const MATRICES: [usize; 3] = [200 * MIB, 205 * MIB, LARGEST_MATRIX];
pub const LARGEST_MATRIX: usize = 210 * MIB;

pub fn description() -> String {
    let [first, second, third] = MATRICES.map(|length| length / MIB);
    format!(
        "A solver sends from a {} MiB work array that it allocates and frees in each of {STEPS} steps, and then from \
         matrices of {first}, {second} and {third} MiB, one after another.",
        WORK_ARRAY / MIB
    )
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Address,
    Mallopt,
    Revoke,
    Keep,
}

impl Scheme {
    pub const ALL: [Self; 4] = [Self::Address, Self::Mallopt, Self::Revoke, Self::Keep];

    pub fn label(self) -> &'static str {
        match self {
            Self::Address => "system malloc, cache by address",
            Self::Mallopt => "the same, with the mallopt trick",
            Self::Revoke => "rdmalloc, revoke (the default)",
            Self::Keep => "rdmalloc, keep",
        }
    }

    pub fn is_rdmalloc(self) -> bool {
        matches!(self, Self::Revoke | Self::Keep)
    }
}

#[derive(Deserialize, Serialize)]
pub struct Workload {
    pub scheme: Scheme,
    /// `None` measures memory alone.
    pub device: Option<Choice>,
}

#[derive(Deserialize, Serialize)]
pub struct Figures {
    pub transfers: Option<Transfers>,
    pub peak_resident_bytes: u64,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Transfers {
    pub sent: u64,
    pub corrupt: u64,
    pub registrations: u64,
}

impl Task for Workload {
    const COMMAND: &str = "demo-worker";
    type Output = Figures;

    fn run_here(self) -> Result<Figures> {
        if let Scheme::Mallopt = self.scheme {
            // SAFETY: no preconditions.
            unsafe { [libc::mallopt(libc::M_TRIM_THRESHOLD, -1), libc::mallopt(libc::M_MMAP_MAX, 0)] };
        }
        let transfers = match (self.device.map(|choice| choice.open()).transpose()?, self.scheme) {
            (Some(device), Scheme::Address | Scheme::Mallopt) => Some(with_address_cache(device)?),
            (Some(device), Scheme::Revoke) => Some(with_rdmalloc(device, Reuse::Revoke)?),
            (Some(device), Scheme::Keep) => Some(with_rdmalloc(device, Reuse::Keep)?),
            (None, scheme) => {
                solve(if scheme.is_rdmalloc() { Heap::Rdmalloc } else { Heap::System }, |_| Ok(true))?;
                None
            }
        };
        Ok(Figures { transfers, peak_resident_bytes: memory::peak_resident_bytes()? })
    }
}

fn with_address_cache(mut device: Box<dyn Device>) -> Result<Transfers> {
    let mut cache = AddressCache::default();
    let transfers = solve(Heap::System, |message| {
        let key = cache.key(&mut *device, message)?;
        Ok(device.send(message, key)? == message)
    })?;
    Ok(Transfers { registrations: cache.registrations, ..transfers })
}

fn with_rdmalloc(device: Box<dyn Device>, reuse: Reuse) -> Result<Transfers> {
    let mut cache = Cache::open(device, reuse, Limits::default())?;
    let transfers = solve(Heap::Rdmalloc, |message| cache.arrives(message))?;
    Ok(Transfers { registrations: cache.stats()?.registrations, ..transfers })
}

/// `arrives` sends a message, and tells whether the far end got those bytes.
fn solve(heap: Heap, mut arrives: impl FnMut(&mut [u8]) -> Result<bool>) -> Result<Transfers> {
    let mut transfers = Transfers::default();
    let mut results = Vec::with_capacity(MATRICES.len());
    for length in [WORK_ARRAY; STEPS].into_iter().chain(MATRICES) {
        let mut block = heap.allocate(length)?;
        if length != WORK_ARRAY {
            std::hint::black_box(block.compose(0, length));
            // Something that outlives the matrix, as in any real program.
            results.push(heap.allocate(MIB)?);
        }
        for _ in 0..MESSAGES_PER_BLOCK {
            transfers.sent += 1;
            transfers.corrupt += u64::from(!arrives(block.compose(0, MAX_MESSAGE))?);
        }
    }
    Ok(transfers)
}
