//! Fixed reads and writes on the [compio](https://docs.rs/compio) runtime, with no `unsafe`.
//!
//! compio frees its unfinished operations once it has closed its ring. A descriptor of ours would keep the ring, and
//! so those operations, alive. This domain therefore borrows compio's descriptor, and defers, so that only calls made
//! while the runtime lives use it.

use compio_driver::op::{Interest, PollOnce};
use compio_driver::{Decision, Extra, IourOpCode, OpEntry, PollOpCode};
use compio_runtime::Runtime;
use io_uring::opcode::{ReadFixed, WriteFixed};
use io_uring::squeue::Entry;
use io_uring::types::Fd;
use rdmalloc::buffer::{Buffer, BufferMut, SpareCapacity};
use rdmalloc::inspect::DomainStats;
use rdmalloc::{Domain, InFlight, Options, Registered, Result};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::task::Poll;

/// A compio runtime's buffer table, through which any buffer of bytes is read or written.
///
/// Each call registers its buffer, which is a hit if it was used before, and gives it back with the number of bytes
/// moved. That may be fewer than asked. An `offset` of `None` is the file's own position, or a pipe or socket. If a
/// future is dropped, the runtime frees its buffer once the kernel has let go.
///
/// The domain [defers](Options::defer), so buffers may be freed on any thread. Their memory waits for the next
/// transfer, or for [`next_progress`](Self::next_progress). Clones share the table, and keep the runtime alive.
///
/// ```
/// # #[global_allocator] static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;
/// let runtime = compio_runtime::Runtime::new()?;
/// let fixed = rdmalloc_compio::FixedIo::new(&runtime, rdmalloc::Options::new())?;
/// let (from, to) = std::io::pipe()?;
/// runtime.block_on(async {
///     let (written, _text) = fixed.write(to, String::from("hello"), None).await;
///     let (read, inbox) = fixed.read_spare(from, Vec::with_capacity(64), None).await;
///     assert_eq!((written?, read?, inbox), (5, 5, b"hello".to_vec()));
///     std::io::Result::Ok(())
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct FixedIo {
    /// First, so that it closes while the ring is open.
    domain: Rc<Domain>,
    runtime: Runtime,
}

