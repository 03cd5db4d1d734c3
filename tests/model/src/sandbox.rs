//! Runs each case in a process of its own, which starts with an unused heap, and shrinks one that fails.

use crate::script::{Case, Faults, Setup};
use crate::world::{self, Outcome};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

fn seconds(variable: &str, default: u32) -> u32 {
    std::env::var(variable).map_or(default, |seconds| seconds.parse().expect("it is a number of seconds"))
}

/// Runs `work` in a child. The error is what it printed, and how it ended.
pub fn isolate<T: Copy>(work: impl FnOnce() -> T) -> Result<T, String> {
    let patience = seconds("HANG_SECONDS", 120);
    let (mut output, mut input) = std::io::pipe().unwrap();
    // SAFETY: the caller has one thread. A result is plain data, and is read only if all of it has come.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0, "fork failed");
        if child == 0 {
            libc::dup2(input.as_raw_fd(), libc::STDERR_FILENO);
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::alarm(patience);
            // A backtrace is slow, and the memory that it maps would come before the oracle.
            std::panic::set_hook(Box::new(|panic| eprintln!("{panic}")));
            let result = work();
            input.write_all(std::slice::from_raw_parts((&raw const result).cast(), size_of::<T>())).unwrap();
            libc::_exit(0);
        }
        drop(input);
        let (mut bytes, mut status) = (Vec::new(), 0);
        output.read_to_end(&mut bytes).unwrap();
        libc::waitpid(child, &mut status, 0);
        let text = String::from_utf8_lossy(&bytes);
        match libc::WTERMSIG(status) {
            _ if status == 0 && bytes.len() == size_of::<T>() => Ok(bytes.as_ptr().cast::<T>().read_unaligned()),
            libc::SIGALRM => Err(format!("{text}It hung.")),
            signal => Err(format!("{text}It ended with signal {signal}.")),
        }
    }
}

pub fn run(case: &Case) -> Result<Outcome, String> {
    isolate(|| world::run(case))
}

/// After a failure it prints the label and the case, shrunk, and exits.
pub fn run_or_exit(case: &Case, label: &str) -> Outcome {
    run(case).unwrap_or_else(|failure| {
        println!("FAILED: {label}");
        println!("{}", shrink(case.clone(), failure, Duration::from_secs(seconds("SHRINK_SECONDS", 30).into())));
        std::process::exit(1)
    })
}

/// Drops steps and settings for as long as the case still fails, and describes what is left.
fn shrink(mut case: Case, mut failure: String, patience: Duration) -> String {
    let deadline = Instant::now() + patience;
    let mut adopt_if_failing = |case: &mut Case, simpler: Case| {
        let tries = if simpler.setup.concurrent { 3 } else { 1 };
        let found = (0..tries).take_while(|_| Instant::now() < deadline).find_map(|_| run(&simpler).err());
        found.map(|found| (*case, failure) = (simpler, found)).is_some()
    };
    let simplifications: [fn(&mut Setup); 4] = [
        |setup| setup.concurrent = false,
        |setup| setup.reentrant = false,
        |setup| setup.faults = Faults::None,
        |setup| setup.total_bytes = 0,
    ];
    for simplify in simplifications {
        let mut simpler = case.clone();
        simplify(&mut simpler.setup);
        adopt_if_failing(&mut case, simpler);
    }
    let mut chunk = case.steps.len().div_ceil(2);
    while chunk > 0 && Instant::now() < deadline {
        let (before, mut end) = (case.steps.len(), case.steps.len());
        while end > 0 && Instant::now() < deadline {
            let mut shorter = case.clone();
            shorter.steps.drain(end.saturating_sub(chunk)..end);
            adopt_if_failing(&mut case, shorter);
            end = end.saturating_sub(chunk);
        }
        chunk = if chunk == 1 && case.steps.len() < before { 1 } else { chunk / 2 };
    }
    let steps = case
        .steps
        .iter()
        .take(if case.steps.len() > 100 { 0 } else { 100 })
        .map(|step| format!("  thread {}: {:?}\n", step.thread, step.operation));
    format!("{:?}, {} steps\n{}{}", case.setup, case.steps.len(), steps.collect::<String>(), failure.trim())
}
