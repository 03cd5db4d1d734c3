//! io_uring's fixed buffers, which pin pages as verbs does and go stale in the same way.

use super::{Device, MAX_MESSAGE, Registration};
use crate::problem::{Problem, RAISE_MEMLOCK};
use anyhow::{Context, Result, ensure};
use io_uring::{IoUring, opcode, squeue, types};
use rdmalloc_core::backend;
use rdmalloc_core::register::{Domain, Options};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;

const SLOTS: u32 = 1024;

/// A ring whose far end is a file in memory.
pub struct Ring {
    ring: IoUring,
    free_slots: Vec<u32>,
    far_end: File,
    arrived: Vec<u8>,
}

impl Ring {
    pub fn open() -> Result<Self, Problem> {
        let ring = IoUring::new(2).map_err(explain)?;
        ring.submitter().register_buffers_sparse(SLOTS).map_err(explain)?;
        // SAFETY: the name is a C string.
        let fd = unsafe { libc::memfd_create(c"far-end".as_ptr(), libc::MFD_CLOEXEC) };
        if fd < 0 {
            let cause = format!("io_uring has no file to write to: memfd_create: {}", io::Error::last_os_error());
            return Err(Problem::new(cause, "Check `ulimit -n`, and that no seccomp filter forbids the call."));
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        let far_end = unsafe { File::from_raw_fd(fd) };
        Ok(Self { ring, free_slots: (0..SLOTS).collect(), far_end, arrived: vec![0; MAX_MESSAGE] })
    }

    fn set_slot(&self, slot: u32, base: *mut u8, length: usize) -> io::Result<()> {
        let buffer = libc::iovec { iov_base: base.cast(), iov_len: length };
        // SAFETY: the kernel touches a slot's pages only during `complete`, whose callers borrow the range.
        unsafe { self.ring.submitter().register_buffers_update(slot, &[buffer], None) }
    }

    /// Runs one operation to its end.
    ///
    /// # Safety
    /// The memory that `entry` names must be valid for it until this returns.
    unsafe fn complete(&mut self, entry: &squeue::Entry, length: usize) -> Result<()> {
        // SAFETY: by the caller's promise, since we wait for the completion.
        unsafe { self.ring.submission().push(entry) }?;
        let result = loop {
            match self.ring.submit_and_wait(1) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error.into()),
                _ => {}
            }
            if let Some(completion) = self.ring.completion().next() {
                break completion.result();
            }
        };
        let moved = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))?;
        ensure!(moved == length, "{moved} of {length} bytes were moved");
        Ok(())
    }
}

impl Device for Ring {
    fn name(&self) -> String {
        "io_uring fixed buffers".into()
    }

    unsafe fn open_domain(&self, options: &Options) -> Result<&'static Domain> {
        // SAFETY: by the caller's promise, the ring outlives the domain and its slots are left alone.
        Ok(unsafe { backend::io_uring::open(self.ring.as_raw_fd(), 0, SLOTS, options) }?)
    }

    fn register(&mut self, buffer: &mut [u8]) -> io::Result<Registration> {
        let slot = *self.free_slots.last().ok_or(io::ErrorKind::OutOfMemory)?;
        self.set_slot(slot, buffer.as_mut_ptr(), buffer.len())?;
        self.free_slots.pop();
        Ok(Registration { key: slot, handle: 0 })
    }

    fn deregister(&mut self, registration: Registration) -> io::Result<()> {
        self.set_slot(registration.key, std::ptr::null_mut(), 0)?;
        self.free_slots.push(registration.key);
        Ok(())
    }

    fn send(&mut self, message: &[u8], key: u32) -> Result<&[u8]> {
        let far_end = types::Fd(self.far_end.as_raw_fd());
        let write = opcode::WriteFixed::new(far_end, message.as_ptr(), message.len().try_into()?, key.try_into()?);
        // SAFETY: `message` is borrowed for the call.
        unsafe { self.complete(&write.build(), message.len()) }.context("io_uring write")?;
        let arrived = &mut self.arrived[..message.len()];
        self.far_end.read_exact_at(arrived, 0)?;
        Ok(arrived)
    }

    fn receive(&mut self, buffer: &mut [u8], key: u32, message: &[u8]) -> Result<()> {
        self.far_end.write_all_at(message, 0)?;
        let buffer = &mut buffer[..message.len()];
        let far_end = types::Fd(self.far_end.as_raw_fd());
        let read = opcode::ReadFixed::new(far_end, buffer.as_mut_ptr(), buffer.len().try_into()?, key.try_into()?);
        // SAFETY: `buffer` is borrowed for the call.
        unsafe { self.complete(&read.build(), message.len()) }.context("io_uring read")
    }
}

impl Drop for Ring {
    /// A ring is torn down some time after its process ends. Until then its pages would count against
    /// RLIMIT_MEMLOCK in this user's next process.
    fn drop(&mut self) {
        let _ = self.ring.submitter().unregister_buffers();
    }
}

fn explain(error: io::Error) -> Problem {
    let disabled = std::fs::read_to_string("/proc/sys/kernel/io_uring_disabled").is_ok_and(|value| value.trim() != "0");
    let (cause, cure) = match error.raw_os_error() {
        Some(libc::ENOMEM) => ("io_uring has no room under RLIMIT_MEMLOCK", RAISE_MEMLOCK),
        Some(libc::EINVAL) => ("io_uring has no sparse buffer tables in this kernel", "Use Linux 5.19 or later."),
        Some(libc::EPERM) if disabled => ("io_uring is turned off", "As root: `sysctl kernel.io_uring_disabled=0`."),
        _ => (
            "io_uring is forbidden or absent",
            "In a container, allow the three io_uring system calls in its seccomp profile. Elsewhere, use Linux 5.19 \
             or later.",
        ),
    };
    Problem::new(format!("{cause}: {error}"), cure)
}
