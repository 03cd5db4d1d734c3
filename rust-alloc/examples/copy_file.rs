//! Copies a file through io_uring's fixed buffers, with no buffer pool: `copy_file FROM TO [--direct]`.
//!
//! Each chunk is an ordinary `Vec` that is freed once it is written. Under `keep` the next one lands on
//! memory that is still registered. With `--direct` the reads bypass the page cache.

use io_uring::opcode::{ReadFixed, WriteFixed};
use io_uring::types::Fd;
use io_uring::{IoUring, squeue};
use rdmalloc::buffer::{Aligned, AlignedVec};
use rdmalloc::{Domain, Options, Registered, Reuse};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

const CHUNK: usize = 256 << 10;

type Chunk = Registered<AlignedVec<u8>>;

fn main() -> io::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (from, to, flags) = match arguments.as_slice() {
        [from, to] => (from, to, 0),
        [from, to, direct] if direct == "--direct" => (from, to, libc::O_DIRECT),
        _ => return Err(io::Error::new(ErrorKind::InvalidInput, "usage: copy_file FROM TO [--direct]")),
    };
    let (from, to) = (File::options().read(true).custom_flags(flags).open(from)?, File::create_new(to)?);
    let mut ring = IoUring::new(2)?;
    let domain = Domain::io_uring(&ring, Options::new().reuse(Reuse::Keep))?;

    let (size, mut offset) = (from.metadata()?.len(), 0);
    while offset < size {
        let chunk = domain.register(AlignedVec::with_capacity_in(CHUNK, Aligned::DIRECT_IO))?;
        let chunk = read(&mut ring, &from, offset, chunk)?;
        offset += write(&mut ring, &to, offset, chunk)? as u64;
    }
    let stats = domain.stats()?;
    println!(
        "copied {offset} bytes in {} chunks, with {} registrations",
        stats.hits + stats.misses,
        stats.registrations
    );
    Ok(())
}

fn read(ring: &mut IoUring, file: &File, offset: u64, chunk: Chunk) -> io::Result<Chunk> {
    let mut chunk = chunk.in_flight();
    let (room, index) = (chunk.spare_capacity_mut(), chunk.keys().buffer_index());
    let read = ReadFixed::new(Fd(file.as_raw_fd()), room.cast(), room.len() as u32, index).offset(offset);
    // SAFETY: the chunk is in flight until the completion, which tells how much of it was filled.
    unsafe {
        let outcome = perform(ring, &read.build())?;
        let chunk = chunk.finish_receiving(*outcome.as_ref().unwrap_or(&0));
        outcome.map(|_| chunk)
    }
}

/// Returns how much was written, which may be less than all.
fn write(ring: &mut IoUring, file: &File, offset: u64, chunk: Chunk) -> io::Result<usize> {
    let chunk = chunk.in_flight();
    let (bytes, index) = (chunk.elements(), chunk.keys().buffer_index());
    let write = WriteFixed::new(Fd(file.as_raw_fd()), bytes.cast(), bytes.len() as u32, index).offset(offset);
    // SAFETY: the chunk is in flight until the completion.
    unsafe {
        let outcome = perform(ring, &write.build())?;
        drop(chunk.finish());
        outcome
    }
}

/// The inner result is the transfer's. After an outer error it may still run, so its chunk is leaked.
///
/// # Safety
/// The entry's memory is in flight.
unsafe fn perform(ring: &mut IoUring, entry: &squeue::Entry) -> io::Result<io::Result<usize>> {
    // SAFETY: the caller's promise.
    unsafe { ring.submission().push(entry) }.map_err(io::Error::other)?;
    loop {
        ring.submit_and_wait(1)?;
        match ring.completion().next().map(|done| done.result()) {
            Some(0) => return Ok(Err(ErrorKind::UnexpectedEof.into())),
            Some(bytes) => return Ok(bytes.try_into().map_err(|_| io::Error::from_raw_os_error(-bytes))),
            None => {}
        }
    }
}
