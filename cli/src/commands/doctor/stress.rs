//! The checks that move real bytes. Each runs in a process of its own, and says what it showed.

use super::finding::{Finding, Status};
use crate::device::verbs::{self, Loopback, RemoteWrite};
use crate::device::{Cache, Choice, Device, MAX_MESSAGE};
use crate::system::block::{Block, Heap};
use crate::system::memory::{self, Memlock};
use crate::terminal::Progress;
use crate::terminal::units::bytes;
use crate::worker::Task;
use anyhow::{Context, Result, bail, ensure};
use rdmalloc_core::os::{KIB, Limit, MIB};
use rdmalloc_core::register::{Access, Limits, Reuse, trim};
use serde::{Deserialize, Serialize};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

const POLICIES: [Reuse; 2] = [Reuse::Revoke, Reuse::Keep];

type Run = fn(&Choice) -> Result<String>;

/// A doctor without `--stress` runs only the first.
const CHECKS: [(&str, Run); 5] =
    [("transfer", transfer), ("reuse", reuse), ("revocation", revocation), ("fork", fork), ("limits", limits)];

#[derive(Deserialize, Serialize)]
pub struct Check {
    index: usize,
    choice: Choice,
}

impl Task for Check {
    const COMMAND: &str = "doctor-worker";
    type Output = String;

    fn run_here(self) -> Result<String> {
        CHECKS.get(self.index).context("there is no such check")?.1(&self.choice)
    }
}

pub fn run(choice: &Choice, stress: bool, mut add: impl FnMut(Finding)) {
    // A site that qualifies its NIC, or has one that is up, must not get a pass from io_uring.
    let choice = Choice { verbs_only: stress || verbs::has_active_port(), ..choice.clone() };
    let checks = if stress { &CHECKS[..] } else { &CHECKS[..1] };
    for (index, &(topic, _)) in checks.iter().enumerate() {
        if topic == "revocation" && choice.names_io_uring() {
            continue;
        }
        let progress = Progress::new(checks.len());
        progress.show(index, topic);
        let finding = Finding::of_outcome(topic, Check { index, choice: choice.clone() }.run_apart());
        drop(progress);
        let has_no_device = index == 0 && finding.status == Status::Failed;
        add(finding);
        if has_no_device {
            break;
        }
    }
}

fn allocate(length: usize) -> Result<Block> {
    Heap::Rdmalloc.allocate(length)
}

/// Sends from a part of a block, and receives into it.
fn exchange<D: Device + ?Sized>(cache: &mut Cache<D>, block: &mut Block, offset: usize, length: usize) -> Result<()> {
    let message = block.compose(offset, length);
    ensure!(cache.arrives(message)?, "the device sent other bytes than the program wrote");
    let reply: Vec<u8> = message.iter().map(|byte| !byte).collect();
    ensure!(cache.lands(message, &reply)?, "the program does not see the bytes that the device received");
    Ok(())
}

fn transfer(choice: &Choice) -> Result<String> {
    let mut cache = Cache::open(choice.open()?, Reuse::Revoke, Limits::default())?;
    exchange(&mut cache, &mut allocate(MAX_MESSAGE)?, 0, MAX_MESSAGE)?;
    Ok(format!("{} arrived whole in each direction through {}", bytes(MAX_MESSAGE as f64), cache.device.name()))
}

fn reuse(choice: &Choice) -> Result<String> {
    const LENGTHS: [usize; 6] = [64, 4 * KIB, 100 * KIB, 256 * KIB, 3 * MIB, 40 * MIB];
    const ROUNDS: usize = 12;
    for policy in POLICIES {
        let mut cache = Cache::open(choice.open()?, policy, Limits::default())?;
        for (round, length) in (1..=ROUNDS).flat_map(|round| LENGTHS.map(|length| (round, length))) {
            let part = length.min(MAX_MESSAGE);
            exchange(&mut cache, &mut allocate(length)?, round % 2 * (length - part), part)
                .with_context(|| format!("{policy:?}, a block of {}", bytes(length as f64)))?;
            if round % 4 == 0 {
                trim();
            }
        }
    }
    let blocks = POLICIES.len() * ROUNDS * LENGTHS.len();
    Ok(format!("{blocks} blocks were allocated, sent, received into and freed, under both policies"))
}

fn revocation(choice: &Choice) -> Result<String> {
    const LENGTH: usize = 256;
    for length in [LENGTH, MIB] {
        // A refused write breaks the connection, so each size has its own.
        let mut cache = Cache::open(Box::new(Loopback::open(choice)?), Reuse::Revoke, Limits::default())?;
        let mut block = allocate(length)?;
        let (address, target) = (block.address(), block.compose(0, LENGTH));
        let lease = cache.acquire(target, Access::REMOTE_WRITE)?;
        let (key, message) = (lease.rkey(), [0xa5; LENGTH]);
        let outcome = cache.device.remote_write(target, key, &message)?;
        ensure!(outcome == RemoteWrite::Landed && *target == message, "a write with a live key did not land");
        drop((lease, block));

        let (mut heir, _others) = allocate_again(address, length)?;
        let target = heir.compose(0, LENGTH);
        let before = target.to_vec();
        let outcome = cache.device.remote_write(target, key, &message)?;
        ensure!(outcome == RemoteWrite::Refused, "the old key still works, though its block has a new owner");
        ensure!(*target == before, "a refused write changed the new owner's bytes");
    }
    Ok("a freed block's old key is refused once it has a new owner, for small and large blocks".into())
}