impl FixedIo {
    /// Makes the buffer table of the runtime's ring.
    ///
    /// # Errors
    /// `Unsupported` if the runtime polls, as it does where io_uring is forbidden; otherwise as for [`Domain::io_uring`].
    pub fn new(runtime: &Runtime, options: Options) -> io::Result<Self> {
        if !runtime.driver_type().is_iouring() {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "this compio runtime polls, and has no io_uring ring",
            ));
        }
        // SAFETY: the domain defers, so only its handles use the descriptor. This one is beside the runtime, and a
        // transfer's is leaked unless the ring has completed the transfer.
        let domain = unsafe { Domain::io_uring_raw(runtime.as_raw_fd(), options.defer(true)) }?;
        Ok(Self { domain: Rc::new(domain), runtime: runtime.clone() })
    }

    /// Writes the buffer's elements.
    pub async fn write<B>(&self, file: impl AsFd + 'static, buffer: B, offset: Option<u64>) -> (io::Result<usize>, B)
    where
        B: Buffer<Element = u8> + 'static,
    {
        self.transfer(file, buffer, offset, Direction::Write, |buffer| buffer.elements().cast_mut()).await
    }

    /// Reads over the buffer's elements.
    pub async fn read<B>(&self, file: impl AsFd + 'static, buffer: B, offset: Option<u64>) -> (io::Result<usize>, B)
    where
        B: BufferMut<Element = u8> + 'static,
    {
        self.transfer(file, buffer, offset, Direction::Read, InFlight::elements_mut).await
    }

    /// Reads into the buffer's spare capacity, and adds what came to its length.
    pub async fn read_spare<B>(
        &self,
        file: impl AsFd + 'static,
        buffer: B,
        offset: Option<u64>,
    ) -> (io::Result<usize>, B)
    where
        B: SpareCapacity<Element = u8> + 'static,
    {
        let (read, buffer) = self.transfer(file, buffer, offset, Direction::Read, InFlight::spare_capacity_mut).await;
        let (mut memory, owner) = buffer.into_parts();
        memory.len += read.as_ref().unwrap_or(&0);
        // SAFETY: the kernel has filled that much of the spare capacity.
        (read, unsafe { B::from_parts(memory, owner) })
    }

    /// Deregisters what has been freed, as each transfer does first.
    ///
    /// # Errors
    /// As for [`Domain::progress`].
    pub fn progress(&self) -> Result<()> {
        if self.domain.needs_progress() { self.domain.progress() } else { Ok(()) }
    }

    /// Sleeps until there is something to deregister, and does that. A task that awaits this in a loop keeps an idle
    /// runtime from pinning what other threads have freed. Do not detach that task: it keeps the runtime alive, and
    /// the runtime keeps it, so neither would ever end. Dropping its handle ends it.
    ///
    /// # Errors
    /// As for [`Domain::progress_fd`] and [`Domain::progress`].
    pub async fn next_progress(&self) -> io::Result<()> {
        // The operation owns a copy of the descriptor, since it may outlive this future and the domain.
        let wait = PollOnce::new(self.domain.progress_fd()?.try_clone_to_owned()?, Interest::Readable);
        self.runtime.submit(wait).await.0?;
        Ok(self.progress()?)
    }

    /// The statistics of its domain.
    ///
    /// # Errors
    /// As for [`Domain::stats`].
    pub fn stats(&self) -> Result<DomainStats> {
        self.domain.stats()
    }

    async fn transfer<B: Buffer<Element = u8> + 'static>(
        &self,
        file: impl AsFd + 'static,
        buffer: B,
        offset: Option<u64>,
        direction: Direction,
        pick: fn(&mut InFlight<Registered<B>>) -> *mut [u8],
    ) -> (io::Result<usize>, B) {
        // A region that cannot be deregistered is counted, and is no reason to fail this transfer.
        let _ = self.progress();
        let mut buffer = match self.domain.register(buffer) {
            Ok(registered) => registered.in_flight(),
            Err(rejected) => return (Err(rejected.error.into()), rejected.value),
        };
        let bytes = pick(&mut buffer);
        // An empty buffer has no slot, for which the kernel would fail the transfer.
        if bytes.is_empty() {
            // SAFETY: nothing was posted.
            return (Ok(0), unsafe { buffer.finish() }.into_inner());
        }
        let (target, index) = (Fd(file.as_fd().as_raw_fd()), buffer.keys().buffer_index());
        // A ring's region is at most 1 GiB, so the length fits.
        let (start, length, offset) = (bytes.cast::<u8>(), bytes.len() as u32, offset.unwrap_or(u64::MAX));
        let entry = match direction {
            Direction::Read => ReadFixed::new(target, start, length, index).offset(offset).build(),
            Direction::Write => WriteFixed::new(target, start, length, index).offset(offset).build(),
        };
        let (buffer, domain) = (Some(buffer), ManuallyDrop::new(Rc::clone(&self.domain)));
        let ended = self.runtime.submit(Transfer { entry, _file: file, buffer, domain, has_ended: false }).await;
        let (moved, mut transfer) = (ended.0, ended.1);
        transfer.has_ended = true;
        (moved, transfer.take_buffer().expect("it has ended").into_inner())
    }
}

enum Direction {
    Read,
    Write,
}

/// What the runtime owns while the kernel works. It leaks its buffer and domain if it is dropped before its end, which
/// happens only when the runtime is.
struct Transfer<F, B: Buffer> {
    entry: Entry,
    _file: F,
    buffer: Option<InFlight<Registered<B>>>,
    domain: ManuallyDrop<Rc<Domain>>,
    has_ended: bool,
}

impl<F, B: Buffer> Transfer<F, B> {
    fn take_buffer(&mut self) -> Option<Registered<B>> {
        // SAFETY: its one transfer has ended.
        self.buffer.take_if(|_| self.has_ended).map(|buffer| unsafe { buffer.finish() })
    }
}

impl<F, B: Buffer> Drop for Transfer<F, B> {
    fn drop(&mut self) {
        drop(self.take_buffer());
        if self.has_ended {
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.domain) }
        }
    }
}

// SAFETY: the entry names a file and memory that this owns, and the memory is given up only after the completion.
unsafe impl<F, B: Buffer> IourOpCode for Transfer<F, B> {
    type Control = ();

    fn create_entry(&mut self, (): &mut ()) -> OpEntry {
        self.entry.clone().into()
    }

    unsafe fn set_result(&mut self, (): &mut (), _: &io::Result<usize>, _: &Extra) {
        self.has_ended = true;
    }
}

// compio demands this of every operation as soon as any crate enables its `polling` feature, so we always do.
// SAFETY: it starts nothing.
unsafe impl<F, B: Buffer> PollOpCode for Transfer<F, B> {
    type Control = ();

    fn pre_submit(&mut self, (): &mut ()) -> io::Result<Decision> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn operate(&mut self, (): &mut ()) -> Poll<io::Result<usize>> {
        Poll::Ready(Err(io::ErrorKind::Unsupported.into()))
    }
}

// Only this crate has all that the manual's examples use.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
mod manual {}
