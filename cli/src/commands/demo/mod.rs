//! `rdmalloc demo`: one workload under each way of caching registrations, each in a process of its own.

mod address_cache;
mod workload;

use crate::device::Choice;
use crate::terminal::{BAD, BOLD, Cell, GOOD, PLAIN, Progress, Table, print_json, units::MIB, wrapped};
use crate::worker::Task;
use anstream::{print, println};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::process::ExitCode;
pub use workload::Workload;
use workload::{Figures, Scheme};

pub const EXAMPLES: &str = "\
rdmalloc demo
rdmalloc demo --device mlx5_0 --port 1
rdmalloc demo --device io_uring --json";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Outcome {
    device: Option<String>,
    /// Why there is no device, and how to get one.
    missing: Vec<String>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    scheme: Scheme,
    #[serde(flatten)]
    figures: Figures,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let (device, missing) = match arguments.choice.open() {
        Ok(device) => (Some(device.name()), Vec::new()),
        Err(error) if arguments.choice.is_open() => (None, error.to_string().lines().map(String::from).collect()),
        Err(error) => return Err(error),
    };
    let rows = measure(device.as_ref().map(|_| &arguments.choice))?;
    let outcome = Outcome { device, missing, rows };
    if arguments.json {
        print_json(&outcome)?;
    } else {
        print(&outcome);
    }
    let ours_are_whole = outcome.rows.iter().all(|row| !row.scheme.is_rdmalloc() || row.corrupt() == 0);
    ensure!(
        ours_are_whole,
        "transfers under rdmalloc were corrupt. Please report this, with `rdmalloc doctor --stress`."
    );
    Ok(ExitCode::SUCCESS)
}

fn measure(device: Option<&Choice>) -> Result<Vec<Row>> {
    let progress = Progress::new(Scheme::ALL.len());
    let row = |(step, scheme): (usize, Scheme)| {
        progress.show(step, scheme.label());
        let figures = Workload { scheme, device: device.cloned() }.run_apart().context(scheme.label())?;
        Ok(Row { scheme, figures })
    };
    Scheme::ALL.into_iter().enumerate().map(row).collect()
}

impl Row {
    fn corrupt(&self) -> u64 {
        self.figures.transfers.map_or(0, |transfers| transfers.corrupt)
    }

    fn cells(&self) -> [Cell; 4] {
        let (corrupt, registrations) = match self.figures.transfers {
            Some(transfers) => (
                Cell(
                    format!("{} of {}", transfers.corrupt, transfers.sent),
                    if transfers.corrupt > 0 { BAD } else { GOOD },
                ),
                transfers.registrations.to_string(),
            ),
            None => ("-".into(), "-".into()),
        };
        let peak = self.figures.peak_resident_bytes as f64;
        let style = if peak > 1.5 * workload::LARGEST_MATRIX as f64 { BAD } else { PLAIN };
        [self.scheme.label().into(), corrupt, registrations.into(), Cell(format!("{:.0} MiB", peak / MIB), style)]
    }
}

fn print(outcome: &Outcome) {
    match &outcome.device {
        Some(device) => println!("{BOLD}Real transfers through {device}{BOLD:#}"),
        None => println!("{BOLD}No device can make transfers here, so only memory is measured{BOLD:#}"),
    }
    outcome.missing.iter().for_each(|reason| println!("  - {}", wrapped(reason, 4)));
    println!("{}\n", wrapped(&workload::description(), 0));

    let mut table = Table::new(1, ["", "corrupt transfers", "registrations", "peak memory"]);
    outcome.rows.iter().for_each(|row| table.push(row.cells()));
    print!("{table}");

    if outcome.device.is_some() {
        let moral = "A cache keyed by address cannot see free, so its keys outlive their pages. mallopt hides that by \
                     never giving memory back. rdmalloc sees every free: revoke deregisters a block before it is reused, \
                     and keep hands it to its next owner still registered.";
        println!("\n{}", wrapped(moral, 0));
    }
}
