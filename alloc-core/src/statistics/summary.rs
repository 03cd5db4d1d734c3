//! The few lines that `RDMALLOC_STATS` prints at exit.

use super::Record;
use super::file::{Descriptor, write_all};
use crate::os::errno::checked;
use crate::os::settings::VERBS;
use crate::os::text::Text;
use core::ffi::c_int;
use core::fmt::{self, Display, Write};

/// A copy of standard error, for programs that close it before they exit, as all of coreutils do.
pub struct SpareStderr {
    fd: c_int,
    file: (libc::dev_t, libc::ino_t),
}

fn file_of(fd: c_int) -> Option<(libc::dev_t, libc::ino_t)> {
    let mut status = core::mem::MaybeUninit::uninit();
    // SAFETY: `status` has room for the answer.
    checked(|| unsafe { libc::fstat(fd, status.as_mut_ptr()) } as isize).ok()?;
    // SAFETY: the call succeeded, and so filled it.
    let status = unsafe { status.assume_init() };
    Some((status.st_dev, status.st_ino))
}

impl SpareStderr {
    pub fn keep() -> Option<Self> {
        const OUT_OF_THE_WAY: c_int = 200;
        let file = file_of(libc::STDERR_FILENO)?;
        // SAFETY: it only makes a descriptor.
        let fd =
            checked(|| unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_DUPFD_CLOEXEC, OUT_OF_THE_WAY) } as isize);
        Some(Self { fd: fd.ok()? as c_int, file })
    }

    /// `None` if the program has closed it, or put another file in its place.
    pub fn take_back(self) -> Option<Descriptor> {
        (file_of(self.fd) == Some(self.file)).then(|| Descriptor(self.fd))
    }
}

pub fn print(record: &Record, spare: Option<SpareStderr>) {
    let mut text = Text::<1024>::default();
    let _ = write(record, &mut text);
    let text = text.as_str().as_bytes();
    if write_all(libc::STDERR_FILENO, text) == Err(libc::EBADF)
        && let Some(spare) = spare.and_then(SpareStderr::take_back)
    {
        let _ = write_all(spare.0, text);
    }
}

fn write(record: &Record, out: &mut dyn Write) -> fmt::Result {
    let (identity, now, counters, peak) =
        (&record.identity, &record.latest.levels, &record.latest.counters, &record.latest.peak);
    write!(out, "rdmalloc: {}, ", identity.command.as_str().escape_debug())?;
    if let Some(rank) = identity.rank {
        write!(out, "rank {rank}, ")?;
    }
    writeln!(
        out,
        "pid {} on {}, ran {} s",
        identity.pid,
        identity.host.as_str(),
        Tenths(record.latest.elapsed_ms, 1000)
    )?;
    let [resident, live, kept, waiting] =
        [peak.resident_bytes, now.live_bytes, now.kept_bytes, now.waiting_bytes].map(Bytes);
    writeln!(
        out,
        "rdmalloc:   memory   {resident} resident at most; at exit {live} live, {kept} kept, {waiting} waiting"
    )?;

    let has_stack = counters.foreign_registrations + counters.foreign_reuses > 0;
    if has_stack || !VERBS.is("watch") {
        let (mode, reuses) = (VERBS.text(), counters.foreign_reuses);
        writeln!(out, "rdmalloc:   mode     {mode}; {reuses} reuses kept safe under the stack's regions")?;
    }
    if counters.foreign_registrations > 0 {
        let (made, pinned) = (counters.foreign_registrations, Bytes(peak.foreign_pinned_bytes));
        let time = Tenths(counters.foreign_backend_ns, 1_000_000);
        writeln!(out, "rdmalloc:   stack    {made} registrations of its own, {time} ms; {pinned} pinned at most")?;
    }
    let acquires = counters.hits + counters.misses;
    if acquires + counters.registrations > 0 {
        let (hits, misses, rate) = (counters.hits, counters.misses, Tenths(100 * counters.hits, acquires.max(1)));
        writeln!(out, "rdmalloc:   cache    {hits} hits ({rate}%), {misses} misses, {} evictions", counters.evictions)?;
        let (made, refused) = (counters.registrations, counters.failed_registrations);
        let (time, pinned) = (Tenths(counters.backend_ns, 1_000_000), Bytes(peak.pinned_bytes));
        writeln!(
            out,
            "rdmalloc:   device   {made} registrations, {refused} refused, {time} ms; {pinned} pinned at most"
        )?;
    } else if !has_stack || VERBS.is("cache") {
        writeln!(out, "rdmalloc:   cache    not used")?;
    }
    if counters.foreign_frees > 0 {
        writeln!(out, "rdmalloc:   foreign  {} frees of another allocator's pointers", counters.foreign_frees)?;
    }
    if counters.failed_deregistrations > 0 {
        let (failures, stranded) = (counters.failed_deregistrations, Bytes(now.stranded_bytes));
        writeln!(out, "rdmalloc:   trouble  {failures} deregistrations failed; {stranded} cannot be reused")?;
    }
    Ok(())
}

/// A quotient, rounded down to one decimal. Printing a float would add tens of KiB to the library.
struct Tenths(u64, u64);

impl Display for Tenths {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.0 / self.1, self.0 % self.1 * 10 / self.1)
    }
}

struct Bytes(u64);

impl Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => write!(out, "{} {unit}", Tenths(self.0 + (1 << shift) / 20, 1 << shift)),
            None => write!(out, "{} B", self.0),
        }
    }
}
