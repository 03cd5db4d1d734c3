//! `rdmalloc report`: merges the statistics files of a job's ranks.
//!
//! Files are read (`folder`, `process`), sorted into runs (`runs`), summed up (`summary`, with `figures`, `standouts`,
//! `timeline` and `advice`) and shown (`text`, `page`, `chart`).

mod advice;
mod chart;
mod figures;
mod folder;
mod page;
mod process;
mod runs;
mod spread;
mod standouts;
mod summary;
mod text;
mod timeline;

use crate::terminal::{print_json, warn};
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use std::process::ExitCode;
use summary::Summary;

/// More ranks than this are summed up, and listed only on request.
const RANKS_LISTED: usize = 32;
const SKIPPED_FILES_NAMED: usize = 20;

pub const EXAMPLES: &str = "\
mpirun -n 64 rdmalloc run --stats-dir stats -- ./solver
rdmalloc report stats
rdmalloc report stats --html solver.html
rdmalloc report stats --job 8812.0 --json";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that RDMALLOC_STATS_DIR named
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
    /// Also write one self-contained page, with charts over time
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "rdmalloc-report.html")]
    html: Option<PathBuf>,
    /// The job to report, where the folder holds several [default: the latest]
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// List every rank, however many there are
    #[arg(long)]
    all: bool,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let (processes, skipped) = folder::read(&arguments.dir)?;
    for file in skipped.iter().take(SKIPPED_FILES_NAMED) {
        warn(format_args!("skipped {}: {}", file.name, file.reason));
    }
    if skipped.len() > SKIPPED_FILES_NAMED {
        warn(format_args!("skipped {} more; --json names them all", skipped.len() - SKIPPED_FILES_NAMED));
    }
    ensure!(
        !processes.is_empty(),
        "{} holds no statistics. A program writes them when RDMALLOC_STATS_DIR names a folder.",
        arguments.dir.display()
    );
    let (run, other_jobs) = runs::choose(processes, arguments.job.as_deref())?;
    let summary = Summary::new(&run, other_jobs, skipped);
    let list_ranks = arguments.all || summary.ranks.len() <= RANKS_LISTED;
    if let Some(path) = &arguments.html {
        std::fs::write(path, page::render(&summary, list_ranks).into_string())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if arguments.json {
        print_json(&summary)?;
    } else {
        text::print(&summary, list_ranks);
        if let Some(path) = &arguments.html {
            anstream::println!("\nWrote {}", path.display());
        }
    }
    Ok(ExitCode::SUCCESS)
}