/// The block at `address`, and those that came before it did.
fn allocate_again(address: usize, length: usize) -> Result<(Block, Vec<Block>)> {
    let mut others = Vec::new();
    while others.len() * length < 64 * MIB {
        let block = allocate(length)?;
        if block.address() == address {
            return Ok((block, others));
        }
        others.push(block);
        if others.len() == 1 {
            // A small block waits for a call that may deregister, which a small `free` is not.
            trim();
        }
    }
    bail!("a freed block was never handed out again")
}

fn fork(choice: &Choice) -> Result<String> {
    if !choice.names_io_uring() {
        verbs::protect_registrations_from_fork()?;
    }
    let mut cache = Cache::open(choice.open()?, Reuse::Keep, Limits::default())?;
    let mut leased = allocate(MAX_MESSAGE)?;
    let lease = cache.acquire(leased.compose(0, MAX_MESSAGE), Access::LOCAL_WRITE)?;
    // This one is free and still registered when the child looks for memory.
    exchange(&mut cache, &mut allocate(MAX_MESSAGE)?, 0, MAX_MESSAGE)?;

    let in_child = || {
        let mut blocks = [64, MAX_MESSAGE, MAX_MESSAGE, MIB].map(|length| (allocate(length), length));
        blocks.iter_mut().all(|(block, length)| {
            block.as_mut().is_ok_and(|block| cache.acquire(block.compose(0, *length), Access::LOCAL_READ).is_err())
        })
    };
    // Written while the child lives, the pages would be copied from under the device if they were shared.
    let (status, message) = with_child(in_child, || leased.compose(0, MAX_MESSAGE))?;
    ensure!(status.success(), "a child could not use its heap, or could use its parent's domain ({status})");
    ensure!(cache.device.send(message, lease.lkey())? == message, "after a fork, the device sent old bytes");
    exchange(&mut cache, &mut allocate(MAX_MESSAGE)?, 0, MAX_MESSAGE).context("after a fork")?;
    Ok("a child's heap works, and its parent's leases and cache stay right".into())
}

/// Forks, runs `in_parent`, and only then lets the child run `in_child` and exit.
fn with_child<T>(in_child: impl FnOnce() -> bool, in_parent: impl FnOnce() -> T) -> Result<(ExitStatus, T)> {
    let (mut reader, writer) = std::io::pipe()?;
    // SAFETY: the child uses only the two heaps, which are both ready for it, and leaves without destructors.
    let child = unsafe { libc::fork() };
    ensure!(child >= 0, "cannot fork: {}", std::io::Error::last_os_error());
    if child == 0 {
        drop(writer);
        let passed = std::io::copy(&mut reader, &mut std::io::sink()).is_ok() && in_child();
        // SAFETY: no preconditions.
        unsafe { libc::_exit(i32::from(!passed)) };
    }
    let (result, mut status) = (in_parent(), 0);
    drop(writer);
    // SAFETY: `status` has room for the answer.
    ensure!(unsafe { libc::waitpid(child, &mut status, 0) } == child, "the child was lost");
    Ok((ExitStatus::from_raw(status), result))
}

fn limits(choice: &Choice) -> Result<String> {
    const BUDGET: usize = 2 * MIB;
    let kernel_limit = Memlock::get().lower_to(8 * MIB as u64)?;
    within_limit(choice, Limits { max_bytes: BUDGET, ..Limits::default() }, Limit::MaxBytes, BUDGET as u64)
        .context("under a budget")?;
    let budget = bytes(BUDGET as f64);
    if !Memlock::get().enforced {
        return Ok(format!("a budget of {budget} holds. RLIMIT_MEMLOCK does not bind this user, and was not checked"));
    }
    within_limit(choice, Limits::default(), Limit::Memlock, kernel_limit).context("under RLIMIT_MEMLOCK")?;
    Ok(format!(
        "a budget of {budget} and an RLIMIT_MEMLOCK of {} hold, and are named when full",
        bytes(kernel_limit as f64)
    ))
}

/// Serves far more buffers than fit, and then leases them until the limit is met.
fn within_limit(choice: &Choice, limits: Limits, expected: Limit, most_bytes: u64) -> Result<()> {
    const BUFFERS: usize = 256;
    let mut cache = Cache::open(choice.open()?, Reuse::Revoke, limits)?;
    let pinned_before = memory::pinned_bytes()?;
    let mut blocks = (0..BUFFERS).map(|_| allocate(MAX_MESSAGE)).collect::<Result<Vec<_>>>()?;
    for block in &mut blocks {
        exchange(&mut cache, block, 0, 4 * KIB)?;
    }
    let mut leases = Vec::new();
    let refusal = blocks.iter_mut().find_map(|block| {
        cache.acquire(block.compose(0, MAX_MESSAGE), Access::LOCAL_WRITE).map(|lease| leases.push(lease)).err()
    });
    let refusal = refusal.context("every buffer was leased, far past the limit")?;
    ensure!(refusal.limit() == Some(expected), "with everything leased, the error names another cause: {refusal}");
    // Linux 5.19 to 6.3 go on counting an emptied slot of a ring for up to a second.
    let patience = Instant::now() + Duration::from_secs(3);
    while memory::pinned_bytes()? > pinned_before + most_bytes && Instant::now() < patience {
        std::thread::sleep(Duration::from_millis(20));
    }
    let pinned = (cache.stats()?.pinned_bytes as u64).max(memory::pinned_bytes()?.saturating_sub(pinned_before));
    ensure!(pinned <= most_bytes, "{} is pinned", bytes(pinned as f64));
    drop(leases);
    exchange(&mut cache, &mut blocks[BUFFERS - 1], 0, MAX_MESSAGE).context("after the leases ended")
}
