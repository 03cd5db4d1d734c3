//! What a process tells about itself: a summary at exit, and a file with samples over time.
//!
//! This is the top layer. It only reads the counters of those below, so it costs their fast paths nothing.

mod file;
pub mod foreign;
mod history;
mod identity;
mod json;
mod parent;
mod sample;
mod sampler;
mod summary;

use crate::os::clock::{self, MILLISECOND};
use crate::os::order::{Rank, Ranked};
use crate::os::{Guard, Isolated, Lock, errno, fork, launcher, settings, thread};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use file::Folder;
use history::History;
use identity::{Identity, Lossy};
use sample::Sample;
use summary::SpareStderr;

struct State {
    /// Relaxed: it only elects the thread that starts.
    started: AtomicBool,
    /// Held while the file is written. A fork does not wait for it, as the child begins anew.
    record: Lock<Record>,
}

struct Record {
    started_ns: u64,
    started_unix_ms: u64,
    /// Whether the process has reached `exit`.
    finished: bool,
    is_forked: bool,
    /// A wrapper script's command or subshell, or the shell of a program's `system`.
    is_in_script: bool,
    identity: Identity,
    latest: Sample,
    history: History,
    has_folder: bool,
    folder: Folder,
    spare_stderr: Option<SpareStderr>,
}

impl Ranked for Record {
    const RANK: Rank = Rank::Statistics;
}

/// All zeros, so that it takes no room in the library's file.
static STATE: Isolated<State> = Isolated(State {
    started: AtomicBool::new(false),
    record: Lock::new(Record {
        started_ns: 0,
        started_unix_ms: 0,
        finished: false,
        is_forked: false,
        is_in_script: false,
        identity: Identity::UNKNOWN,
        latest: Sample::ZERO,
        history: History::EMPTY,
        has_folder: false,
        folder: Folder::NONE,
        spare_stderr: None,
    }),
});

/// Starts what the settings ask for, once. With statistics off it touches nothing.
pub(crate) fn start() {
    if (settings::STATS.is("on") || settings::STATS_DIR.path().is_some()) && !STATE.started.swap(true, Relaxed) {
        errno::preserved(|| thread::uncancellable(start_recording));
    }
}

#[cold]
fn start_recording() {
    fork::register(fork::Rank::Statistics, across_fork);
    let mut record = Record::lock();
    record.identity = Identity::read();
    record.is_in_script = parent::is_part_of_script(record.identity.command.as_str());
    record.begin();
    if prints_summary() {
        record.spare_stderr = SpareStderr::keep();
    }
    if let Some(path) = settings::STATS_DIR.path() {
        record.take_sample();
        let outcome = record.folder.prepare(path).and_then(|()| record.write_file());
        // A script has complained already.
        outcome.err().filter(|_| !record.is_in_script).into_iter().for_each(complain);
        record.has_folder = outcome.is_ok();
    }
    let has_folder = record.has_folder;
    drop(record);
    // SAFETY: the handler is a function of this library.
    unsafe { libc::atexit(finish) };
    if has_folder {
        sampler::spawn();
    }
}

fn prints_summary() -> bool {
    settings::STATS.is("on") && settings::speaks_for_job()
}

extern "C" fn finish() {
    thread::uncancellable(finish_recording);
}

fn finish_recording() {
    let mut record = Record::lock();
    record.finished = true;
    record.take_sample();
    if record.has_folder {
        record.write_file().unwrap_or_else(complain);
    }
    // Brief children would bury the summary that was asked for.
    let is_passing = record.is_forked && clock::since(record.started_ns) < clock::SECOND;
    if prints_summary() && !is_passing && !record.is_errand() {
        let spare_stderr = record.spare_stderr.take();
        summary::print(&record, spare_stderr);
    }
}

fn complain(error: i32) {
    let folder = Lossy(settings::STATS_DIR.path().unwrap_or_default().to_bytes());
    settings::warn(format_args!("no statistics can be written to {folder}: {}", file::describe(error).as_str()));
}

fn across_fork(phase: fork::Phase) {
    if phase != fork::Phase::Child {
        return;
    }
    // The sampler may have held the lock, but `begin` resets all that it writes.
    STATE.record.across_fork(phase);
    let Some(mut record) = STATE.record.try_lock() else { return };
    record.begin();
    record.is_forked = true;
    record.is_in_script = launcher::is_shell(record.identity.command.as_str());
    // A daemon must not keep its starter's pipe open.
    thread::uncancellable(|| drop(record.spare_stderr.take().and_then(SpareStderr::take_back)));
}

impl Record {
    fn lock() -> Guard<'static, Self> {
        STATE.record.lock()
    }

    /// Makes this the record of a process that starts now.
    fn begin(&mut self) {
        (self.started_ns, self.started_unix_ms) = (clock::precise(), clock::wall() / MILLISECOND);
        // SAFETY: no preconditions.
        (self.identity.pid, self.identity.parent_pid) = unsafe { (libc::getpid(), libc::getppid()) };
        self.latest = Sample::ZERO;
        self.history.clear();
    }

    fn take_sample(&mut self) {
        self.latest = self.latest.next(clock::since(self.started_ns) / MILLISECOND);
        self.history.push(history::row(&self.latest));
    }

    /// Whether this is no more, so far, than a script's `hostname` or `dirname`, which nobody asked about.
    fn is_errand(&self) -> bool {
        let Sample { elapsed_ms, counters, peak, .. } = &self.latest;
        let registrations = counters.registrations + counters.failed_registrations + counters.foreign_registrations;
        self.is_in_script && *elapsed_ms < 1000 && peak.live_bytes < 1 << 20 && registrations == 0
    }

    fn write_file(&self) -> Result<(), i32> {
        if self.is_errand() {
            return Ok(());
        }
        self.folder.replace(&self.identity, |out| json::write(self, out))
    }
}
