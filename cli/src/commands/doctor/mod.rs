//! `rdmalloc doctor`: what this machine offers, what is wrong with it, and whether transfers arrive.

mod finding;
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
rdmalloc doctor --stress --device mlx5_0 --port 1";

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
    probes::all().into_iter().chain(settings::findings()).for_each(&mut add);
    stress::run(&arguments.choice, arguments.stress, &mut add);

    let passed = findings.iter().all(|finding| finding.status != Status::Failed);
    if arguments.json {
        print_json(&serde_json::json!({"passed": passed, "findings": findings}))?;
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
