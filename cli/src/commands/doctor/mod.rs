//! `rdmalloc doctor`: what this machine offers, what is wrong with it, and whether transfers arrive.

mod finding;
mod mpi;
mod probes;
mod settings;
mod stress;

use crate::device::Choice;
use crate::terminal::print_json;
use anyhow::Result;
use finding::{Finding, Status};
use std::process::ExitCode;
pub use stress::Check;

pub const EXAMPLES: &str = "\
rdmalloc doctor
srun -N 1 rdmalloc doctor --json
rdmalloc doctor --stress --device mlx5_0 --port 1
rdmalloc doctor --mpi -- srun -N 2 -n 2";

#[derive(clap::Args)]
pub struct Arguments {
    /// Also run the reuse, revocation, fork and limit checks, to qualify a NIC
    #[arg(long)]
    stress: bool,
    #[command(flatten)]
    choice: Choice,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    mpi: mpi::Options,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    // Each finding is shown as it comes, so that a device that hangs leaves the others on the screen.
    let mut findings = Vec::new();
    let mut add = |finding: Finding| {
        if !arguments.json {
            finding.print();
        }
        findings.push(finding);
    };
    let mut report = serde_json::json!({});
    if arguments.mpi.mpi {
        let (rows, verdict) = mpi::examine(&arguments.mpi)?;
        if !arguments.json {
            anstream::println!("{}", mpi::table(&rows));
        }
        report["runs"] = rows.iter().map(mpi::Row::to_json).collect();
        verdict.into_iter().for_each(&mut add);
    } else {
        probes::all().into_iter().chain(settings::findings()).for_each(&mut add);
        stress::run(&arguments.choice, arguments.stress, &mut add);
    }

    let passed = findings.iter().all(|finding| finding.status != Status::Failed);
    if arguments.json {
        (report["passed"], report["findings"]) = (passed.into(), serde_json::to_value(findings)?);
        print_json(&report)?;
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
