//! Runs someone else's program for a bounded time, and leaves nothing of it behind.

use anyhow::{Context, Result, bail};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// For a launcher to end its ranks on other nodes, before it is killed.
const GRACE: Duration = Duration::from_secs(3);

/// Relaxed: it publishes nothing.
static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Ended {
    /// `None` if it ran out of time.
    pub status: Option<ExitStatus>,
    /// Standard output and standard error together.
    pub output: String,
}

impl Ended {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    /// The end of its output, to follow a sentence.
    pub fn last_words(&self) -> String {
        const LINES: usize = 12;
        let lines: Vec<_> = self.output.lines().filter(|line| line.contains(char::is_alphanumeric)).collect();
        match &lines[lines.len().saturating_sub(LINES)..] {
            [] => "It printed nothing.".into(),
            last => format!("Its last words:\n{}", last.join("\n").replace('\t', " ")),
        }
    }
}

/// The output goes through the file `log`, as a daemon that the program leaves would keep a pipe open.
pub fn run(command: &mut Command, limit: Duration, log: &Path) -> Result<Ended> {
    note_interruptions();
    let file = File::create(log).with_context(|| format!("cannot write {}", log.display()))?;
    command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
    let mut child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let status = wait(&mut child, limit, || IS_INTERRUPTED.load(Relaxed))?;
    if status.is_none() {
        signal_group(&child, libc::SIGTERM);
        wait(&mut child, GRACE, || false)?;
    }
    signal_group(&child, libc::SIGKILL);
    if IS_INTERRUPTED.load(Relaxed) {
        bail!("interrupted");
    }
    Ok(Ended { status, output: String::from_utf8_lossy(&fs::read(log)?).into() })
}

fn wait(child: &mut Child, limit: Duration, gives_up: impl Fn() -> bool) -> Result<Option<ExitStatus>> {
    let start = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || start.elapsed() >= limit || gives_up() {
            return Ok(status);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn signal_group(leader: &Child, signal: libc::c_int) {
    // SAFETY: it only sends a signal, to the group that was made for this child.
    unsafe { libc::killpg(leader.id() as libc::pid_t, signal) };
}

/// The child has a process group of its own, so the terminal's signals do not reach it.
fn note_interruptions() {
    extern "C" fn note(_signal: libc::c_int) {
        IS_INTERRUPTED.store(true, Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic. A signal that was ignored, as under nohup, stays so.
        unsafe {
            if libc::signal(signal, note as *const () as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}
