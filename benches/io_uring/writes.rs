//! Fills a `Vec` and writes it through io_uring, by rdmalloc and by the other ways to a fixed buffer.
//!
//! The ways differ by less than a machine drifts in seconds, so they take turns of about a millisecond.

use std::fs::File;
use std::mem;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::null;
use std::time::Instant;

use io_uring::opcode::{Write, WriteFixed};
use io_uring::{IoUring, squeue, types::Fd};
use rdmalloc::{Domain, Options, Reuse};

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

const ROUNDS: usize = 201;
const BYTES_A_TURN: usize = 16 << 20;
const WAYS: [Way; 4] = [Way::Rdmalloc, Way::RegisterEachTime, Way::CopyIntoPool, Way::NoFixedBuffer];

#[derive(Clone, Copy)]
enum Way {
    Rdmalloc,
    RegisterEachTime,
    CopyIntoPool,
    NoFixedBuffer,
}

/// A ring that writes to one file, a request at a time.
struct Writer {
    ring: IoUring,
    sink: Fd,
}

impl Writer {
    fn new(sink: &File) -> Self {
        Self { ring: IoUring::new(2).expect("io_uring is allowed here"), sink: Fd(sink.as_raw_fd()) }
    }

    fn with_one_slot(sink: &File) -> Self {
        let writer = Self::new(sink);
        writer.ring.submitter().register_buffers_sparse(1).unwrap();
        writer
    }

    fn write(&mut self, bytes: &[u8]) {
        self.perform(&Write::new(self.sink, bytes.as_ptr(), bytes.len() as u32).build(), bytes);
    }

    fn write_fixed(&mut self, bytes: &[u8], index: u16) {
        self.perform(&WriteFixed::new(self.sink, bytes.as_ptr(), bytes.len() as u32, index).build(), bytes);
    }

    fn perform(&mut self, write: &squeue::Entry, bytes: &[u8]) {
        // SAFETY: the bytes stay borrowed until the completion.
        unsafe { self.ring.submission().push(write) }.unwrap();
        self.ring.submit_and_wait(1).unwrap();
        assert_eq!(self.ring.completion().next().unwrap().result(), bytes.len() as i32);
    }

    fn fill_slot(&self, bytes: Option<&[u8]>) {
        let (start, iov_len) = bytes.map_or((null(), 0), |bytes| (bytes.as_ptr(), bytes.len()));
        let slot = libc::iovec { iov_base: start.cast_mut().cast(), iov_len };
        // SAFETY: a slot is used only while its bytes live.
        unsafe { self.ring.submitter().register_buffers_update(0, &[slot], None) }.unwrap();
    }
}

/// One row of the table. Under `keep` the `Vec` is a fresh one each time, and under `revoke` it is reused.
struct Case {
    length: usize,
    reuse: Reuse,
    message: Vec<u8>,
    cached: Writer,
    domain: Domain,
    plain: Writer,
    pooled: Writer,
    pool: Vec<u8>,
}

impl Case {
    fn new(sink: &File, length: usize, reuse: Reuse) -> Self {
        let (cached, plain, pooled) = (Writer::new(sink), Writer::with_one_slot(sink), Writer::with_one_slot(sink));
        let (domain, pool) = (Domain::io_uring(&cached.ring, Options::new().reuse(reuse)).unwrap(), vec![1; length]);
        pooled.fill_slot(Some(&pool));
        Self { length, reuse, message: Vec::new(), cached, domain, plain, pooled, pool }
    }

    fn fill_and_write(&mut self, way: Way) {
        let mut message = mem::take(&mut self.message);
        message.resize(self.length, 1);
        match way {
            Way::Rdmalloc => {
                let registered = self.domain.register(message).unwrap();
                self.cached.write_fixed(&registered, registered.keys().buffer_index());
                message = registered.into_inner();
            }
            Way::RegisterEachTime => {
                self.plain.fill_slot(Some(&message));
                self.plain.write_fixed(&message, 0);
                self.plain.fill_slot(None);
            }
            Way::CopyIntoPool => {
                self.pool.copy_from_slice(&message);
                self.pooled.write_fixed(&self.pool, 0);
            }
            Way::NoFixedBuffer => self.plain.write(&message),
        }
        if self.reuse != Reuse::Keep {
            message.clear();
            self.message = message;
        }
    }

    /// The microseconds of one write.
    fn take_turn(&mut self, way: Way) -> f64 {
        let writes = BYTES_A_TURN / self.length;
        self.fill_and_write(way);
        let began = Instant::now();
        (0..writes).for_each(|_| self.fill_and_write(way));
        let took = began.elapsed();
        // Or the other ways would pay for freeing registered memory.
        self.domain.flush().unwrap();
        took.as_secs_f64() * 1e6 / writes as f64
    }

    /// Each way's time, in the order of `WAYS`.
    fn round(&mut self, number: usize) -> [f64; WAYS.len()] {
        let mut times = [0.0; _];
        for turn in 0..WAYS.len() {
            let index = (number + turn) % WAYS.len();
            times[index] = self.take_turn(WAYS[index]);
        }
        times
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The kernel reads no byte for /dev/null, as for a device with DMA. For a file in memory it copies them all.
fn main() {
    // SAFETY: the descriptor is new, and a failure shows in the first write.
    let in_memory = unsafe { File::from_raw_fd(libc::memfd_create(c"sink".as_ptr(), 0)) };
    println!("| to | `Vec` | KiB | rdmalloc, µs | register each time | copy into a fixed pool | no fixed buffer |");
    println!("|---|---|---|---|---|---|---|");
    for (name, sink) in [("`/dev/null`", File::create("/dev/null").unwrap()), ("a memfd", in_memory)] {
        for (pattern, reuse) in [("reused, `revoke`", Reuse::Revoke), ("fresh, `keep`", Reuse::Keep)] {
            for kib in [64, 1024] {
                let mut case = Case::new(&sink, kib << 10, reuse);
                let rounds: Vec<_> = (0..ROUNDS).map(|number| case.round(number)).collect();
                print!("| {name} | {pattern} | {kib} | {:.1} |", median(rounds.iter().map(|times| times[0])));
                for way in 1..WAYS.len() {
                    print!(" {:.2}× |", median(rounds.iter().map(|times| times[way] / times[0])));
                }
                println!();
            }
        }
    }
}
