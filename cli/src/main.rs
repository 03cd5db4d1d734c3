//! The rdmalloc program.
//!
//! `commands` stands on `device`, `system` and `worker`, and those on `terminal` and `problem`.

mod commands;
mod device;
mod problem;
mod system;
mod terminal;
mod worker;

use clap::{CommandFactory, Parser};
use commands::manual::{self, examples};
use commands::{demo, doctor, report, run};
use std::process::ExitCode;
use terminal::BAD;
use worker::Task;

const EXAMPLES: &str = "\
rdmalloc demo
rdmalloc doctor
mpirun -n 64 rdmalloc run --mpi auto --stats-dir stats -- ./solver
rdmalloc report stats --html solver.html";

/// A malloc that keeps RDMA and io_uring registrations right
#[derive(Parser)]
#[command(name = "rdmalloc", version, after_help = examples(EXAMPLES))]
enum Command {
    /// Show a cache by address corrupting real transfers, and rdmalloc getting them right
    ///
    /// Runs one workload under the system's malloc, under the mallopt trick and under rdmalloc, each in its own
    /// process, and counts corrupt transfers, registrations and peak memory.
    #[command(after_help = examples(demo::EXAMPLES))]
    Demo(demo::Arguments),
    /// Run a program with rdmalloc as its malloc
    ///
    /// Preloads the library before any that LD_PRELOAD already names, and replaces itself with PROGRAM, so it fits
    /// after mpirun or srun. The exit status is the program's, or 127 if it is not found and 126 if it cannot run.
    #[command(after_help = examples(run::EXAMPLES))]
    Run(run::Arguments),
    /// Check this machine, qualify a NIC, or test an MPI library
    ///
    /// Reports devices, limits, preloads and settings, with the cure for each problem, and ends with a real transfer.
    /// The exit status is 1 if that transfer or a check of --stress fails. With --mpi it builds a small MPI test, runs it
    /// under glibc and in each mode, and says whether messages arrive wrong and which launch line to use.
    #[command(after_help = examples(doctor::EXAMPLES))]
    Doctor(doctor::Arguments),
    /// Merge the statistics of a job's ranks
    ///
    /// Shows memory, hit rate and time spent registering, the ranks that stand out, and the advice that the figures
    /// support. A truncated or foreign file is named and skipped. A file of a newer format version is refused.
    #[command(after_help = examples(report::EXAMPLES))]
    Report(report::Arguments),
    /// Print a shell's completion script
    #[command(after_help = examples(manual::COMPLETIONS_EXAMPLES))]
    Completions(manual::Completions),
    #[command(hide = true)]
    ManPages(manual::ManPages),
    #[command(hide = true)]
    Forwarder { dir: std::path::PathBuf },
    #[command(hide = true, name = demo::Workload::COMMAND)]
    DemoWorker { task: String },
    #[command(hide = true, name = doctor::Check::COMMAND)]
    DoctorWorker { task: String },
}

fn main() -> ExitCode {
    // SAFETY: the default action needs no handler. With it, `rdmalloc report | head` ends quietly.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let outcome = match Command::parse() {
        Command::Demo(arguments) => demo::main(&arguments),
        Command::Doctor(arguments) => doctor::main(&arguments),
        Command::DemoWorker { task } => worker::serve::<demo::Workload>(&task),
        Command::DoctorWorker { task } => worker::serve::<doctor::Check>(&task),
        Command::Run(arguments) => run::main(&arguments),
        Command::Report(arguments) => report::main(&arguments),
        Command::Completions(arguments) => manual::print_completions(Command::command(), &arguments),
        Command::Forwarder { dir } => system::forwarder::write(&dir).map(|()| ExitCode::SUCCESS),
        Command::ManPages(arguments) => manual::write_man_pages(Command::command(), &arguments),
    };
    outcome.unwrap_or_else(|error| {
        print_error(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn print_error(message: std::fmt::Arguments) {
    for line in message.to_string().lines() {
        anstream::eprintln!("{BAD}rdmalloc:{BAD:#} {}", terminal::printable(line));
    }
}
